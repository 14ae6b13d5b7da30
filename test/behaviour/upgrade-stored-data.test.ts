import { waitUntil } from '../support/app.js';
import { HOUR } from '../upgrade/app-definition.js';
import { describeWithRelease, startRelease } from '../upgrade/release.js';
import { createUpgradeDatabase, startCurrent } from '../upgrade/upgrade-database.js';

const TIME = Date.UTC(2020, 0, 1);
const NOTIFIED = 'payment.notified';
const PRODUCT = { type: 'product.updated', key: 'product' };
const LARGE_TEXT = 'é'.repeat(700_000);
const LONG_ID = 'long'.repeat(50);

/** Delivered while the release has a worker. Each has the status in which the worker leaves it. */
const STARTED_EVENTS = [
  { id: 'succeeded', type: NOTIFIED, status: 'succeeded' },
  { id: 'retrying', type: NOTIFIED, faults: { credit: 'throw', notify: 'throw' }, status: 'pending' },
  { id: 'retrying one', type: NOTIFIED, key: 'a', faults: { notify: 'throw after commit' }, status: 'pending' },
  { id: 'deferred', faults: { credit: 'defer' }, status: 'pending' },
  { id: 'dead', type: NOTIFIED, faults: { notify: 'fail permanently' }, status: 'dead' },
  { id: 'retried', type: NOTIFIED, faults: { notify: 'fail permanently' }, status: 'dead' },
  { id: 'retried early', key: 'b', faults: { credit: 'throw' }, status: 'pending' },
  { id: 'replayed', type: NOTIFIED, status: 'succeeded' },
  { id: 'discarded', faults: { credit: 'throw' }, status: 'pending' },
  { id: 'erased', status: 'succeeded' },
  { id: 'erased dead', faults: { credit: 'fail permanently' }, status: 'dead' },
  { id: 'pruned', time: TIME, status: 'succeeded' },
  { id: 'unhandled', type: 'customer.created', status: 'unhandled' },
  { id: 'unparsed', isUnparsable: true, status: 'dead' },
  { id: 'unparsed retried', isUnparsable: true, status: 'dead' },
  { id: 'chunked succeeded', text: LARGE_TEXT, status: 'succeeded' },
  { id: 'watermark', ...PRODUCT, time: TIME, status: 'succeeded' },
  { id: 'half-committed', type: NOTIFIED, key: 'c', faults: { credit: 'block after commit' }, status: 'processing' },
  { id: 'second running', type: NOTIFIED, faults: { notify: 'block before commit' }, status: 'processing' },
  { id: 'running', faults: { credit: 'block before commit' }, status: 'processing' },
];
/** Delivered after the release's worker was killed. */
const PENDING_EVENTS = [
  { id: 'pending' },
  { id: LONG_ID },
  { id: 'key c later', key: 'c', time: TIME + 1 },
  { id: 'key c earlier', key: 'c', time: TIME },
  { id: 'chunked pending', text: LARGE_TEXT },
  { id: 'stale', ...PRODUCT, time: TIME - 1 },
  { id: 'tie', ...PRODUCT, time: TIME },
];
const EVENTS = [...STARTED_EVENTS, ...PENDING_EVENTS];
const DELAYED_IDS = ['retrying', 'retrying one', 'deferred'];

