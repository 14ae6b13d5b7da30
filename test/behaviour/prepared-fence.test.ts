import {
  backend,
  createHandler,
  createLatch,
  createTestDatabase,
  Effect,
  startApp,
  waitUntil,
} from '../support/app.js';
import { queryOnce } from '../support/databases.js';

const EVENT_IDS = Array.from({ length: 12 }, (_, index) => `event-${index + 10}`);
const SELECT_PREPARED = 'SELECT name FROM pg_prepared_statements';

/** Runs a backlog on one connection, which PostgreSQL's prepared fence needs. Each event's effect must commit once. */
async function runBacklog(afterWrite: (manager, database: string, eventId: string) => Promise<unknown>) {
  const database = await createTestDatabase();
  const latch = createLatch();
  const handle = ({ id }, ctx) =>
    ctx.transaction(async (manager) => {
      await latch.opened;
      await manager.insert(Effect, { name: id });
      await afterWrite(manager, database, id);
    });
  const inbox = await startApp({
    database,
    typeorm: { poolSize: 1 },
    options: { retry: { attempts: 1 } },
    providers: [createHandler('apply', '*', handle)],
  });
  for (const id of EVENT_IDS) await inbox.send({ id });
  latch.open();
  expect(await inbox.waitUntilProcessed()).toMatchObject(EVENT_IDS.map(() => ({ status: 'succeeded' })));
  expect((await inbox.readEffects()).sort()).toEqual(EVENT_IDS);
  return inbox;
}

const isPrepared = async (manager) => (await manager.query(SELECT_PREPARED)).length > 0;

(backend === 'postgres' ? describe : describe.skip)('a prepared fence', () => {
  test('rejects the commit after a lost lease, and does not stay in the pool', async () => {
    let lostEventId;
    const inbox = await runBacklog(async (manager, database, id) => {
      if (lostEventId || !(await isPrepared(manager))) return;
      lostEventId = id;
      await queryOnce(
        database,
        `UPDATE webhook_jobs SET lease = lease + 1, due_at = now()
          WHERE event = (SELECT id FROM webhook_events WHERE event_id = '${id}')`,
      );
    });
    expect(await inbox.readRows('event_id, runs')).toContainEqual({ event_id: lostEventId, runs: 2 });
    await waitUntil(async () => expect(await inbox.query(SELECT_PREPARED)).toEqual([]));
  });

  test('that the callback deallocates costs no attempt', async () => {
    let deallocationCount = 0;
    await runBacklog(async (manager) => {
      if (!(await isPrepared(manager))) return;
      deallocationCount++;
      await manager.query('DEALLOCATE ALL');
    });
    expect(deallocationCount).toBe(1);
  });
});
