import { DataSource } from 'typeorm';
import { webhookInbox } from '../../migrations/0001-webhook-inbox.js';
import { defineProvider, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { connect } from '../../src/webhooks/database/connect.js';
import { Database } from '../../src/webhooks/database/database.js';
import { sql, Sql } from '../../src/webhooks/database/sql.js';
import { runCommand } from '../cli/support.js';
import { createAdminClient, TOKEN } from '../support/admin.js';
import {
  createHandler,
  createTestDatabase,
  describeOnDatabaseServers,
  logs,
  SECRET,
  startApp,
} from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';

const batchProvider = defineProvider(() => ({
  ...hmac({ secret: SECRET }).definition,
  secretFields: ['token'],
  events: (request) =>
    request
      .batch()
      .map((draft) => ({ ...draft, formerIdentity: draft.payload.former && { id: draft.payload.former } })),
}));

async function startInbox({ database, ...options } = {}, providerOptions = {}) {
  const calls = [];
  const handler = createHandler('credit', '*', (event, ctx) => calls.push({ ...event, key: ctx.idempotencyKey }));
  const payments = batchProvider({ secret: SECRET, orderingKey: ({ payload }) => payload.key, ...providerOptions });
  const app = await startApp({
    database,
    options: { sources: { payments }, admin: { token: TOKEN }, ...options },
    providers: [handler],
  });
  const service = app.app.get(WebhooksService);
  const deliver = async (...bodies) => {
    for (const body of bodies)
      expect((await app.send(typeof body === 'string' ? body : JSON.stringify(body))).status).toBe(200);
  };
  const listPayloads = async () => (await service.listConflicts()).conflicts.map(({ payload }) => payload);
  const send = (body) => app.send(body);
  const waitUntilProcessed = () => app.waitUntilProcessed();
  return { ...app, service, calls, send, deliver, listPayloads, waitUntilProcessed };
}

test('G12: different content is kept and reported, and runs once, with its own idempotency key, when accepted', async () => {
  const { service, calls, deliver, listPayloads, ...app } = await startInbox();
  const [pending, processing, completed] = ['pending', 'processing', 'completed'].map((status) => ({ id: 81, status }));
  await deliver(pending, processing, completed, { status: 'completed', attempt: 2, id: 81 });
  expect(await app.waitUntilProcessed()).toHaveLength(1);
  expect(await listPayloads()).toEqual([completed, processing]);
  expect(logs.join()).toMatch(/stored as a conflict/);
  const { points } = (await createAdminClient(app)('GET activity')).json;
  expect(points.reduce((sum, point) => sum + point.conflict, 0)).toBe(2);

  const page = await service.listConflicts({ limit: 1, source: 'payments', eventId: '81' });
  expect(await service.listConflicts({ cursor: page.next })).toMatchObject({
    conflicts: [{ payload: processing }],
    next: undefined,
  });
  const results = await Promise.all([1, 2].map(() => service.acceptConflict(page.conflicts[0].id)));
  expect(results.filter(({ duplicate }) => !duplicate)).toHaveLength(1);
  await deliver(completed);
  await app.waitUntilProcessed();
  expect(calls).toMatchObject([
    { id: '81', payload: pending },
    { id: '81', payload: completed },
  ]);
  expect(calls[0].key).not.toBe(calls[1].key);
  expect(await listPayloads()).toEqual([processing]);
  expect((await service.listConflicts({ accepted: true })).conflicts).toMatchObject([{ acceptedId: results[0].id }]);
  await expect(service.acceptConflict(999)).rejects.toThrow('There is no conflict 999');
});

test('whitespace, key order and fields outside stableContent cause no conflict, but array order does', async () => {
  const stableContent = (payload) => ({ ...payload, sentAt: undefined });
  const { deliver, listPayloads } = await startInbox({}, { stableContent });
  await deliver(
    '{"id":1,"sentAt":1,"data":{"a":1,"b":[1,2]}}',
    '{ "data": {"b": [1, 2], "a": 1}, "sentAt": 2, "id": 1 }',
  );
  await deliver({ id: 1, data: { a: 1, b: [2, 1] } });
  expect(await listPayloads()).toEqual([{ id: 1, data: { a: 1, b: [2, 1] } }]);
});

test('an ingested, polled or erased event has no conflicts, and a polled or ingested duplicate is not a conflict', async () => {
  const fetch = async function* () {
    for (const id of ['polled', 'delivered']) yield { id, type: 't', payload: { id, type: 't', version: 'polled' } };
  };
  const { service, deliver, listPayloads, readRows } = await startInbox({}, { reconcile: { fetch } });
  const createEvents = (ids, version) => ids.map((id) => ({ id, type: 't', version }));
  await deliver(...createEvents(['delivered', 'erased'], 1));
  await service.reconcile();
  for (const payload of createEvents(['ingested', 'delivered'], 2)) await service.ingest('payments', { payload });
  await service.erase({ eventId: 'erased' });
  await deliver(...createEvents(['polled', 'ingested', 'erased'], 3));
  expect(await listPayloads()).toEqual([]);
  expect(await readRows()).toHaveLength(4);
});

test('past 100 open conflicts the response is 503, other events are stored, and acceptance frees a slot', async () => {
  const { service, send, readRows, deliver } = await startInbox();
  const versions = Array.from({ length: 102 }, (_, version) => ({ id: 'a', version }));
  expect((await send(JSON.stringify([...versions, { id: 'b' }]))).status).toBe(503);
  await service.acceptConflict((await service.listConflicts()).conflicts[0].id);
  await deliver(versions);
  expect((await send(JSON.stringify({ id: 'a', version: 'extra' }))).status).toBe(503);
  await deliver(versions[5]);
  expect((await service.listConflicts({ limit: 500 })).conflicts).toHaveLength(100);
  expect((await readRows()).map((row) => row.event_id)).toEqual(['a', 'b', 'a']);
});

describeOnDatabaseServers(() => {
  test('two hosts that receive the same bodies at once keep each body once', async () => {
    const first = await startInbox();
    const second = await startInbox({ database: first.database });
    const bodies = Array.from({ length: 8 }, (_, version) => ({ id: 'a', version }));
    await Promise.all(bodies.flatMap((body, index) => [first.deliver(body), second.deliver(bodies.at(-1 - index))]));
    await first.waitUntilProcessed();
    const payloads = [
      ...(await first.listPayloads()),
      ...[...first.calls, ...second.calls].map((call) => call.payload),
    ];
    expect(payloads.sort((left, right) => left.version - right.version)).toEqual(bodies);
  });
});

test('chunked bodies are compared, kept, accepted and erased with all their chunks', async () => {
  const { service, deliver, calls, query, waitUntilProcessed } = await startInbox();
  const text = 'x'.repeat(1_100_000);
  await deliver({ id: 'a', text }, { text, id: 'a' }, { id: 'a', text, version: 2 }, { id: 'a', text, version: 3 });
  const { conflicts } = await service.listConflicts();
  expect(conflicts).toMatchObject([{ payload: undefined }, { payload: undefined }]);
  expect((await service.getConflict(conflicts[1].id)).payload.version).toBe(2);
  await service.acceptConflict(conflicts[0].id);
  await waitUntilProcessed();
  expect(calls.find(({ payload }) => payload.version === 3).payload.text === text).toBe(true);
  await service.erase({ eventId: 'a' });
  expect(await query('SELECT event FROM webhook_chunks')).toEqual([]);
  expect(await query('SELECT id FROM webhook_conflicts')).toEqual([]);
});

test('erase and retention remove conflicts', async () => {
  const DAY = 86_400_000;
  const { service, deliver, query, listPayloads, waitUntilProcessed } = await startInbox({
    retention: { payloadsMs: 10 * DAY, rowsMs: 9000 * DAY },
  });
  await deliver([{ id: 'a' }, { id: 'a', key: 'customer' }, { id: 'b' }, { id: 'b', version: 2 }]);
  await service.erase({ orderingKey: 'customer' });
  expect(await listPayloads()).toEqual([{ id: 'b', version: 2 }]);

  await waitUntilProcessed();
  for (const table of ['events', 'conflicts'])
    await query(`UPDATE webhook_${table} SET received_at = '2020-01-01 00:00:00'`);
  await service.prune();
  await deliver({ id: 'b', version: 3 });
  const { conflicts } = await service.listConflicts();
  expect(conflicts).toMatchObject([{ status: 'pruned', payload: undefined }]);
  await expect(service.acceptConflict(conflicts[0].id)).rejects.toThrow('pruned');
  await query(`UPDATE webhook_conflicts SET received_at = '1990-01-01 00:00:00'`);
  await service.prune();
  expect(await listPayloads()).toEqual([]);
});

test('the CLI lists, shows masked and accepts a conflict through the admin API', async () => {
  const { url, deliver, calls, waitUntilProcessed } = await startInbox();
  await deliver({ id: 'a' }, { id: 'a', token: 'sensitive', amount: 5 });
  const runAdminCommand = (...args) => runCommand(...args, '--admin-url', url, '--token', TOKEN);
  const listed = await runAdminCommand('conflicts', '--json');
  const shown = await runAdminCommand('show-conflict', listed.json[0].id);
  expect(shown.out).toContain('"amount": 5');
  expect(listed.out + shown.out).not.toContain('sensitive');
  expect(await runAdminCommand('accept-conflict', listed.json[0].id)).toMatchObject({ code: 0 });
  await waitUntilProcessed();
  expect(calls.map(({ payload }) => payload.token)).toContain('sensitive');
});

test('format 1 data is intact after migrating, and is compared under its current and its former key', async () => {
  const database = await createTestDatabase();
  const dataSource = await new DataSource(getConnectionOptions(database)).initialize();
  const connections = await connect(dataSource, 1);
  const db = new Database(connections, 1, 60_000);
  const { dialect } = db;
  for (const text of webhookInbox.statements((table) => dialect.createTable(table), dialect.alter))
    await db.run(new Sql(text));
  const stored = {
    delivered: { id: 'delivered', amount: 1 },
    old: { id: 'new', former: 'old' },
    ingested: { id: 'ingested' },
  };
  for (const [id, payload] of Object.entries(stored)) {
    const json = JSON.stringify(payload);
    const content = id === 'ingested' ? sql`${json}, NULL` : sql`NULL, ${Buffer.from(json)}`;
    await db.run(sql`INSERT INTO webhook_events (source, tenant, event_id, id_scope, type, status, received_at, due_at, envelope, payload, body)
      VALUES ('payments', '', ${id}, 'unknown', 'unknown', 'pending', ${dialect.now()}, ${dialect.now()}, '{"headers":{}}', ${content})`);
  }
  await connections.close();
  await dataSource.destroy();

  const { deliver, calls, listPayloads, waitUntilProcessed } = await startInbox({ database });
  await waitUntilProcessed();
  expect(Object.fromEntries(calls.map(({ id, payload }) => [id, payload]))).toEqual(stored);
  await deliver({ amount: 1, id: 'delivered' }, { id: 'delivered', amount: 2 }, { id: 'ingested', amount: 2 });
  await deliver(stored.old, { id: 'other', former: 'old' });
  expect(await listPayloads()).toEqual([{ id: 'delivered', amount: 2 }]);
  expect((await waitUntilProcessed()).map((row) => row.event_id)).toEqual([...Object.keys(stored), 'other']);
});

test('an event with missing chunks or a corrupt envelope is still shown, and its retry is acknowledged', async () => {
  const { service, deliver, query, waitUntilProcessed } = await startInbox();
  const text = 'x'.repeat(1_100_000);
  await deliver({ id: 'chunked', text }, { id: 'corrupt' });
  const rows = await waitUntilProcessed();
  await query('DELETE FROM webhook_chunks');
  await query("UPDATE webhook_events SET envelope = '{' WHERE event_id = 'corrupt'");
  await deliver({ text, id: 'chunked' });
  for (const row of rows)
    expect(await service.get(Number(row.id))).toMatchObject({ eventId: row.event_id, headers: {} });
});
