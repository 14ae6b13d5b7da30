// The app under test. Its handlers write rows from which every violated guarantee can be counted.
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import * as adapters from '../../src/webhooks/adapters/index.js';
import { WebhooksModule } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { getConnectionOptions } from '../support/databases.js';
import { createBatchHandler, createHandler } from '../support/handler.js';

const { port, database, redis, secret, leaseMs, adapter, version } = JSON.parse(process.argv[2]);

// Loaded at run time, so that the ORMs resolve from their own package and not from the bundle's directory.
const orm =
  adapter &&
  (await (await import(resolve('test/adapters/clients.js'))).connectOrm(adapter, adapters, database, 10, 3 * leaseMs));
const query = orm?.query ?? ((manager, text) => manager.query(text));

let isReportRequested = false;
process.on('message', () => (isReportRequested = true));

/** Increments `credit_count` without a lock, so two overlapping executions record the same `sequence_number`. */
async function creditAccount({ payload: { id, key, waitMs } }, ctx) {
  if (isReportRequested && waitMs > 100) {
    isReportRequested = false;
    process.send('slow handler');
  }
  await sleep(waitMs);
  await ctx.transaction(async (tx) => {
    if (key === undefined) return query(tx, `INSERT INTO credits VALUES (${id}, NULL, NULL)`);
    const [{ credit_count: creditCount }] = await query(tx, `SELECT credit_count FROM accounts WHERE id = ${key}`);
    await query(tx, `INSERT INTO credits VALUES (${id}, ${key}, ${creditCount})`);
    await query(tx, `UPDATE accounts SET credit_count = ${creditCount + 1} WHERE id = ${key}`);
  });
}

/** Overwrites `state_time` unconditionally, and records the previous value. */
function setState({ payload: { id, key, time } }, ctx) {
  return ctx.transaction(async (tx) => {
    const [{ state_time: before }] = await query(tx, `SELECT state_time FROM accounts WHERE id = ${key}`);
    await query(tx, `INSERT INTO state_writes VALUES (${id}, ${before}, ${time})`);
    await query(tx, `UPDATE accounts SET state_time = ${time} WHERE id = ${key}`);
  });
}

/** Records each event once for `handlerName`. */
const createRecorder = (handlerName) => (events, ctx) => {
  const rows = [events].flat().map(({ payload }) => `('${handlerName}', ${payload.id})`);
  return ctx.transaction((tx) => query(tx, `INSERT INTO records VALUES ${rows.join()}`));
};

/** Each version renames `credit`, and the second adds a handler. */
function createProviders() {
  const formerNames = Array.from({ length: version }, (_, index) => `credit-${index}`);
  const key = ({ payload }) => payload.id % 7;
  const limits = { concurrency: { limit: 3, key }, throttle: { limit: 50, periodMs: 100, key } };
  return [
    createHandler(`credit-${version}`, '*', creditAccount, { formerNames }),
    createHandler('state', 'state', setState, { skipStale: 'state' }),
    createBatchHandler('batched', 'batched', createRecorder('batched'), { maxSize: 20 }),
    createHandler('limited', 'limited', createRecorder('limited'), limits),
    createHandler('debounced', 'state', createRecorder('debounced'), { debounce: { periodMs: 100 } }),
    ...(version > 0 ? [createHandler('added', 'limited', createRecorder('added'))] : []),
  ];
}

const source = hmac({
  secret,
  orderingKey: ({ payload }) => payload.key,
  occurredAt: ({ payload }) => new Date(payload.time * 1000),
});
const root = {
  module: class Instance {},
  imports: [
    TypeOrmModule.forRoot({ ...getConnectionOptions(database), retryAttempts: 1 }),
    WebhooksModule.forRoot({
      transaction: orm?.transaction,
      redis,
      sources: { source },
      worker: { leaseMs },
      retry: { backoff: () => 500 },
    }),
  ],
  providers: createProviders(),
};
process.on('disconnect', () => process.exit());
try {
  const app = await NestFactory.create(root, { logger: process.env.TEST_LOGS ? ['warn'] : false, abortOnError: false });
  await app.listen(port, '127.0.0.1');
  process.send('ready');
} catch {
  // The database is unavailable. The parent process restarts this one, as a supervisor would.
  process.exit(1);
}
