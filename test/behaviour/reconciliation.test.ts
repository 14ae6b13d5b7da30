import { setTimeout as sleep } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { WebhooksService } from '../../src/webhooks/index.js';
import { runOptionCallback } from '../../src/webhooks/providers/clients/run-abortable.js';
import { hmac, stripe } from '../../src/webhooks/providers/index.js';
import { StateRepository } from '../../src/webhooks/repositories/state.repository.js';
import { createHandler, createLatch, logs, SECRET, startApp, waitUntil, writeEffect } from '../support/app.js';

const createListedEvent = (id, at = Date.now()) => ({ id, type: 'paid', payload: { id, type: 'paid' }, at });

/** A provider's event list. `polls` records the `since` of each poll. */
function createList(events = []) {
  const polls: number[] = [];
  async function* fetch({ since }) {
    polls.push(since.getTime());
    yield* events.filter(({ at }) => at >= since.getTime());
  }
  return { events, polls, fetch };
}

const startReconcilingApp = (reconcile, setup = {}, secret: unknown = SECRET) =>
  startApp({
    options: { sources: { payments: hmac({ secret, reconcile: { everyMs: 50, ...reconcile } }) } },
    providers: [createHandler('apply', '*', writeEffect)],
    ...setup,
  });

const waitForPolls = (polls, count = 2) => {
  const expectedCount = polls.length + count;
  return waitUntil(() => expect(polls.length).toBeGreaterThanOrEqual(expectedCount));
};

test('G9: a missed event is found and applied once, whether its delivery precedes or follows the poll', async () => {
  const { events, polls, fetch } = createList();
  const inbox = await startReconcilingApp({ fetch });
  await inbox.send({ id: 'delivered', type: 'paid' });
  events.push(createListedEvent('delivered'), createListedEvent('lost'));
  await waitForPolls(polls);
  await inbox.send({ id: 'lost', type: 'paid' });
  await inbox.waitUntilProcessed();
  expect((await inbox.readEffects()).sort()).toEqual(['delivered', 'lost']);
});

test.each([
  [{ event_id: 'evt_1', type: 'paid' }, /no "id".*set idFrom/],
  [{ id: 'evt_1', event: 'paid' }, /no "type".*set typeFrom/],
])('G9: a polled %j, which might not match its delivery, is rejected with the fix', async (payload, message) => {
  const { events, fetch } = createList();
  const inbox = await startReconcilingApp({ fetch, everyMs: 60_000 });
  events.push({ ...createListedEvent('evt_1'), payload });
  expect(await inbox.app.get(WebhooksService).reconcile()).toMatchObject([{ error: expect.stringMatching(message) }]);
  expect(await inbox.readRows()).toEqual([]);
});

test('polls do not start before the first startup, even after a restart, unless since is given', async () => {
  const { polls, fetch } = createList([createListedEvent('before adoption', Date.now() - 60_000)]);
  const first = await startReconcilingApp({ fetch });
  await waitForPolls(polls);
  await first.close();
  const inbox = await startReconcilingApp({ fetch }, { database: first.database });
  await waitForPolls(polls);
  expect([new Set(polls).size, await inbox.readRows()]).toEqual([1, []]);

  await inbox.app.get(WebhooksService).reconcile({ since: new Date(Date.now() - 120_000) });
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ event_id: 'before adoption', status: 'succeeded' }]);
});

test('the checkpoint advances with each complete poll, and does not advance while polls fail', async () => {
  const list = createList();
  let isFailing = false;
  async function* fetch(context) {
    const shouldFail = isFailing;
    yield* list.fetch(context);
    if (shouldFail) throw new Error('Page three is missing.');
  }
  const inbox = await startReconcilingApp({ fetch, overlapMs: 10 });
  await waitForPolls(list.polls, 3);
  expect(list.polls.at(-1)).toBeGreaterThan(list.polls[0]);

  isFailing = true;
  await waitForPolls(list.polls);
  const lastSince = list.polls.at(-1);
  await waitForPolls(list.polls);
  expect(list.polls.at(-1)).toBe(lastSince);
  list.events.push(createListedEvent('on page three', lastSince));
  isFailing = false;
  await waitUntil(async () => expect(await inbox.readEffects()).toEqual(['on page three']));
});

test('one instance polls at a time, and another takes over when it stops', async () => {
  const stats = { open: 0, maxOpen: 0, hosts: [] };
  const createFetch = (host) =>
    async function* () {
      stats.maxOpen = Math.max(stats.maxOpen, ++stats.open);
      await sleep(60);
      stats.open--;
      stats.hosts.push(host);
      yield* [];
    };
  const first = await startReconcilingApp({ fetch: createFetch('first'), everyMs: 5 });
  await startReconcilingApp({ fetch: createFetch('second'), everyMs: 5 }, { database: first.database });
  await waitForPolls(stats.hosts, 8);
  expect(stats.maxOpen).toBe(1);
  await first.close();
  await waitForPolls(stats.hosts);
  expect(stats.hosts.at(-1)).toBe('second');
});

test("each tenant has its own checkpoint, and one tenant's failure blocks no other", async () => {
  const { events, polls, fetch } = createList();
  let isFailing = true;
  const fetchOrFail = (context) => {
    if (isFailing && context.tenant === 'failing') throw new Error('Its key was revoked.');
    return fetch(context);
  };
  const tenants = async () => ['failing', 'healthy'];
  const inbox = await startReconcilingApp({ fetch: fetchOrFail, tenants, overlapMs: 1000 }, {}, () => SECRET);
  events.push(createListedEvent('evt_1'));
  await waitUntil(() => expect(polls.at(-1)).toBeGreaterThan(events[0].at));
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ tenant: 'healthy' }]);
  isFailing = false;
  await waitUntil(async () =>
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ tenant: 'healthy' }, { tenant: 'failing' }]),
  );
});

