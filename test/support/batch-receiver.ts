// A receive-only app in its own process, for tests that limit its heap.
import { NestFactory } from '@nestjs/core';
import { defineProvider, WebhooksModule } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { getConnectionOptions } from './databases.js';

const [database, secret] = process.argv.slice(2);
const batches = defineProvider(() => ({ ...hmac({ secret }).definition, events: (request) => request.batch() }));
const options = {
  dataSource: getConnectionOptions(database),
  worker: false,
  sources: { batches: batches({ secret }) },
};
const app = await NestFactory.create(
  { module: class App {}, imports: [WebhooksModule.forRoot(options)] },
  { logger: false },
);
await app.listen(0, '127.0.0.1');
process.on('disconnect', () => process.exit());
process.send(await app.getUrl());
