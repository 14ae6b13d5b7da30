import { PermanentFailure, WebhookInputError, WebhooksService } from '../../src/webhooks/index.js';
import { AuditRepository } from '../../src/webhooks/repositories/audit.repository.js';
import { createAdminClient, TOKEN } from '../support/admin.js';
import { createHandler, createLatch, startApp, waitUntil, waitUntilAfter, writeEffect } from '../support/app.js';
import { dumpTables } from '../support/dump.js';

async function startInbox(database?: string) {
  const control = { onEvent: (_event): unknown => undefined };
  const handleEvent = async (event, ctx) => {
    await control.onEvent(event);
    await writeEffect(event, ctx);
  };
  const app = await startApp({
    database,
    options: { admin: { token: TOKEN } },
    providers: [createHandler('book', 'payment.*', handleEvent)],
  });
  const receiveEvents = async (...eventIds: string[]) => {
    for (const id of eventIds) await app.send({ id });
    return (await app.waitUntilProcessed()).map(({ id }) => Number(id));
  };
  return { app, control, receiveEvents, service: app.app.get(WebhooksService), call: createAdminClient(app) };
}

const failPermanently = () => Promise.reject(new PermanentFailure('declined'));

test('a change is recorded with its actor, filter, count and outcome, and is shown on its events', async () => {
  const { app, control, receiveEvents, service, call } = await startInbox();
  control.onEvent = failPermanently;
  const [firstId] = await receiveEvents('a', 'b', 'c');
  await service.retry({ status: 'dead' }, { dryRun: true });
  await expect(service.retry({ status: 'succeeded' })).rejects.toThrow(WebhookInputError);
  expect((await service.listAuditLog()).entries).toEqual([]);

  const { open, opened } = createLatch();
  control.onEvent = (event) => opened.then(() => event.id === 'c' && failPermanently());
  const { auditId } = await service.retry({ status: 'dead' }, { actor: 'ada' });
  const { pending, processing } = (await service.getAuditEntry(auditId)).statusCounts;
  expect(pending + processing).toBe(3);
  open();
  await app.waitUntilProcessed();
  const entry = {
    id: auditId,
    actor: 'ada',
    action: 'retry',
    filter: { status: 'dead' },
    count: 3,
    state: 'completed',
  };
  expect((await call(`GET audit/${auditId}`)).json).toMatchObject({
    ...entry,
    statusCounts: { succeeded: 2, dead: 1, pending: 0 },
  });

  await call(`POST replay?id=${firstId}&handler=book`);
  const replay = { actor: 'token', action: 'replay', filter: { id: [firstId], handler: 'book' }, count: 1 };
  expect((await call(`GET events/${firstId}`)).json.history).toMatchObject([replay, entry]);
  const firstPage = await service.listAuditLog({ limit: 1 });
  expect(firstPage.entries).toMatchObject([replay]);
  expect(Math.abs(Date.now() - firstPage.entries[0].at.getTime())).toBeLessThan(600_000);
  for (const filter of [{ cursor: firstPage.next }, { actor: 'ada' }, { action: 'retry' }, { event: firstId + 1 }]) {
    expect(await service.listAuditLog(filter)).toMatchObject({ entries: [entry], next: undefined });
  }
  expect((await service.listAuditLog({ to: new Date(1000) })).entries).toEqual([]);
});

test('nothing changes if the entry cannot be written', async () => {
  const { app, control, receiveEvents, service } = await startInbox();
  control.onEvent = failPermanently;
  const [id] = await receiveEvents('a');
  await app.query('DROP TABLE webhook_audit_events');
  await expect(service.discard(id)).rejects.toThrow();
  expect((await service.listAuditLog()).entries).toMatchObject([{ state: 'failed', count: 0 }]);
  await app.query('DROP TABLE webhook_audit');
  await expect(service.discard(id)).rejects.toThrow();
  expect(await app.readRows()).toMatchObject([{ status: 'dead' }]);
});

test('a change whose entry cannot be completed stays recorded, and is not repeated', async () => {
  const { app, receiveEvents, service, call } = await startInbox();
  const [id] = await receiveEvents('a');
  app.app.get(AuditRepository).endStep = () => Promise.reject(new Error('connection lost'));
  const replay = () => call(`POST replay?id=${id}&handler=book`, { 'idempotency-key': 'k' });
  expect((await replay()).json.count).toBe(1);
  await app.waitUntilProcessed();
  expect((await replay()).status).toBe(409);
  expect((await service.listAuditLog({ event: id })).entries).toMatchObject([{ action: 'replay', state: 'started' }]);
});

test('the log stores no search text', async () => {
  const { app, receiveEvents, service } = await startInbox();
  const [id] = await receiveEvents('a');
  await service.erase({ id, search: 'jane@example.com', error: 'no customer Jane' }, { idempotencyKey: 'jane-1' });
  expect((await service.listAuditLog()).entries[0].filter).toEqual({ id, search: '[redacted]', error: '[redacted]' });
  expect(await dumpTables(app)).not.toMatch(/jane/i);
});

test('a repeated replay with the same idempotency key runs once, and returns the first result', async () => {
  const { app, receiveEvents, service } = await startInbox();
  const [id] = await receiveEvents('a');
  const replay = (target = id) => service.replay('book', target, { idempotencyKey: 'k' });
  const results = await Promise.allSettled([replay(), replay(), replay()]);
  await app.waitUntilProcessed();
  expect(await replay()).toEqual(results.find(({ status }) => status === 'fulfilled').value);
  await expect(replay(id + 1)).rejects.toThrow('already used for another change');
  await app.waitUntilProcessed();
  expect(await app.readEffects()).toEqual(['a', 'a']);
  expect((await service.listAuditLog()).entries).toMatchObject([{ count: 1 }]);
});

