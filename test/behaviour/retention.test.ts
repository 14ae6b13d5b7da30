import { PermanentFailure, WebhookInputError, WebhooksService } from '../../src/webhooks/index.js';
import { github, hmac, stripe } from '../../src/webhooks/providers/index.js';
import {
  backend,
  waitUntil,
  createLatch,
  createHandler,
  SECRET,
  startApp,
  writeEffect,
  type TestApp,
} from '../support/app.js';

const DAY = 86_400_000;
const getDateDaysAgo = (days: number) => new Date(Date.now() - days * DAY);
const toSqlLiteral = (time: Date) =>
  `'${time.toISOString().slice(0, -1).replace('T', ' ')}${backend === 'postgres' ? '+00' : ''}'`;
const backdateEvents = (app: TestApp, days: number, idPattern = '%') =>
  app.query(
    `UPDATE webhook_events SET received_at = ${toSqlLiteral(getDateDaysAgo(days))} WHERE event_id LIKE '${idPattern}'`,
  );

const processor = createHandler('credit', 'payment.*', ({ type }) => {
  if (type === 'payment.dead') throw new PermanentFailure('no');
  if (type === 'payment.waiting') throw new Error('later');
});

async function startWithRetention(retention, source = {}, database?: string) {
  const sources = { payments: hmac({ secret: SECRET, ...source }) };
  const options = { sources, retention, retry: { backoff: () => DAY } };
  const app = await startApp({ options, database, providers: [processor] });
  const service = app.app.get(WebhooksService);
  // Postpones the scheduled run, so that it does not take rows from the counts of later calls.
  await service.prune();
  return { app, service };
}

test('payloads are pruned before rows, and pending, dead and unhandled events are kept', async () => {
  const { app, service } = await startWithRetention({ payloadsMs: DAY, rowsMs: 10 * DAY });
  const keptTypes = ['payment.dead', 'payment.waiting', 'other'];
  for (const type of keptTypes) await app.send({ id: `old ${type}`, type });
  await app.send({ id: 'old discarded', type: 'other' });
  const padding = 'x'.repeat(1_100_000);
  for (const id of ['old large', 'middle large']) await app.send({ id, padding });
  await app.send({ id: 'new' });
  const ingested = Array.from({ length: 450 }, (_, index) => ({ id: `old ${index}`, type: 'payment.succeeded' }));
  await Promise.all(ingested.map((event) => service.ingest('payments', event, { handled: true })));
  await waitUntil(async () => expect((await service.stats()).counts).toMatchObject({ pending: 1, processing: 0 }));
  await service.discard({ eventId: 'old discarded' });
  await backdateEvents(app, 11, 'old%');
  await backdateEvents(app, 2, 'middle%');

  expect(await service.prune()).toEqual({ rows: 452, payloads: 1 });
  const { events } = await service.list();
  expect(Object.fromEntries(events.map(({ eventId, cleared }) => [eventId, cleared ?? 'intact']))).toEqual({
    ...Object.fromEntries(keptTypes.map((type) => [`old ${type}`, 'intact'])),
    'middle large': 'pruned',
    new: 'intact',
  });
  expect(await app.query('SELECT event FROM webhook_chunks')).toEqual([]);
  expect(await service.ingest('payments', { id: 'middle large', type: 'payment.succeeded' })).toMatchObject({
    duplicate: true,
  });
  expect((await service.replay('credit', { eventId: 'middle large' })).count).toBe(0);
});

test('nothing is pruned without retention; with it, the schedule prunes, including unhandled events if enabled', async () => {
  const { app, service } = await startWithRetention(undefined);
  await app.send({ type: 'other' });
  await app.send();
  await app.waitUntilProcessed();
  await backdateEvents(app, 400);
  expect(await service.prune()).toEqual({ rows: 0, payloads: 0 });
  expect(await app.readRows()).toHaveLength(2);

  await startApp({ database: app.database, options: { retention: { rowsMs: 5 * DAY, unhandled: true } } });
  await waitUntil(async () => expect(await app.readRows()).toEqual([]));
});

test('reconciling from before the rows that are kept is rejected, even once retention is removed', async () => {
  const reconcile = { async *fetch() {} };
  const first = await startWithRetention({ rowsMs: 5 * DAY }, { reconcile });
  await expect(first.service.reconcile({ since: getDateDaysAgo(6) })).rejects.toThrow(WebhookInputError);
  await first.service.ingest('payments', { id: 'a', type: 'a' }, { handled: true });
  await backdateEvents(first.app, 6);
  expect((await first.service.prune()).rows).toBe(1);
  await first.app.close();

  const { service } = await startWithRetention(undefined, { reconcile }, first.app.database);
  await expect(service.reconcile({ since: getDateDaysAgo(6) })).rejects.toThrow('could run twice');
  expect(await service.reconcile({ since: getDateDaysAgo(4) })).toMatchObject([
    { source: 'payments', error: undefined },
  ]);
});

test('a first poll from before the rows that are kept fails startup', async () => {
  const reconcile = { async *fetch() {}, startAt: getDateDaysAgo(6) };
  await expect(startWithRetention({ rowsMs: 5 * DAY }, { reconcile })).rejects.toThrow('reconcile.startAt is before');
});

