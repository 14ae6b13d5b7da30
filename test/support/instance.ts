// A worker in a process of its own, with no HTTP server, for tests that kill or freeze it.
import { once } from 'node:events';
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { PollerService } from '../../src/webhooks/dispatch/poller.service.js';
import { WebhooksModule } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { getConnectionOptions } from './databases.js';
import { createHandler } from './handler.js';

const { database, redis, worker, retry, clockSkewMs = 0, timeZone = 'UTC', reportsPolls } = JSON.parse(process.argv[2]);
process.env.TZ = timeZone;
const realNow = Date.now;
Date.now = () => realNow() + clockSkewMs;
const released = once(process, 'message');
const sendMessage = (message) => new Promise((resolve) => process.send(message, resolve));

async function apply({ id, type }, ctx) {
  const blockAt = async (phase) => {
    if (type !== phase) return;
    await sendMessage({ reached: id, idempotencyKey: ctx.idempotencyKey });
    await released;
  };
  if (type === 'crash') process.kill(process.pid, 'SIGKILL');
  await blockAt('before');
  await ctx
    .transaction(async (manager) => {
      await manager.query("UPDATE effects SET name = 'shared' WHERE name = 'shared'");
      await manager.query(`INSERT INTO effects (name) VALUES ('${id}')`);
      await blockAt('during');
    })
    .catch(async (error) => {
      await sendMessage({ failed: id });
      throw error;
    });
  await blockAt('after');
}

const root = {
  module: class Instance {},
  imports: [
    TypeOrmModule.forRoot(getConnectionOptions(database)),
    WebhooksModule.forRoot({ redis, worker, retry, sources: { payments: hmac({ secret: 'unused' }) } }),
  ],
  providers: [createHandler('apply', '*', apply)],
};
const app = await NestFactory.createApplicationContext(root, { logger: process.env.TEST_LOGS ? undefined : false });
app.enableShutdownHooks();
if (reportsPolls) {
  const poller = app.get(PollerService);
  const poll = poller.poll.bind(poller);
  let pollCount = 0;
  poller.poll = async (...args) => {
    await poll(...args);
    await sendMessage({ pollCount: ++pollCount });
  };
}
process.once('SIGTERM', () => setImmediate(() => sendMessage({ stopping: true })));
process.on('disconnect', () => process.exit());