test('two operators who confirm the same replay run it once, at the same time or one after the other', async () => {
  const { app, receiveEvents, service, call } = await startInbox();
  const [id] = await receiveEvents('a');
  const { asOf } = (await call(`GET events/${id}`)).json;
  // A precondition includes the millisecond in which it was read.
  await waitUntilAfter(asOf);
  const replay = async (actor: string) =>
    (await service.replay('book', id, { actor, ifUnchangedSince: new Date(asOf) })).count;
  expect((await Promise.all(['ada', 'bob', 'eve'].map(replay))).sort()).toEqual([0, 0, 1]);
  await app.waitUntilProcessed();
  expect(await replay('late')).toBe(0);
  expect(await app.readEffects()).toEqual(['a', 'a']);

  const ifUnchangedSince = new Date((await call(`GET events/${id}`)).json.asOf);
  expect((await service.replay('book', id, { ifUnchangedSince })).count).toBe(1);
});

test('of concurrent changes under a precondition, one is linked to each event', async () => {
  const audit = (await startInbox()).app.app.get(AuditRepository);
  const eventIds = Array.from({ length: 50 }, (_, index) => index + 1);
  const linked = await Promise.all(
    [1, 2, 3].map((entry) => audit.linkUnchangedEvents(entry, eventIds, new Date(1000))),
  );
  expect(linked.flatMap((ids) => [...ids]).sort((left, right) => left - right)).toEqual(eventIds);
});

test.each([
  ['asOf', ({ asOf }) => [{ to: asOf }, {}]],
  ['countedAt', ({ countedAt }) => [{}, { ifUnchangedSince: countedAt }]],
])(
  'a discard that is confirmed with %s skips the events that became dead after the dry run',
  async (_name, buildConfirmation) => {
    const { app, control, service } = await startInbox();
    const { open, opened } = createLatch();
    control.onEvent = ({ id }) => (id.startsWith('late') ? opened.then(failPermanently) : failPermanently());
    for (const id of ['late-1', 'late-2', 'a', 'b', 'c', 'late-3']) await app.send({ id });
    await waitUntil(async () => expect((await service.count({ status: 'dead' })).count).toBe(3));
    const dryRun = await service.discard({ status: 'dead' }, { dryRun: true });
    await waitUntilAfter(dryRun.asOf);
    open();
    await app.waitUntilProcessed();
    const [filter, options] = buildConfirmation(dryRun);
    expect((await service.discard({ status: 'dead', ...filter }, options)).count).toBe(3);
    const { events } = await service.list({ status: 'discarded', order: 'oldest' });
    expect(events.map(({ eventId }) => eventId)).toEqual(['a', 'b', 'c']);
  },
);

test('a confirmed erase includes a counted event that has finished since', async () => {
  const { app, control, service } = await startInbox();
  const { open, opened } = createLatch();
  control.onEvent = () => opened;
  await app.send({ id: 'a' });
  const { asOf } = await service.erase({ eventId: 'a' }, { dryRun: true });
  await waitUntilAfter(asOf);
  open();
  await app.waitUntilProcessed();
  expect((await service.erase({ eventId: 'a', to: asOf })).count).toBe(1);
});

test('a confirmed backfill counts and links only the events that it changes', async () => {
  const { app, receiveEvents } = await startInbox();
  const ids = await receiveEvents('a', 'b', 'c');
  await app.close();
  const providers = [
    createHandler('book', 'payment.*', () => undefined),
    createHandler('export', 'payment.*', writeEffect),
  ];
  const newApp = await startApp({ database: app.database, providers });
  const newService = newApp.app.get(WebhooksService);
  await newService.backfill('export', ids[0]);
  const { asOf, count } = await newService.backfill('export', {}, { dryRun: true });
  const confirmed = await newService.backfill('export', { to: asOf });
  await newApp.waitUntilProcessed();
  expect([count, confirmed.count]).toEqual([2, 2]);
  expect((await newService.getAuditEntry(confirmed.auditId)).statusCounts.succeeded).toBe(2);
  expect((await newApp.readEffects()).sort()).toEqual(['a', 'a', 'b', 'b', 'c', 'c']);
});

test('a change in steps is one entry, obeys maxCount, and repeats no step', async () => {
  const { app, service } = await startInbox();
  await Promise.all(Array.from({ length: 1100 }, (_, id) => service.ingest('payments', { id, type: 'bulk' })));
  await app.waitUntilProcessed();
  const options = { budgetMs: 0, maxCount: 700, idempotencyKey: 'k' };
  const discard = (cursor?: string) => service.discard({ type: 'bulk' }, { ...options, cursor });
  let step = await discard();
  await expect(service.discard({ type: 'other' }, { cursor: step.next })).rejects.toThrow('the same filter');
  expect((await service.listAuditLog()).entries).toMatchObject([{ state: 'started', count: step.count }]);
  let total = step.count;
  while (step.next) {
    const cursor = step.next;
    step = await discard(cursor);
    expect(await discard(cursor)).toEqual(step);
    total += step.count;
  }
  expect([total, (await service.count({ status: 'discarded' })).count, (await discard()).count]).toEqual([
    700, 700, 700,
  ]);
  expect((await service.listAuditLog()).entries).toMatchObject([{ state: 'completed', count: 700 }]);
});
