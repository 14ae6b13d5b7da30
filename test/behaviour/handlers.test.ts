import { once } from 'node:events';
import { z } from 'zod';
import { PermanentFailure, RetryLater } from '../../src/webhooks/index.js';
import { waitUntil, createLatch, createHandler, logs, startApp, writeEffect } from '../support/app.js';

const retry = { attempts: 3, backoff: () => 5 };
const fail = (message = 'The payment was declined.') => {
  throw new Error(message);
};

test('type patterns select the handlers, and G10: an event that matches none is stored as unhandled', async () => {
  const calls = [];
  const createRecorder = (name, types) => createHandler(name, types, ({ type }) => calls.push(`${name} ${type}`));
  const inbox = await startApp({
    providers: [
      createRecorder('exact', 'invoice.paid'),
      createRecorder('wildcard', 'invoice.*'),
      createRecorder('array', ['a', 'b.*']),
    ],
  });
  const types = ['invoice.paid', 'invoice.line.added', 'a', 'b.c', 'invoiceXpaid', 'Invoice.paid'];
  for (const type of types) expect(await inbox.send({ type })).toMatchObject({ status: 200 });
  expect((await inbox.waitUntilProcessed()).map(({ status }) => status)).toEqual([
    ...Array(4).fill('succeeded'),
    ...Array(2).fill('unhandled'),
  ]);
  expect(calls.sort()).toEqual([
    'array a',
    'array b.c',
    'exact invoice.paid',
    'wildcard invoice.line.added',
    'wildcard invoice.paid',
  ]);
});

test('G6: only the handler that threw runs again, with backoff, a stable key and its own payload', async () => {
  const callsByHandler = { steady: [], flaky: [] };
  const backoffAttempts = [];
  const recordCall = (name, event, { attempt, idempotencyKey }) => {
    callsByHandler[name].push({ attempt, idempotencyKey, amount: event.payload.amount++ });
  };
  const inbox = await startApp({
    options: { retry: { backoff: (attempt) => backoffAttempts.push(attempt) } },
    providers: [
      createHandler('flaky', '*', (event, ctx) => {
        recordCall('flaky', event, ctx);
        if (ctx.attempt < 3) fail();
      }),
      createHandler('steady', '*', (event, ctx) => recordCall('steady', event, ctx)),
    ],
  });
  await inbox.send({ amount: 5 });
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', last_error: null }]);
  const [{ idempotencyKey }] = callsByHandler.flaky;
  expect(callsByHandler).toEqual({
    flaky: [1, 2, 3].map((attempt) => ({ attempt, idempotencyKey, amount: 5 })),
    steady: [{ attempt: 1, idempotencyKey: expect.not.stringContaining(idempotencyKey), amount: 5 }],
  });
  expect(backoffAttempts).toEqual([1, 2]);
});

test('G6: each handler has its own backoff', async () => {
  const attempts = { fast: 0, slow: 0 };
  const createFailingHandler = (name, options) =>
    createHandler(name, '*', () => fail(`attempt ${++attempts[name]}`), options);
  const providers = [
    createFailingHandler('fast', { retry }),
    createFailingHandler('slow', { retry: { backoff: () => 3_600_000 } }),
  ];
  const inbox = await startApp({ providers });
  await inbox.send();
  await waitUntil(async () => {
    expect(await inbox.readRows()).toMatchObject([{ status: 'pending', runs: 3 }]);
    expect(attempts).toEqual({ fast: 3, slow: 1 });
  });
});

test('G6: after the last attempt the event is dead, kept and reported', async () => {
  const deadEvents = [];
  const inbox = await startApp({
    options: { retry, onDead: (event) => deadEvents.push(event) },
    providers: [createHandler('charge', '*', ({ payload }) => fail(payload.error))],
  });
  await inbox.send({ id: 'evt_1', error: 'no\0 \u001b[2J\nfunds' });
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'dead', runs: 3 }]);
  await waitUntil(() =>
    expect(deadEvents).toMatchObject([{ eventId: 'evt_1', error: 'charge: no\0 \u001b[2J\nfunds' }]),
  );
  expect(logs).toContainEqual(expect.stringContaining('is dead: charge: no\\u0000 \\u001b[2J\\u000afunds'));
});

