import { PermanentFailure, RetryLater } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { webhookTester } from '../../src/webhooks/testing/index.js';
import { waitUntil, createLatch, createHandler, SECRET, startApp, writeEffect, type TestApp } from '../support/app.js';

const HOUR = 3_600_000;
let app: TestApp;
let webhooks: ReturnType<typeof webhookTester>;
let handleFirst: (event, ctx) => unknown;
let handleSecond: (event, ctx) => unknown;

beforeAll(async () => {
  const fields = { orderingKey: ({ payload }) => payload.key, occurredAt: ({ payload }) => new Date(payload.at ?? 0) };
  app = await startApp({
    options: {
      sources: { payments: hmac({ secret: SECRET, ...fields }) },
      retry: { attempts: 4, backoff: () => HOUR },
    },
    providers: [
      createHandler('first', ['one', 'both'], (event, ctx) => handleFirst(event, ctx), { skipStale: 'state' }),
      createHandler('second', 'both', (event, ctx) => handleSecond(event, ctx)),
    ],
  });
  webhooks = webhookTester(app.app, { timeoutMs: 60_000 });
});

beforeEach(async () => {
  await webhooks.reset();
  await app.query('DELETE FROM effects');
  handleFirst = writeEffect;
});

const createRejecter = (error) => () => Promise.reject(error);

test('drain returns each event once, with the result of each handler', async () => {
  const sent = await webhooks.send('payments', { id: 'a', type: 'one' });
  expect([sent.status, (await sent.again()).status]).toEqual([200, 200]);
  await webhooks.send('payments', {}, { id: 'b', type: 'unmatched' });
  expect(await webhooks.drain()).toEqual([
    {
      id: expect.any(Number),
      eventId: 'a',
      source: 'payments',
      type: 'one',
      status: 'succeeded',
      handlers: [{ name: 'first', state: 'succeeded', attempts: 1 }],
    },
    expect.objectContaining({ eventId: 'b', status: 'unhandled' }),
  ]);
  expect(await app.readEffects()).toEqual(['a']);
  expect(await webhooks.drain()).toEqual([]);
});

test.each([undefined, 'a key'])('drain skips backoff without counting a manual retry (key: %s)', async (key) => {
  handleFirst = (event, ctx) => (ctx.attempt < 4 ? createRejecter(new Error('not yet'))() : writeEffect(event, ctx));
  await webhooks.send('payments', { id: 'a', type: 'one', key });
  expect(await webhooks.drain()).toMatchObject([
    { status: 'succeeded', handlers: [{ attempts: 4, error: 'not yet' }] },
  ]);
  expect(await app.readRows('retries, runs')).toEqual([{ retries: 0, runs: 4 }]);
});

test("a dead event fails drain with the handler's error and stack, once", async () => {
  handleFirst = function chargeCard() {
    throw new TypeError('card is undefined');
  };
  await webhooks.send('payments', { id: 'a', type: 'one' });
  await expect(webhooks.drain()).rejects.toThrow(
    /payments one a is dead.\s+first failed on attempt 4: TypeError: card is undefined\s+at chargeCard/,
  );
  expect(await webhooks.drain()).toEqual([]);
});

test('allowFailures returns dead events as outcomes', async () => {
  handleFirst = createRejecter(new PermanentFailure('no such plan'));
  await webhooks.send('payments', { type: 'one' });
  await webhooks.send('payments', '{ broken');
  expect(await webhooks.drain({ allowFailures: true })).toMatchObject([
    { status: 'dead', error: 'first: no such plan' },
    { status: 'dead', error: expect.stringMatching(/could not be read/) },
  ]);
});

test.each([0, HOUR])(
  'an event that keeps deferring for %d ms is reported, and a later drain finishes it',
  async (delayMs) => {
    handleFirst = createRejecter(new RetryLater(delayMs));
    await webhooks.send('payments', { id: 'a', type: 'one' });
    await expect(webhooks.drain()).rejects.toThrow(/a is (pending|processing).\s+first keeps deferring/);
    handleFirst = writeEffect;
    expect(await webhooks.drain()).toMatchObject([{ status: 'succeeded', handlers: [{ attempts: 1 }] }]);
  },
);

test("a handler that defers often waits for another's long backoff", async () => {
  let isReady = false;
  handleFirst = () => isReady || createRejecter(new RetryLater(1000))();
  handleSecond = (_event, ctx) => (ctx.attempt < 3 ? createRejecter(new Error('down'))() : (isReady = true));
  await webhooks.send('payments', { type: 'both' });
  expect(await webhooks.drain()).toMatchObject([{ status: 'succeeded' }]);
});

test('no attempts are used while another event is still running', async () => {
  const slow = createLatch();
  let isReady = false;
  handleFirst = async ({ id }) => {
    if (id === 'slow') isReady = await slow.opened.then(() => true);
    else if (!isReady) throw new Error('too early');
  };
  for (const id of ['slow', 'early']) await webhooks.send('payments', { id, type: 'one' });
  await waitUntil(async () => expect((await app.readRows())[1].last_error).toBe('first: too early'));
  const shortTimeoutTester = webhookTester(app.app, { timeoutMs: 300 });
  await expect(shortTimeoutTester.drain()).rejects.toThrow(/still unfinished after 300 ms/);
  slow.open();
  expect(await webhooks.drain()).toMatchObject([{ eventId: 'slow' }, { handlers: [{ attempts: 2 }] }]);
});

test('reset deletes event ids and watermarks, and waits for a running handler', async () => {
  await webhooks.send('payments', { id: 'a', type: 'one', key: 'k', at: 2000 });
  await webhooks.drain();
  const [started, released] = [createLatch(), createLatch()];
  let hasFinished = false;
  handleFirst = async () => {
    started.open();
    await released.opened;
    hasFinished = true;
  };
  await webhooks.send('payments', { type: 'one' });
  await started.opened;
  const resetting = webhooks.reset().then(() => hasFinished);
  await waitUntil(async () => expect(await app.readRows()).toEqual([]));
  released.open();
  expect(await resetting).toBe(true);

  handleFirst = writeEffect;
  await webhooks.send('payments', { id: 'a', type: 'one', key: 'k', at: 1000 });
  await webhooks.drain();
  expect(await app.readEffects()).toEqual(['a', 'a']);
});
