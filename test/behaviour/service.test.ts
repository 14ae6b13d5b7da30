import { WorkerService } from '../../src/webhooks/worker/worker.service.js';
import { PermanentFailure, WebhookInputError, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { Effect, waitUntil, createLatch, createHandler, SECRET, startApp, type TestApp } from '../support/app.js';

let app: TestApp;
let service: WebhooksService;
let onCall: (name: string, event, ctx) => unknown;
const calls: { name: string; id: string; key: string }[] = [];

const createRecordingHandler = (name: string, type: string) =>
  createHandler(name, type, async (event, ctx) => {
    calls.push({ name, id: event.id, key: ctx.idempotencyKey });
    await onCall(name, event, ctx);
    await ctx.transaction((manager) => manager.insert(Effect, { name: `${name} ${event.id}` }));
  });

beforeAll(async () => {
  const payments = hmac({
    secret: SECRET,
    tenant: ({ payload }) => payload.tenant,
    orderingKey: ({ payload }) => payload.key,
  });
  app = await startApp({
    options: { sources: { payments }, retry: { attempts: 2, backoff: () => 3_600_000 } },
    providers: [createRecordingHandler('credit', 'payment.*'), createRecordingHandler('mail', 'payment.succeeded')],
  });
  service = app.app.get(WebhooksService);
});

beforeEach(async () => {
  onCall = () => undefined;
  calls.length = 0;
  for (const table of ['webhook_events', 'webhook_jobs', 'webhook_chunks', 'effects'])
    await app.query(`DELETE FROM ${table}`);
});

const createFailure = (failingName: string, error: (event) => Error) => (name, event) => {
  if (name === failingName) throw error(event);
};
const waitForEvent = (eventId: string, expected: object) =>
  waitUntil(async () => {
    const [event] = (await service.list({ eventId })).events;
    expect(event).toMatchObject(expected);
    return event;
  });
const waitUntilIdle = () => waitUntil(() => expect(app.app.get(WorkerService).isIdle).toBe(true));

test('get returns the payload and the result of each handler', async () => {
  onCall = createFailure('mail', () => new PermanentFailure('no such mailbox'));
  const longId = 'é'.repeat(200);
  await app.send({ id: longId, tenant: 'acme', key: 'k', note: '😀' }, undefined, { 'x-request-id': 'r1' });
  const listed = await waitForEvent(longId, { status: 'dead', error: 'mail: no such mailbox' });

  const event = await service.get(listed.id);
  expect(event).toMatchObject({ eventId: longId, tenant: 'acme', orderingKey: 'k', payload: { note: '😀' }, runs: 1 });
  expect(event.headers['x-request-id']).toBe('r1');
  expect(event.headers['x-signature']).toBeUndefined();
  expect(event.handlers).toMatchObject([
    { name: 'credit', state: 'succeeded', attempts: 1, commits: 1, errors: [] },
    { name: 'mail', state: 'dead', attempts: 1, commits: 0, errors: [{ attempt: 1, message: 'no such mailbox' }] },
  ]);
  expect((await service.list({ eventId: listed.eventId })).events).toEqual([listed]);
  expect(await service.get(listed.id + 1)).toBeUndefined();
});

test('retry runs only what has not succeeded, under the same idempotency key', async () => {
  onCall = createFailure('mail', (event) => (event.id === 'dead' ? new PermanentFailure('no') : new Error('later')));
  await app.send({ id: 'dead' });
  await app.send({ id: 'waiting', key: 'k' });
  await app.send({ id: 'done', type: 'payment.failed' });
  await waitForEvent('dead', { status: 'dead' });
  await waitForEvent('waiting', { status: 'pending', runs: 1, error: 'mail: later' });
  const done = await waitForEvent('done', { status: 'succeeded' });
  await waitUntil(async () => expect(await app.readEffects()).toContain('credit waiting'));
  await waitUntilIdle();
  const stats = await service.stats();
  expect(stats).toMatchObject({ counts: { dead: 1, pending: 1, succeeded: 1, unhandled: 0 }, oldestDueMs: 0 });
  expect(stats.oldestWaitingMs).toBeGreaterThan(0);

  onCall = () => undefined;
  expect((await service.retry(done.id)).count).toBe(0);
  expect((await service.retry({ source: 'payments' }, { dryRun: true })).count).toBe(2);
  expect((await service.stats()).counts).toEqual(stats.counts);
  expect((await service.retry({ source: 'payments' })).count).toBe(2);
  await app.waitUntilProcessed();

  expect((await app.readEffects()).sort()).toEqual([
    'credit dead',
    'credit done',
    'credit waiting',
    'mail dead',
    'mail waiting',
  ]);
  const keys = calls.filter(({ name, id }) => name === 'mail' && id === 'dead').map(({ key }) => key);
  expect(keys).toEqual([keys[0], keys[0]]);
});

test('dead events are grouped by error regardless of the ids in it, and a group is retried in key order', async () => {
  onCall = createFailure('credit', ({ id }) => new PermanentFailure(id === 'other' ? 'HTTP 503' : `no order ${id}`));
  const ids = ['ord_1', 'ord_2', 'ord_3'];
  for (const id of [...ids, 'other']) await app.send({ id, type: 'payment.failed', key: 'k' });
  await app.waitUntilProcessed();
  const { groups } = await service.errors();
  expect(groups).toMatchObject([
    { error: 'credit: no order *', count: 3, latest: { eventId: 'ord_3' } },
    { error: 'credit: HTTP 503', count: 1 },
  ]);

  onCall = () => undefined;
  await service.retry({ status: 'dead', error: groups[0].error });
  await app.waitUntilProcessed();
  expect(await app.readEffects()).toEqual(ids.map((id) => `credit ${id}`));
});

test('replay runs one handler once more with a new key, on the events that it matches', async () => {
  await app.send({ id: 'a', key: 'k' });
  await app.send({ id: 'b', type: 'payment.failed' });
  await app.waitUntilProcessed();
  expect((await service.replay('mail', { source: 'payments' })).count).toBe(1);
  expect((await app.waitUntilProcessed()).map(({ status }) => status)).toEqual(['succeeded', 'succeeded']);

  expect((await app.readEffects()).sort()).toEqual(['credit a', 'credit b', 'mail a', 'mail a']);
  expect(new Set(calls.filter(({ name }) => name === 'mail').map(({ key }) => key)).size).toBe(2);
});

test.each(['discard', 'erase'])(
  '%s prevents a running handler from committing, and releases its ordering key',
  async (action) => {
    const { open, opened } = createLatch();
    onCall = (_name, event) => event.id === 'running' && opened;
    await app.send({ id: 'running', type: 'payment.failed', key: 'k' });
    const { id } = await waitForEvent('running', { status: 'processing' });
    await app.send({ id: 'behind', type: 'payment.failed', key: 'k' });

    expect((await service[action](id)).count).toBe(1);
    open();
    await waitForEvent('behind', { status: 'succeeded' });
    await waitUntilIdle();
    await app.send({ id: 'running', type: 'payment.failed', key: 'k' });

    expect((await app.waitUntilProcessed()).map(({ status }) => status)).toEqual(['discarded', 'succeeded']);
    expect(await app.readEffects()).toEqual(['credit behind']);
  },
);

test('a discarded event is retried only when it is selected explicitly', async () => {
  onCall = createFailure('credit', () => new PermanentFailure('no'));
  await app.send({ id: 'a', type: 'payment.failed' });
  const { id } = await waitForEvent('a', { status: 'dead' });
  await service.discard({ status: 'dead' });
  onCall = () => undefined;
  expect((await service.retry({ source: 'payments' })).count).toBe(0);
  expect((await service.retry(id)).count).toBe(1);
  await waitForEvent('a', { status: 'succeeded' });
});

test("erase leaves nothing of a tenant's bodies, headers and errors, and touches no other tenant", async () => {
  onCall = (name, { id, payload }) => {
    if (id === 'dead') throw new PermanentFailure(payload.name);
    if (id === 'waiting') throw new Error(payload.name);
  };
  const personalData = { tenant: 'acme', name: 'Ada Private' };
  for (const id of ['done', 'dead', 'waiting'])
    await app.send({ id, ...personalData }, undefined, { from: personalData.name });
  const padding = 'x'.repeat(1_100_000);
  await app.send({ id: 'large', ...personalData, padding });
  await app.send({ id: 'kept', tenant: 'Acme', padding });
  await waitForEvent('waiting', { status: 'pending', runs: 1, error: 'credit: Ada Private' });
  await waitForEvent('dead', { status: 'dead' });
  for (const id of ['done', 'large']) await waitForEvent(id, { status: 'succeeded' });
  const kept = await waitForEvent('kept', { status: 'succeeded' });

  expect((await service.erase({ tenant: 'acme' })).count).toBe(4);
  const rows = await app.query("SELECT * FROM webhook_events WHERE tenant = 'acme' ORDER BY id");
  expect(rows.map(({ status }) => status)).toEqual(['succeeded', 'discarded', 'discarded', 'succeeded']);
  expect(rows.flatMap(Object.values).join()).not.toContain('Private');
  const chunkRows = await app.query('SELECT DISTINCT event FROM webhook_chunks');
  expect(chunkRows.map(({ event }) => Number(event))).toEqual([kept.id]);
  expect((await service.get(kept.id)).payload).toMatchObject({ padding });
  expect(await service.get(Number(rows[3].id))).toMatchObject({ cleared: 'erased', headers: {} });

  expect((await service.retry({ tenant: 'acme', status: 'discarded' })).count).toBe(0);
  expect((await service.replay('credit', { tenant: 'acme' })).count).toBe(0);
  expect((await service.erase({ tenant: 'acme' })).count).toBe(0);
});

test('an ingested event shares its unique key with a delivery', async () => {
  const old = await service.ingest('payments', { id: 7, type: 'payment.failed' }, { handled: true });
  await app.send({ id: 7, type: 'payment.failed' });
  const payload = { id: 'fresh', type: 'payment.failed', key: 'k' };
  const fresh = await service.ingest('payments', { payload });
  expect([old.duplicate, fresh.duplicate]).toEqual([false, false]);
  expect(await service.ingest('payments', { payload })).toEqual({ id: fresh.id, duplicate: true });

  expect(await app.waitUntilProcessed()).toHaveLength(2);
  expect(await app.readEffects()).toEqual(['credit fresh']);
  expect((await service.get(fresh.id)).orderingKey).toBe('k');
});

test.each([
  [() => service.list({ status: 'failed' }), 'status must be one or more of'],
  [() => service.list({ sorce: 'payments' }), 'no option "sorce"'],
  [() => service.list({ limit: 501 }), 'limit must be an integer from 1 to 500'],
  [() => service.list({ cursor: '1 OR 1' }), 'cursor must be'],
  [() => service.list({ from: '2027-01-01' }), 'from must be a date'],
  [() => service.get('evt_1'), 'must be a row id'],
  [() => service.discard({}), 'a filter with a condition'],
  [() => service.discard(undefined), 'id is undefined'],
  [() => service.discard({ source: 'payments', tenant: undefined }), 'tenant is undefined'],
  [() => service.discard({ source: 'payments' }, { dryrun: true }), 'no option "dryrun"'],
  [() => service.erase({ source: 'payments' }), 'erase needs one of: tenant'],
  [() => service.erase({ tenant: '' }), 'tenant must be a string'],
  [() => service.retry({ status: 'succeeded' }), 'use replay'],
  [() => service.replay('nobody', 1), 'are: credit, mail'],
  [() => service.ingest('stripe', { id: 'a' }), 'The sources are: payments'],
  [() => service.ingest('payments', { type: 'a' }), 'needs an id'],
  [() => service.ingest('payments', { id: 'a' }), 'needs a type'],
  [() => service.reconcile(), 'No source has the reconcile option'],
])('an invalid call is rejected with its cause (%#)', async (call, message) => {
  const error = await call().catch((thrown) => thrown);
  expect(error).toBeInstanceOf(WebhookInputError);
  expect(error.message).toContain(message);
});