test('PermanentFailure and a payload that fails the schema are dead without a retry', async () => {
  const amounts = [];
  const schema = z.object({ amount: z.coerce.number().positive() });
  const charge = ({ payload }) => {
    if (payload.amount === 13) throw new PermanentFailure('Declined.');
    amounts.push(payload.amount);
  };
  const inbox = await startApp({ providers: [createHandler('charge', '*', charge, { schema })] });
  for (const amount of ['7', 13, -1]) await inbox.send({ amount });
  expect(await inbox.waitUntilProcessed()).toMatchObject([
    { status: 'succeeded' },
    { status: 'dead', runs: 1, last_error: 'charge: Declined.' },
    { status: 'dead', runs: 1, last_error: expect.stringMatching(/schema\. amount: /) },
  ]);
  expect(amounts).toEqual([7]);
});

test('RetryLater uses no attempt', async () => {
  const attempts = [];
  const deferEvent = (_event, { attempt }) => {
    if (attempts.push(attempt) < 5) throw new RetryLater(5);
  };
  const inbox = await startApp({
    options: { retry: { attempts: 1 } },
    providers: [createHandler('wait', '*', deferEvent)],
  });
  await inbox.send();
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }]);
  expect(attempts).toEqual([1, 1, 1, 1, 1]);
});

test('a handler that times out has its signal aborted, and is retried', async () => {
  const reasons = [];
  const hangUntilAborted = async (_event, { attempt, signal }) => {
    if (attempt > 1) return;
    await once(signal, 'abort');
    reasons.push(signal.reason.message);
    await new Promise(() => {});
  };
  const inbox = await startApp({
    options: { retry },
    providers: [createHandler('stall', '*', hangUntilAborted, { timeoutMs: 50 })],
  });
  await inbox.send();
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 2 }]);
  expect(reasons).toEqual(['The handler timed out after 50 ms.']);
});

test('no more events are claimed than there are slots, and slow ones delay no other', async () => {
  const { open, opened } = createLatch();
  const inbox = await startApp({
    options: { worker: { concurrency: 3 } },
    providers: [createHandler('slow', 'slow', () => opened), createHandler('fast', 'fast', () => {})],
  });
  const countByStatus = async (status) => (await inbox.readRows()).filter((row) => row.status === status).length;
  await Promise.all(['slow', 'slow', ...Array(20).fill('fast')].map((type) => inbox.send({ type })));
  await waitUntil(async () => expect(await countByStatus('succeeded')).toBe(20));
  await Promise.all(Array.from({ length: 5 }, () => inbox.send({ type: 'slow' })));
  await waitUntil(async () =>
    expect([await countByStatus('processing'), await countByStatus('pending')]).toEqual([2, 5]),
  );
  await inbox.send({ type: 'fast' });
  await waitUntil(async () => expect(await countByStatus('succeeded')).toBe(21));
  open();
  await inbox.waitUntilProcessed();
  expect(await countByStatus('succeeded')).toBe(28);
});

describe('a handler that is renamed after it has committed', () => {
  async function commitUnderOldName() {
    const commitThenFail = (event, ctx) => writeEffect(event, ctx).then(() => fail());
    const options = { retry: { backoff: () => 3_600_000 } };
    const oldApp = await startApp({ options, providers: [createHandler('old', '*', commitThenFail)] });
    await oldApp.send({ id: 'evt_1' });
    await waitUntil(async () => expect(await oldApp.readRows()).toMatchObject([{ status: 'pending', runs: 1 }]));
    await oldApp.close();
    return oldApp.database;
  }
  const makeDue = (inbox) => inbox.query('UPDATE webhook_jobs SET due_at = received_at WHERE due_at IS NOT NULL');

  test('keeps its progress with formerNames', async () => {
    const providers = [createHandler('new', '*', writeEffect, { formerNames: ['old'] })];
    const inbox = await startApp({ database: await commitUnderOldName(), providers });
    await makeDue(inbox);
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }]);
    expect(await inbox.readEffects()).toEqual(['evt_1']);
  });

  test('without formerNames stays pending for a grace period, then is dead with the fix, and never commits again', async () => {
    const providers = [createHandler('new', '*', writeEffect)];
    const inbox = await startApp({ database: await commitUnderOldName(), providers });
    const expectedRows = [{ status: 'pending', last_error: expect.stringMatching(/formerNames/) }];
    await waitUntil(async () => expect(await inbox.readRows()).toMatchObject(expectedRows));
    // Moves the time at which the handler went missing into the past.
    await inbox.query(`UPDATE webhook_events SET progress = REPLACE(progress, '"orphanedAt":', '"orphanedAt":-')`);
    await makeDue(inbox);
    expect(await inbox.waitUntilProcessed()).toMatchObject([
      { status: 'dead', last_error: expect.stringMatching(/formerNames/) },
    ]);
    expect(await inbox.readEffects()).toEqual(['evt_1']);
  });
});
