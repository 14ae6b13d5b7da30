import { setTimeout as sleep } from 'node:timers/promises';
import { PermanentFailure } from '../../src/webhooks/index.js';
import { webhookTester } from '../../src/webhooks/testing/index.js';
import { createHandler, createLatch, waitUntil } from '../support/app.js';
import { createBatchHandler } from '../support/handler.js';
import { createEvents, createWriter, startWorker } from '../support/scheduling.js';

const HOUR = 3_600_000;
const getAccount = ({ payload }) => payload.account;

async function startTwoWorkers(providers) {
  const first = await startWorker(providers);
  return [first, await startWorker(providers, { database: first.database })];
}

test.each([
  ['the whole handler', 3, 1],
  ['each key', { limit: 3, key: getAccount }, 2],
])('concurrency limits %s across processes', async (_scope, concurrency, accountCount) => {
  const [runningCounts, maxCounts] = [Array(accountCount).fill(0), Array(accountCount).fill(0)];
  const { open, opened } = createLatch();
  const run = async ({ payload: { account } }) => {
    maxCounts[account] = Math.max(maxCounts[account], ++runningCounts[account]);
    await opened.then(() => sleep(5));
    runningCounts[account]--;
  };
  const apps = await startTwoWorkers([createHandler('sync', '*', run, { concurrency })]);
  await Promise.all(
    createEvents(40, (index) => ({ account: index % accountCount })).map((event, index) =>
      apps[(index >> 1) % 2].sendAll([event]),
    ),
  );
  await waitUntil(() => expect(runningCounts).toEqual(Array(accountCount).fill(3)));
  await apps[0].sendAll([{ id: 'last', account: 0 }]);
  await apps[0].waitForEvent('last', { waitingFor: 'concurrency' });
  open();
  const rows = await apps[0].waitUntilProcessed();
  expect(maxCounts).toEqual(Array(accountCount).fill(3));
  expect(rows.filter(({ status }) => status === 'succeeded')).toHaveLength(41);
});

test.each([
  ['the whole handler', undefined, 1],
  ['each key', getAccount, 2],
])('throttle limits the starts of %s in any period, across processes', async (_scope, getKey, accountCount) => {
  const startTimes = Array.from({ length: accountCount }, (): number[] => []);
  const run = ({ payload }) => startTimes[payload.account].push(performance.now());
  const apps = await startTwoWorkers([
    createHandler('sync', '*', run, { throttle: { limit: 3, periodMs: 200, key: getKey } }),
  ]);
  const events = createEvents(12 * accountCount, (index) => ({ account: index % accountCount }));
  await Promise.all(events.map((event, index) => apps[(index >> 1) % 2].sendAll([event])));
  await apps[0].waitForCount('succeeded', events.length);
  // A slow machine only lengthens these gaps.
  const gaps = startTimes.flatMap((times) => times.slice(3).map((time, index) => time - times[index]));
  expect(Math.min(...gaps)).toBeGreaterThanOrEqual(199);
  expect(Math.max(...(await apps[0].readRows()).map(({ runs }) => runs))).toBe(1);
});

test('throttled work holds neither a slot nor its ordering key', async () => {
  const throttled = createWriter('crm', { throttle: { limit: 1, periodMs: HOUR, key: getAccount } }, 'crm');
  const app = await startWorker([throttled, createWriter('credit', {}, 'payment')], { worker: { concurrency: 1 } });
  await app.sendAll(createEvents(5, (time) => ({ type: 'crm', key: 'k', account: 'a', time })));
  await app.sendAll([
    { id: 'payment', type: 'payment', key: 'k', time: 9 },
    { id: 'other', type: 'crm', account: 'b' },
  ]);
  await app.waitForCount('succeeded', 3);
  expect((await app.readEffects()).sort()).toEqual(['credit payment', 'crm e0', 'crm other']);
  await app.waitForEvent('e4', { waitingFor: 'throttle', runs: 0 });
});

