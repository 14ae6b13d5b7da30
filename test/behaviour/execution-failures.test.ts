import { PermanentFailure, RetryLater, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { webhookTester } from '../../src/webhooks/testing/index.js';
import { createHandler, createLatch, logs, SECRET, startApp, waitUntil, writeEffect } from '../support/app.js';

const sources = { payments: hmac({ secret: SECRET, orderingKey: ({ payload }) => payload.key }) };

function throwCause() {
  throw new Error('the getter failed');
}
const breakProperty = (error, property) => Object.defineProperty(error, property, { get: throwCause });

function createRevokedProxy() {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
}

test('a thrown value that cannot be read is a failed attempt, inside and outside a transaction', async () => {
  const cases = {
    message: [() => breakProperty(new Error('x'), 'message'), 'the getter failed', 2],
    stack: [() => breakProperty(new Error('readable'), 'stack'), 'readable', 2],
    code: [() => breakProperty(new Error('readable'), 'code'), 'readable', 2],
    proxy: [() => new Proxy({}, { get: throwCause, getPrototypeOf: throwCause }), 'the getter failed', 2],
    revoked: [createRevokedProxy, 'revoked', 2],
    permanent: [() => breakProperty(new PermanentFailure('x'), 'message'), 'the getter failed', 1],
  };
  const fail = ({ payload }, ctx) => {
    const throwValue = (_manager?) => {
      throw cases[payload.kind][0]();
    };
    return payload.inTransaction ? ctx.transaction(throwValue) : throwValue();
  };
  const options = { retry: { attempts: 2, backoff: () => 1 } };
  const app = await startApp({ options, providers: [createHandler('fail', '*', fail)] });
  for (const kind of Object.keys(cases)) {
    for (const inTransaction of [false, true]) await app.send({ type: kind, kind, inTransaction });
  }
  const rows = await app.waitUntilProcessed();
  expect(rows).toHaveLength(12);
  for (const { id, type } of rows) {
    const [, cause, attempts] = cases[type];
    expect(await app.app.get(WebhooksService).get(Number(id))).toMatchObject({
      type,
      status: 'dead',
      error: expect.stringContaining(cause),
      handlers: [{ attempts }],
    });
  }
});

test.each([
  ['missing chunks', 'DELETE FROM webhook_chunks WHERE ordinal = 1', 1_100_000, 'webhook_chunks'],
  ['a corrupt envelope', "UPDATE webhook_events SET envelope = '{'", 0, 'JSON'],
])('an event with %s is dead, with the cause', async (_description, statement, size, cause) => {
  const receiver = await startApp({ options: { worker: false } });
  await receiver.send({ padding: 'x'.repeat(size) });
  await receiver.query(statement);
  const deadEvents = [];
  const options = { onDead: (event) => deadEvents.push(event) };
  await startApp({ options, providers: [createHandler('apply', '*', writeEffect)], database: receiver.database });
  expect(await receiver.waitUntilProcessed()).toMatchObject([{ status: 'dead' }]);
  await waitUntil(() => expect(deadEvents).toMatchObject([{ error: expect.stringContaining(cause) }]));
});

test('a database failure while an unparsed request is parsed again is retried', async () => {
  let isParserBroken = true;
  const id = ({ payload }) => (isParserBroken ? throwCause() : payload.id);
  const options = { sources: { payments: hmac({ secret: SECRET, id, dedupeByBody: true }) } };
  const app = await startApp({ options, providers: [createHandler('apply', '*', writeEffect)] });
  const service = app.app.get(WebhooksService);
  await app.send({ id: 'a' });
  await service.retry({ status: 'dead' });
  expect(await app.waitUntilProcessed()).toMatchObject([{ status: 'dead' }]);

  isParserBroken = false;
  await app.query('ALTER TABLE webhook_bindings RENAME TO unavailable_bindings');
  await service.retry({ status: 'dead' });
  await waitUntil(async () =>
    expect((await service.list()).events).toMatchObject([{ error: expect.stringContaining('webhook_bindings') }]),
  );
  await app.query('ALTER TABLE unavailable_bindings RENAME TO webhook_bindings');
  expect(await app.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }, { status: 'succeeded' }]);
  expect(await app.readEffects()).toEqual(['a']);
});

