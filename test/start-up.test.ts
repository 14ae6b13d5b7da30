import { NestFactory } from '@nestjs/core';
import { WebhooksModule } from '../src/webhooks/index.js';
import { github, hmac } from '../src/webhooks/providers/index.js';
import { createHandler, SECRET } from './support/app.js';

const createSource = (options = {}) => hmac({ secret: SECRET, ...options });
const buildSourceSetup = (options) => ({ options: { sources: { payments: createSource(options) } } });
const buildHandlerSetup = (...options) => ({
  providers: options.map((handlerOptions) => createHandler('apply', '*', () => {}, handlerOptions)),
});
const fetch = async function* () {};

test.each([
  ['an undefined secret', buildSourceSetup({ secret: undefined }), /source "payments": secret is empty or undefined/],
  ['an empty secret in a rotation', buildSourceSetup({ secret: [SECRET, ''] }), /source "payments": secret is empty/],
  ['no source', { options: { sources: {} } }, /sources needs an entry/],
  ['a misspelt option', { options: { retries: {} } }, /no option "retries"/],
  ['a concurrency of 0', { options: { worker: { concurrency: 0 } } }, /worker.concurrency must be an integer/],
  ['a Redis URL without its scheme', { options: { redis: 'localhost:6379' } }, /redis must be a URL/],
  ['migrate: false on an empty database', { options: { migrate: false } }, /webhook-inbox migrate/],
  ['two handlers with one name', buildHandlerSetup({}, {}), /the name "apply" is taken/],
  ['a handler for an unknown source', buildHandlerSetup({ source: 'strip' }), /no source "strip"/],
  [
    'a handler that names none of several sources',
    { ...buildHandlerSetup({}), options: { sources: { a: createSource(), b: createSource() } } },
    /several sources/,
  ],
  ['skipStale without keys and times', buildHandlerSetup({ skipStale: 'order' }), /needs orderingKey and occurredAt/],
  ['reconcile with nothing to poll', buildSourceSetup({ reconcile: {} }), /reconcile needs a fetch function/],
  ['a period of NaN', buildSourceSetup({ reconcile: { fetch, everyMs: NaN } }), /"payments": reconcile.everyMs/],
  ['a startAt that is not a date', buildSourceSetup({ reconcile: { fetch, startAt: 'May' } }), /reconcile.startAt/],
  [
    "G9: reconcile where ids come from the body's hash",
    { options: { sources: { github: github({ secret: SECRET, dedupeByBody: true, reconcile: { fetch } }) } } },
    /would run twice/,
  ],
])('%s fails startup, with the fix in the message', async (_name, { options, providers }, message) => {
  const dataSource = { type: 'better-sqlite3', database: ':memory:' };
  const imports = [WebhooksModule.forRoot({ dataSource, sources: { payments: createSource() }, ...options })];
  const root = { module: class App {}, imports, providers };
  const startup = NestFactory.createApplicationContext(root, { logger: false, abortOnError: false });
  await expect(startup).rejects.toThrow(message);
});
