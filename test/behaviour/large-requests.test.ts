import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { DatabaseService } from '../../src/webhooks/database/database.service.js';
import { defineProvider, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import {
  createLatch,
  createTestDatabase,
  registerCleanup,
  SECRET,
  signBody,
  startApp,
  waitUntil,
} from '../support/app.js';

const createBody = (eventCount: number) => JSON.stringify(Array.from({ length: eventCount }, (_, id) => ({ id })));

test('under a 256 MB heap, 20,000 events in a request are stored once, and 350,000 get a 413 with the limit', async () => {
  const database = await createTestDatabase();
  const child = fork('test/support/batch-receiver.ts', [database, SECRET], {
    execArgv: ['--import', './test/support/register-swc.js', '--max-old-space-size=256'],
  });
  const exited = once(child, 'exit');
  registerCleanup(() => child.kill('SIGKILL') && exited);
  const [url] = await Promise.race([once(child, 'message'), exited]);
  const post = async (body: string) => {
    const response = await fetch(`${url}/webhooks/batches`, {
      method: 'POST',
      body,
      headers: { 'x-signature': signBody(body) },
    });
    return `${response.status} ${await response.text()}`;
  };
  for (const body of [createBody(350_000), `[${'{},'.repeat(1_700_000)}{}]`]) {
    expect(await post(body)).toMatch(/^413 .*the limit is 50000 events per request/);
  }
  for (let attempt = 0; attempt < 2; attempt++) expect(await post(createBody(20_000))).toMatch(/^200 /);
  const { app } = await startApp({ database, options: { worker: false } });
  expect((await app.get(WebhooksService).stats()).counts.pending).toBe(20_000);
});

/** Calls `intercept` before each statement on the ingestion connections. */
function interceptStatements({ app }, intercept) {
  const { ingestion } = app.get(DatabaseService);
  const run = ingestion.run.bind(ingestion);
  ingestion.run = async (statement) => {
    await intercept(statement.text);
    return run(statement);
  };
}

const batchProvider = defineProvider(() => ({
  ...hmac({ secret: SECRET }).definition,
  events: (request) => request.batch(),
}));
const options = { worker: false, sources: { payments: batchProvider({ secret: SECRET }) } };

test('new events cost no query but the insert, and a retried request is read in batches', async () => {
  const app = await startApp({ options });
  const statements = [];
  interceptStatements(app, (text) => statements.push(text.trim().split(' ')[0]));
  await app.send(createBody(1500));
  expect(statements.splice(0)).toEqual(['INSERT', 'INSERT', 'INSERT']);
  await app.send(createBody(1500));
  expect(statements.filter((verb) => verb === 'INSERT')).toHaveLength(1);
  expect(statements.length).toBeLessThanOrEqual(6);
});

test('a request that makes progress on a slow database may take longer than the response timeout', async () => {
  const app = await startApp({ options });
  interceptStatements(app, () => sleep(400));
  expect((await app.send(createBody(4000))).status).toBe(200);
});

test('during a database stall, a body counts against limits.bytes until its write has ended', async () => {
  const app = await startApp({ options: { ...options, limits: { bytes: 100_000 } } });
  const stall = createLatch();
  let statementCount = 0;
  interceptStatements(app, () => ++statementCount && stall.opened);
  const send = async () => (await app.send({ text: 'x'.repeat(60_000) })).status;
  expect([await send(), await send()]).toEqual([503, 503]);
  expect(statementCount).toBe(1);
  stall.open();
  await waitUntil(async () => expect(await send()).toBe(200));
});