describe('debounce', () => {
  test('collapses a backlog to the newest event of each key and tenant', async () => {
    const receiver = await startWorker([], { worker: false });
    await receiver.sendAll(
      createEvents(600, (index) => ({ key: `k${index % 3}`, tenant: `t${index % 2}`, time: 600 - index })),
    );
    await receiver.sendAll([{ id: 'no key 1' }, { id: 'no key 2' }]);
    await startWorker([createWriter('sync', { debounce: { periodMs: 50 } })], { database: receiver.database });
    await receiver.waitForCount('succeeded', 602);
    expect((await receiver.readEffects()).sort()).toEqual(
      ['e0', 'e1', 'e2', 'e3', 'e4', 'e5', 'no key 1', 'no key 2'].map((id) => `sync ${id}`),
    );
    await receiver.waitForEvent('e6', { handlers: [{ state: 'superseded' }] });
  });

  test('runs after maxWaitMs although events keep arriving', async () => {
    const app = await startWorker([
      createWriter('sync', { debounce: { periodMs: 1000, maxWaitMs: 1000, key: getAccount } }),
    ]);
    await waitUntil(async () => {
      await app.send({ account: 'a' });
      expect(await app.readEffects()).not.toEqual([]);
    });
  });

  test('supersedes nothing if the newest event is dead, and runs the next newest', async () => {
    const ranIds = [];
    const run = ({ id }) => {
      ranIds.push(id);
      if (id === 'e2') throw new PermanentFailure('Rejected.');
    };
    const app = await startWorker([createHandler('sync', '*', run, { debounce: { periodMs: 20 } })]);
    await app.sendAll(createEvents(3, (time) => ({ key: 'k', time })));
    expect((await app.waitUntilProcessed()).map(({ status }) => status)).toEqual(['succeeded', 'succeeded', 'dead']);
    expect(ranIds).toEqual(['e2', 'e1']);
  });
});

test.each(['retry', 'discard'])(
  'strictOrder blocks one ordering key behind a dead event until its %s',
  async (action) => {
    let isBroken = true;
    const ranIds = [];
    const run = ({ id }) => (id === 'e0' && isBroken ? Promise.reject(new Error('Rejected.')) : ranIds.push(id));
    const app = await startWorker([createHandler('apply', '*', run, { strictOrder: true, retry: { attempts: 3 } })]);
    await app.sendAll([...createEvents(3, (time) => ({ key: 'k', time })), { id: 'other', key: 'other' }]);
    await app.waitForEvent('e0', { status: 'dead' });
    await app.waitForEvent('e2', { waitingFor: 'strict-order' });
    await waitUntil(() => expect(ranIds).toEqual(['other']));
    isBroken = false;
    await app.service[action]({ eventId: 'e0' });
    await app.waitUntilProcessed();
    expect(ranIds).toEqual(['other', ...(action === 'retry' ? ['e0'] : []), 'e1', 'e2']);
  },
);

test('a higher priority starts first, and a lower one is not starved', async () => {
  const ranTypes = [];
  let isFlooding = false;
  const record = ({ type }) => sleep(isFlooding ? 20 : 0).then(() => ranTypes.push(type));
  const providers = [createHandler('low', 'low', record), createHandler('high', 'high', record, { priority: 5 })];
  const app = await startWorker(providers, { worker: { concurrency: 1 } });
  await app.service.pause({ source: 'payments' });
  await app.sendAll(createEvents(6, (index) => ({ type: index < 3 ? 'low' : 'high' })));
  await app.service.resume({ source: 'payments' });
  await app.waitUntilProcessed();
  expect(ranTypes.indexOf('high')).toBeLessThan(ranTypes.lastIndexOf('low'));

  isFlooding = true;
  await app.sendAll([...createEvents(1000, () => ({ type: 'high' }), 'flood'), { id: 'last', type: 'low' }]);
  await app.waitForEvent('last', { status: 'succeeded' });
  expect(ranTypes.length).toBeLessThan(1000);
});

test('drain runs debounced, throttled and batched work without waiting for it', async () => {
  const batchSizes = [];
  const app = await startWorker([
    createWriter('debounced', { debounce: { periodMs: HOUR } }),
    createWriter('throttled', { throttle: { limit: 1, periodMs: HOUR } }),
    createWriter('keyed', { throttle: { limit: 1, periodMs: HOUR, key: getAccount } }),
    createBatchHandler('batched', 'batch', (events) => batchSizes.push(events.length), { maxWaitMs: HOUR }),
  ]);
  await app.sendAll(createEvents(4, (time) => ({ type: 'batch', key: 'k', time })));
  const outcomes = await webhookTester(app.app, { timeoutMs: 60_000 }).drain();
  expect(outcomes.map(({ status }) => status)).toEqual(Array(4).fill('succeeded'));
  const effects = await app.readEffects();
  expect([effects.length, effects.filter((name) => name.startsWith('debounced'))]).toEqual([9, ['debounced e3']]);
  expect(batchSizes.reduce((sum, size) => sum + size)).toBe(4);
});