describeWithRelease(() => {
  let database, releaseCalls, current;
  /** By the id in the payload: what the release's `get` returned last. */
  const stored = {};
  const getRowId = (id) => EVENTS.findIndex((event) => event.id === id) + 1;
  const getEvent = (id) => current.service.get(getRowId(id));
  const getEffects = async () => (await current.readEffects()).sort();

  beforeAll(async () => {
    database = await createUpgradeDatabase();
    const receiver = await startRelease(database.url, { worker: false, retention: { payloadsMs: 24 * HOUR } });
    const worker = await startRelease(database.url, { worker: { leaseMs: 3000 } });
    releaseCalls = worker.calls;
    for (const event of STARTED_EVENTS) expect(await worker.send(event)).toMatchObject({ status: 200 });
    await waitUntil(async () => {
      const rows = await database.query('SELECT status, runs FROM webhook_events ORDER BY id');
      expect(rows).toEqual(STARTED_EVENTS.map(({ status, isUnparsable }) => ({ status, runs: isUnparsable ? 0 : 1 })));
      expect(releaseCalls).toContainEqual(expect.objectContaining({ id: 'half-committed', phase: 'end' }));
      expect(releaseCalls).toContainEqual(expect.objectContaining({ id: 'second running', handler: 'notify' }));
      expect(releaseCalls).toContainEqual(expect.objectContaining({ id: 'running' }));
    });
    await worker.stop('SIGKILL');

    for (const event of PENDING_EVENTS) expect(await receiver.send(event)).toMatchObject({ status: 200 });
    await receiver.callService('retry', { id: ['retried', 'retried early', 'unparsed retried'].map(getRowId) });
    await receiver.callService('replay', 'credit', getRowId('replayed'));
    await receiver.callService('discard', getRowId('discarded'));
    await receiver.callService('erase', { id: ['erased', 'erased dead'].map(getRowId) });
    await database.query("UPDATE webhook_events SET received_at = occurred_at WHERE event_id = 'pruned'");
    await receiver.callService('prune');
    for (const { id } of EVENTS) stored[id] = await receiver.callService('get', getRowId(id));
    const handled = { id: 'ingested', type: 'payment.succeeded' };
    const { id } = await receiver.callService('ingest', 'payments', handled, { handled: true });
    stored['ingested'] = await receiver.callService('get', id);
    await receiver.stop('SIGKILL');
  });

  test('every event reads as it did in the release', async () => {
    expect([stored['pruned'].cleared, stored['erased'].cleared]).toEqual(['pruned', 'erased']);
    expect(stored['chunked pending'].payload.text).toBe(LARGE_TEXT);
    const { service } = await startCurrent(database.url, { worker: false });
    const toJson = (value) => JSON.parse(JSON.stringify(value));
    for (const detail of Object.values<{ id: number }>(stored)) {
      expect(toJson(await service.get(detail.id))).toMatchObject(toJson(detail));
    }
    expect(await service.count()).toMatchObject({ count: EVENTS.length + 1 });
  });

  describe('with a worker', () => {
    beforeAll(async () => {
      current = await startCurrent(database.url);
      await waitUntil(async () => {
        const { events } = await current.service.list({ status: ['pending', 'processing'], order: 'oldest' });
        expect(events.map(({ eventId }) => eventId)).toEqual(DELAYED_IDS);
      });
    });

    test('finished events are unchanged', async () => {
      const finished = Object.entries<any>(stored).filter(([, { status }]) => !/pending|processing/.test(status));
      expect(finished).toHaveLength(11);
      for (const [, { id, status, runs, processedAt }] of finished) {
        const detail = await current.service.get(id);
        expect([detail.status, detail.runs, +detail.processedAt]).toEqual([status, runs, +processedAt]);
      }
    });

    test('delayed handlers keep their attempts, errors and due times', async () => {
      const expectedOffsets = { retrying: [0, HOUR], 'retrying one': [undefined, 0], deferred: [0] };
      for (const id of DELAYED_IDS) {
        const { handlers, error, dueAt } = await getEvent(id);
        expect(JSON.parse(JSON.stringify(handlers))).toMatchObject(JSON.parse(JSON.stringify(stored[id].handlers)));
        expect(error).toBe(stored[id].error);
        // A job's due time is stored as a delay from the time of the write, so it moves by that write's latency.
        const toOffset = (time) => time && Math.abs(Math.round((time - stored[id].dueAt) / 10_000)) * 10_000;
        expect(handlers.map((handler) => toOffset(handler.dueAt))).toEqual(expectedOffsets[id]);
        expect(toOffset(dueAt)).toBe(0);
      }
    });

    test('the events of an ordering key run in order, and a watermark skips only older events', async () => {
      const keyCalls = current.calls.filter(({ id, phase }) => id.startsWith('key c') && phase === 'start');
      expect(keyCalls.map(({ id }) => id)).toEqual(['key c earlier', 'key c later']);
      expect((await getEvent('stale')).handlers).toMatchObject([{ name: 'sync', state: 'skipped' }]);
      expect((await getEvent('tie')).handlers).toMatchObject([{ name: 'sync', state: 'succeeded' }]);
    });

    test('a redelivery is a duplicate, not a conflict', async () => {
      const { count } = await current.service.count();
      for (const event of [...EVENTS.filter((event) => !('isUnparsable' in event)), { id: 'ingested' }]) {
        expect(await current.send(JSON.stringify({ type: 'payment.succeeded', ...event }))).toMatchObject({
          status: 200,
        });
      }
      expect(await current.service.count()).toMatchObject({ count });
      expect(await current.service.listConflicts({})).toMatchObject({ conflicts: [] });
    });

    test('each effect commits once, with the idempotency key and attempt count of the release', async () => {
      await database.query("UPDATE webhook_jobs SET due_at = received_at WHERE state = 'delayed'");
      expect(await current.service.retry({ status: 'dead' })).toMatchObject({ count: 2 });
      expect(await current.service.backfill('credit', {})).toMatchObject({ count: 0 });
      await current.waitUntilProcessed();

      const withoutCredit = ['discarded', 'erased dead', 'unhandled', 'watermark', 'stale', 'tie'];
      const expectedEffects = [
        ...EVENTS.filter(({ id }) => !withoutCredit.includes(id)).map(({ id }) => `credit ${id}`),
        ...STARTED_EVENTS.filter(({ type }) => type === NOTIFIED).map(({ id }) => `notify ${id}`),
        'credit replayed',
        'sync watermark',
        'sync tie',
      ];
      expect(await getEffects()).toEqual(expectedEffects.sort());

      const repeatedCalls = current.calls.flatMap(({ phase, handler, id, attempt, idempotencyKey }) => {
        const first = releaseCalls.find((call) => call.id === id && call.handler === handler);
        if (phase !== 'start' || !first) return [];
        return `${handler} ${id}: attempt ${attempt}, ${idempotencyKey === first.idempotencyKey ? 'same' : 'new'} key`;
      });
      expect(repeatedCalls.sort()).toEqual([
        'credit deferred: attempt 1, same key',
        'credit half-committed: attempt 1, same key',
        'credit replayed: attempt 2, new key',
        'credit retried early: attempt 2, same key',
        'credit retrying: attempt 2, same key',
        'credit running: attempt 1, same key',
        'credit second running: attempt 1, same key',
        'notify dead: attempt 2, same key',
        'notify retried: attempt 2, same key',
        'notify retrying one: attempt 2, same key',
        'notify retrying: attempt 2, same key',
        'notify second running: attempt 1, same key',
      ]);
    });
  });
});
