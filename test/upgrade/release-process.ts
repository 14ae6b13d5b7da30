// The app on the release, which register-release.js substitutes for the source. Its handlers obey `payload.faults`.
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { WebhooksModule, WebhooksService } from '../../src/webhooks/index.js';
import { getConnectionOptions } from '../support/databases.js';
import { createHandlers, createSources } from './app-definition.js';

const { database, ...options } = JSON.parse(process.argv[2]);
const { promise: unblocked, resolve: unblock } = Promise.withResolvers<void>();
const sendMessage = (type, value) => process.send({ type, value });

const root = {
  module: class ReleaseApp {},
  imports: [
    TypeOrmModule.forRoot(getConnectionOptions(database)),
    WebhooksModule.forRoot({ ...options, sources: createSources({ canParse: false }) }),
  ],
  providers: createHandlers({
    onCall: (call) => sendMessage('call', call),
    getFault: (payload, handler) => payload.faults?.[handler],
    unblocked,
  }),
};
const app = await NestFactory.create(root, { logger: process.env.TEST_LOGS ? undefined : false });
app.enableShutdownHooks();
await app.listen(0, '127.0.0.1');
process.on('disconnect', () => process.exit());
process.on('message', async ({ method, args }) => {
  if (method === 'unblock') unblock();
  else sendMessage('result', await app.get(WebhooksService)[method](...args));
});
sendMessage('listening', await app.getUrl());