test('a row stays until a poll that was already running has passed it', async () => {
  const [started, listed] = [createLatch(), createLatch()];
  let shouldBlock = false;
  const event = { id: 'a', type: 'payment.succeeded' };
  async function* fetch() {
    if (!shouldBlock) return;
    started.open();
    await listed.opened;
    yield { ...event, payload: event };
  }
  const { app, service } = await startWithRetention({ rowsMs: 5 * DAY }, { reconcile: { fetch } });
  await service.reconcile();
  await service.ingest('payments', event, { handled: true });
  shouldBlock = true;
  const polling = service.reconcile();
  await started.opened;
  await backdateEvents(app, 6);
  const pruning = service.prune();
  await waitUntil(async () =>
    expect(await app.query("SELECT name FROM webhook_state WHERE name = 'pruned-before'")).toHaveLength(1),
  );
  await service.stats();
  expect(await app.readRows()).toHaveLength(1);
  listed.open();
  expect(await polling).toMatchObject([{ checked: 1, found: 0 }]);
  expect((await pruning).rows).toBe(1);
});

test.each([
  ['kept', github, ['signature']],
  ['pruned', stripe, []],
])('used signatures are %s, depending on whether they expire', async (_outcome, provider, expectedNames) => {
  const first = await startWithRetention(undefined, { dedupeByBody: true });
  await first.app.send();
  await first.app.waitUntilProcessed();
  await backdateEvents(first.app, 6);
  await first.app.query(
    `INSERT INTO webhook_bindings VALUES ('signature', '"sha256:00"', ${toSqlLiteral(new Date())})`,
  );
  expect(await first.app.query(`SELECT name FROM webhook_bindings`)).toHaveLength(2);
  await first.app.query(`UPDATE webhook_bindings SET bound_at = ${toSqlLiteral(getDateDaysAgo(6))}`);
  await first.app.close();

  const options = { sources: { payments: provider({ secret: SECRET }) }, retention: { rowsMs: 5 * DAY } };
  const app = await startApp({ options, database: first.app.database });
  await app.app.get(WebhooksService).prune();
  expect((await app.query('SELECT name FROM webhook_bindings')).map(({ name }) => name)).toEqual(expectedNames);
});

test("a body's idempotency record stays as long as its event", async () => {
  const { app, service } = await startWithRetention({ rowsMs: 5 * DAY }, { dedupeByBody: true });
  await app.send({ id: 'dead', type: 'payment.dead' });
  await app.send({ id: 'succeeded' });
  await app.waitUntilProcessed();
  await backdateEvents(app, 6);
  await app.query(`UPDATE webhook_bindings SET bound_at = ${toSqlLiteral(getDateDaysAgo(6))}`);
  await service.prune();
  expect(await app.query('SELECT bound_to FROM webhook_bindings')).toEqual([
    { bound_to: expect.stringContaining('dead') },
  ]);
});

describe.each([
  ['the current format', undefined],
  ['format 1', 'UPDATE webhook_marks SET newest_position = NULL, key_hash = NULL, ordering_key = NULL'],
])('a watermark of %s', (_format, conversion) => {
  const payments = hmac({
    secret: SECRET,
    orderingKey: ({ payload }) => payload.key,
    occurredAt: ({ payload }) => new Date(payload.time),
  });
  const options = { sources: { payments }, retention: { rowsMs: 5 * DAY } };

  test.each(['by this version', 'by a version that kept watermarks', 'by a process without its handler'])(
    'is deleted with the last row of its key, when rows are pruned %s',
    async (pruner) => {
      const providers = [createHandler('apply', 'payment.*', writeEffect, { skipStale: 'payment' })];
      const app = await startApp({ options, providers });
      await app.app.get(WebhooksService).prune();
      await app.send({ id: 'old 1', key: 'pruned', time: 1000 });
      await app.send({ id: 'old 2', key: 'retained', time: 9000 });
      await app.send({ id: 'unhandled', type: 'other', key: 'retained', time: 5000 });
      await app.waitUntilProcessed();
      if (conversion) await app.query(conversion);
      await backdateEvents(app, 6);
      if (pruner.includes('kept')) await app.query("DELETE FROM webhook_events WHERE event_id LIKE 'old%'");
      const pruningApp = pruner.includes('without') ? await startApp({ options, database: app.database }) : app;
      await pruningApp.app.get(WebhooksService).prune();
      if (pruningApp !== app) await pruningApp.close();

      expect(await app.query('SELECT mark FROM webhook_marks')).toHaveLength(1);
      await app.send({ id: 'stale', key: 'retained', time: 8000 });
      await app.waitUntilProcessed();
      expect((await app.readEffects()).sort()).toEqual(['old 1', 'old 2']);
    },
  );
});

test("a removed tenant's checkpoint is deleted once it is older than the rows", async () => {
  let tenants = ['current', 'removed', 'recently removed'];
  const reconcile = { async *fetch() {}, tenants: () => tenants };
  const { app, service } = await startWithRetention(
    { rowsMs: 5 * DAY },
    { reconcile, tenant: ({ payload }) => payload.tenant },
  );
  const readCheckpoints = async () =>
    (await app.query("SELECT name, content FROM webhook_state WHERE name LIKE 'poll:%'")).map(({ name, content }) => ({
      name,
      state: JSON.parse(content),
    }));
  await service.reconcile();
  tenants = ['current'];
  await service.reconcile();
  const { name, state } = (await readCheckpoints()).find(({ state }) => state.tenant === 'removed');
  const content = JSON.stringify({ ...state, ranAt: getDateDaysAgo(6).getTime() });
  await app.query(`UPDATE webhook_state SET content = '${content}' WHERE name = '${name}'`);
  await service.prune();
  expect((await readCheckpoints()).map(({ state }) => state.tenant).sort()).toEqual(['current', 'recently removed']);
});