test('a polled event without a payload fails the poll and is not stored', async () => {
  const { events, fetch } = createList();
  const inbox = await startReconcilingApp({ fetch, everyMs: 60_000 });
  events.push({ ...createListedEvent('evt_1'), payload: null });
  const results = await inbox.app.get(WebhooksService).reconcile();
  expect([results[0].error, await inbox.readRows()]).toEqual(['the polled event "evt_1" has no payload', []]);
});

describe('a callback that never returns', () => {
  const fetchOne = async function* () {
    yield createListedEvent('evt_1');
  };
  test.each([
    ['tenants', (hang) => hmac({ secret: SECRET, reconcile: { fetch: fetchOne, tenants: hang } })],
    [
      'fetch',
      (hang) =>
        hmac({ secret: SECRET, reconcile: { fetch: () => ({ [Symbol.asyncIterator]: () => ({ next: hang }) }) } }),
    ],
    ['apiKey', (hang) => stripe({ secret: SECRET, reconcile: { apiKey: hang, baseUrl: 'http://127.0.0.1' } })],
    ['beforeAccept', (hang) => hmac({ secret: SECRET, beforeAccept: hang, reconcile: { fetch: fetchOne } })],
  ])('%s does not block app.close()', async (_name, createSource) => {
    const [called, released] = [createLatch(), createLatch()];
    const hang = () => (called.open(), released.opened);
    const inbox = await startReconcilingApp({}, { options: { sources: { payments: createSource(hang) } } });
    await called.opened;
    const closed = inbox.close().then(() => 'closed');
    expect(await Promise.race([closed, sleep(20_000, 'blocked', { ref: false })])).toBe('closed');
  });

  test('times out with an error that names the option', async () => {
    jest.useFakeTimers();
    try {
      const call = runOptionCallback('tenants', () => new Promise(() => {}), new AbortController().signal);
      jest.advanceTimersByTime(30_000);
      await expect(call).rejects.toThrow('reconcile.tenants() timed out after 30000 ms');
    } finally {
      jest.useRealTimers();
    }
  });
});

test('an onProgress that throws is logged, and the poll continues', async () => {
  async function* fetch({ since }) {
    if (since.getTime() > 0) return;
    await waitUntil(() => expect(logs.join()).toContain('No terminal.'));
    yield createListedEvent('evt_1');
  }
  const inbox = await startReconcilingApp({ fetch, everyMs: 60_000 });
  const onProgress = () => {
    throw new Error('No terminal.');
  };
  const results = await inbox.app.get(WebhooksService).reconcile({ since: new Date(0), onProgress });
  expect(results).toMatchObject([{ found: 1, error: undefined }]);
});

test("when one tenant's state cannot be read, the lease is held until the other polls end", async () => {
  const [slowPollStarted, slowPollReleased] = [createLatch(), createLatch()];
  const state = { tenants: ['corrupt'] };
  async function* fetch({ tenant }) {
    if (tenant !== 'slow') return;
    slowPollStarted.open();
    await slowPollReleased.opened;
    yield createListedEvent('evt_1');
  }
  const inbox = await startReconcilingApp({ fetch, tenants: () => state.tenants, everyMs: 60_000 }, {}, () => SECRET);
  const service = inbox.app.get(WebhooksService);
  await waitUntil(async () =>
    expect(await inbox.query("SELECT 1 FROM webhook_state WHERE name LIKE 'listed:%'")).toHaveLength(1),
  );
  await inbox.query("UPDATE webhook_state SET content = '{' WHERE name LIKE 'poll:%'");

  const readSpy = jest.spyOn(inbox.app.get(StateRepository), 'readState');
  state.tenants = ['corrupt', 'slow'];
  const rowsAtFailure = service.reconcile().then(
    () => 'no failure',
    () => inbox.readRows(),
  );
  await slowPollStarted.opened;
  await waitUntil(async () => {
    const reads = await Promise.allSettled(readSpy.mock.results.map(({ value }) => value));
    expect(reads).toContainEqual(expect.objectContaining({ status: 'rejected' }));
  });
  // A run checks for its cancellation once a second until it ends, so a repeated check shows that it has continued.
  readSpy.mockClear();
  await waitUntil(() => {
    const names = readSpy.mock.calls.map(([name]) => name).filter((name) => name.startsWith('cancel:'));
    expect(names.length).toBeGreaterThan(new Set(names).size);
  });
  expect(
    await inbox.query("SELECT 1 FROM webhook_state WHERE name LIKE 'task:reconcile:%' AND lease <> 0"),
  ).toHaveLength(1);
  slowPollReleased.open();
  expect(await rowsAtFailure).toMatchObject([{ tenant: 'slow' }]);
});

test('a poll is aborted when its lease cannot be renewed', async () => {
  const started = Promise.withResolvers<AbortSignal>();
  const fetch = ({ signal }) => ({
    [Symbol.asyncIterator]: () => ({ next: () => (started.resolve(signal), new Promise(() => {})) }),
  });
  const sources = { payments: hmac({ secret: SECRET, reconcile: { fetch } }) };
  const inbox = await startReconcilingApp({}, { options: { sources, worker: { leaseMs: 1500 } } });
  const signal = await started.promise;
  await inbox.query('ALTER TABLE webhook_state RENAME COLUMN lease TO unavailable');
  await waitUntil(() => expect(signal.reason?.message).toContain('was not renewed within 1500 ms'), 20_000);
});
