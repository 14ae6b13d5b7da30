import { waitUntil } from '../support/app.js';
import { createEvents, createWriter, startWorker } from '../support/scheduling.js';

test.each([
  [{ handler: 'mail' }, ['credit a', 'credit b']],
  [{ source: 'payments' }, []],
  [{ source: 'payments', tenant: 'a' }, ['credit b', 'mail b']],
])('pause(%j) applies to its scope in every process, across a restart', async (scope, expectedEffects) => {
  const providers = [createWriter('credit'), createWriter('mail')];
  const first = await startWorker(providers);
  const receiver = await startWorker([], { database: first.database, worker: false });
  await receiver.service.pause(scope);
  await first.sendAll([{ id: 'a', tenant: 'a', key: 'k' }]);
  await first.close();
  const second = await startWorker(providers, { database: first.database });
  await second.sendAll([{ id: 'b', tenant: 'b' }]);
  await waitUntil(async () => expect((await second.readEffects()).sort()).toEqual(expectedEffects));
  await second.waitForEvent('a', { status: 'pending', waitingFor: 'pause' });
  expect((await receiver.service.listHandlers()).pauses).toEqual([scope]);
  await receiver.service.resume(scope);
  await second.waitForCount('succeeded', 2);
  expect(await second.readEffects()).toHaveLength(4);
});

test('an invalid scope is an error that states the fix', async () => {
  const { service } = await startWorker([createWriter('credit')]);
  await expect(service.pause({ handler: 'credits' })).rejects.toThrow('The handlers are: credit.');
  await expect(service.resume({ source: 'stripe' })).rejects.toThrow('The sources are: payments.');
  await expect(service.pause({ source: 'payments', tenant: undefined })).rejects.toThrow('scope must be');
  expect((await service.listHandlers()).pauses).toEqual([]);
});

test("listHandlers returns each handler's backlog, limits and processes", async () => {
  const app = await startWorker([createWriter('credit'), createWriter('mail', { concurrency: 2 })]);
  await app.service.pause({ handler: 'mail' });
  await app.sendAll(createEvents(3));
  const processes = [expect.stringContaining(`:${process.pid}`)];
  await waitUntil(async () =>
    expect(await app.service.listHandlers()).toMatchObject({
      groups: [{ name: 'default', processes }],
      handlers: [
        { name: 'credit', waitingCount: 0, runningCount: 0, lagMs: 0, isPaused: false, processes },
        { name: 'mail', waitingCount: 3, isPaused: true, limits: { concurrency: { limit: 2 } } },
      ],
    }),
  );
  expect((await app.service.listHandlers()).handlers[1].lagMs).toBeGreaterThan(0);
});

describe('backfill', () => {
  async function storeHistory() {
    const oldApp = await startWorker([createWriter('credit', {}, 'update')]);
    await oldApp.sendAll([
      { id: 'handled' },
      { id: 'erased' },
      ...['unhandled', 'discarded'].map((id) => ({ id, type: 'other' })),
    ]);
    await oldApp.service.ingest('payments', { id: 'ingested', type: 'update', payload: {} }, { handled: true });
    await oldApp.waitUntilProcessed();
    await oldApp.service.erase({ eventId: 'erased' });
    await oldApp.service.discard({ eventId: 'discarded' });
    await oldApp.query('DELETE FROM effects');
    await oldApp.close();
    return oldApp.database;
  }

  test('runs a new handler once on the events that it has never run on', async () => {
    const app = await startWorker([createWriter('credit'), createWriter('index')], { database: await storeHistory() });
    await app.sendAll([{ id: 'new' }]);
    await app.waitUntilProcessed();
    expect((await app.service.backfill('index', {}, { dryRun: true })).count).toBe(2);
    const results = await Promise.all([app.service.backfill('index'), app.service.backfill('index')]);
    expect(results[0].count + results[1].count).toBe(2);
    await app.waitUntilProcessed();
    expect((await app.service.backfill('index', { source: 'payments' })).count).toBe(0);
    expect((await app.readEffects()).sort()).toEqual(['credit new', 'index handled', 'index new', 'index unhandled']);
  });

  test.each([
    ['skips an event that ran under a former name', { formerNames: ['credit'] }, 0],
    ['needs force for an event that records an unknown handler', {}, 1],
  ])('%s', async (_description, options, forcedCount) => {
    const app = await startWorker([createWriter('renamed', options, 'update')], { database: await storeHistory() });
    expect((await app.service.backfill('renamed')).count).toBe(0);
    expect((await app.service.backfill('renamed', {}, { force: true })).count).toBe(forcedCount);
    await app.waitUntilProcessed();
    expect(await app.readEffects()).toHaveLength(forcedCount);
  });
});