test.each(['discard', 'erase'])('after %s, a handler that fails is not reported as dead', async (action) => {
  const [started, finish] = [createLatch(), createLatch()];
  const deadIds = [];
  const fail = async () => {
    started.open();
    await finish.opened;
    throw new PermanentFailure('No.');
  };
  const options = { sources, onDead: ({ eventId }) => deadIds.push(eventId) };
  const app = await startApp({ options, providers: [createHandler('fail', '*', fail)] });
  await app.send({ id: 'running', key: 'k' });
  await started.opened;
  await app.app.get(WebhooksService)[action]({ eventId: 'running' });
  await app.send({ id: 'next', key: 'k' });
  finish.open();
  await app.waitUntilProcessed();
  await app.close();
  expect(deadIds).toEqual(['next']);
  expect(logs.filter((line) => line.includes('is dead'))).toEqual([expect.stringContaining('next')]);
});

describe.each(['discard', 'erase', 'discard and retry'])('%s of a running event', (action) => {
  async function startAndRevoke(worker) {
    const [started, finish] = [createLatch(), createLatch()];
    const calls = [];
    const recordCall = async ({ id }) => {
      if (calls.push(id) > 1) return;
      started.open();
      await finish.opened;
      calls.push('stopped');
    };
    const [options, providers] = [{ sources, worker }, [createHandler('record', '*', recordCall)]];
    const app = await startApp({ options, providers });
    await app.send({ id: 'running', key: 'k' });
    await started.opened;
    const otherApp = await startApp({ options, providers, database: app.database });
    const service = otherApp.app.get(WebhooksService);
    expect((await service[action === 'erase' ? 'erase' : 'discard']({ eventId: 'running' })).count).toBe(1);
    expect((await service.list({ status: 'discarded' })).events).toHaveLength(1);
    if (action.includes('retry')) await service.retry({ eventId: 'running', status: 'discarded' });
    await otherApp.send({ id: 'next', key: 'k' });
    return { otherApp, calls, finish, laterCalls: action.includes('retry') ? ['running', 'next'] : ['next'] };
  }

  test('holds its ordering key until the handler stops', async () => {
    const { otherApp, calls, finish, laterCalls } = await startAndRevoke({ leaseMs: 600_000 });
    // These are claimed after `next` would have been.
    for (const id of ['other 1', 'other 2']) {
      await otherApp.send({ id, key: id });
      await waitUntil(() => expect(calls).toContain(id));
    }
    finish.open();
    await otherApp.waitUntilProcessed();
    expect(calls).toEqual(['running', 'other 1', 'other 2', 'stopped', ...laterCalls]);
  });

  test('releases its ordering key when the lease expires, if the handler never stops', async () => {
    const { otherApp, calls, laterCalls } = await startAndRevoke({ leaseMs: 1500 });
    await otherApp.waitUntilProcessed();
    expect(calls).toEqual(['running', ...laterCalls]);
  });
});

test("RetryLater's reason is shown until the handler runs again", async () => {
  let isReady = false;
  const defer = () => isReady || Promise.reject(new RetryLater(3_600_000, 'order 7 is not saved'));
  const app = await startApp({ providers: [createHandler('defer', '*', defer)] });
  const [service, tester] = [app.app.get(WebhooksService), webhookTester(app.app, { timeoutMs: 60_000 })];
  await app.send();
  await expect(tester.drain()).rejects.toThrow('Reason: order 7 is not saved');
  expect((await service.list()).events).toMatchObject([{ error: 'defer deferred: order 7 is not saved' }]);
  expect(await tester.drain({ allowFailures: true })).toMatchObject([
    { handlers: [{ state: 'deferred', attempts: 0, deferralReason: 'order 7 is not saved' }] },
  ]);
  isReady = true;
  const [outcome] = await tester.drain();
  expect(outcome).toMatchObject({ status: 'succeeded', error: undefined });
  expect(outcome.handlers[0].deferralReason).toBeUndefined();
});
