// Uses most features, closes the app, and must then exit without `process.exit`.
import { NestFactory } from '@nestjs/core';
import { WebhooksModule, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { getConnectionOptions } from './databases.js';
import { createBatchHandler, createHandler } from './handler.js';

const HOUR = 3_600_000;
const { database, redis } = JSON.parse(process.argv[2]);
const committed = Promise.withResolvers<void>();
const commit = (_event, ctx) => ctx.transaction((manager) => manager.query('SELECT 1')).then(committed.resolve);
const root = {
  module: class ClosingApp {},
  imports: [
    WebhooksModule.forRoot({
      dataSource: getConnectionOptions(database),
      redis,
      sources: { payments: hmac({ secret: 'unused', orderingKey: () => 'key' }) },
      admin: { token: 'a-long-token-for-this-test-only-0123456789' },
      quarantine: { maxBytes: 10_000_000, maxAgeMs: HOUR },
    }),
  ],
  providers: [
    createHandler('throttled', '*', commit, { throttle: { limit: 1, periodMs: HOUR } }),
    createHandler('debounced', '*', () => {}, { debounce: { periodMs: HOUR } }),
    createHandler('failing', '*', () => Promise.reject(new Error('No.')), { retry: { backoff: () => HOUR } }),
    createBatchHandler('batched', '*', () => {}, { maxWaitMs: HOUR }),
  ],
};
const app = await NestFactory.create(root, { logger: false });
await app.listen(0, '127.0.0.1');
for (const id of ['a', 'b']) await app.get(WebhooksService).ingest('payments', { id, type: 'paid', payload: {} });
await committed.promise;
await app.close();
console.log('closed');
