import { WebhooksHealthIndicator } from '../../src/webhooks/index.js';
import {
  backend,
  createHandler,
  createLatch,
  createTestDatabase,
  describeOnDatabaseServers,
  Effect,
  logs,
  registerCleanup,
  startApp,
  waitUntil,
  writeEffect,
} from '../support/app.js';
import { queryOnce } from '../support/databases.js';
import { startProxy } from '../support/proxy.js';
import { isInstalled, startServer } from '../support/servers.js';

// With `attempts: 1`, an event becomes dead if a failure counts as an attempt.
const retry = { attempts: 1 };
const sendUntilAccepted = (inbox, id) =>
  waitUntil(async () => expect(await inbox.send({ id })).toMatchObject({ status: 200 }));
const readStatuses = async (database) =>
  (await queryOnce(database, 'SELECT status FROM webhook_events')).map((row) => row.status);
const waitUntilSucceeded = (database, eventCount) =>
  waitUntil(async () => expect(await readStatuses(database)).toEqual(Array(eventCount).fill('succeeded')));
const fillAppPool = (inbox) => Promise.allSettled(Array.from({ length: 10 }, () => inbox.query('SELECT 1')));

const FIND_BLOCKED_UPDATES =
  backend === 'postgres'
    ? "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' AND query LIKE 'UPDATE effects%'"
    : "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'UPDATE effects%'";

async function holdLock(inbox, statement) {
  const runner = inbox.dataSource.createQueryRunner();
  await runner.startTransaction();
  await runner.query(statement);
  registerCleanup(() => runner.rollbackTransaction().then(() => runner.release()));
}

test('a statement that lasts longer than the lease commits, and the keep-alive causes no warning', async () => {
  const emitWarning = import.meta.jest.spyOn(process, 'emitWarning');
  const slowStatement = { postgres: 'SELECT pg_sleep(2.5)', sqlite: 'SELECT 1' }[backend] ?? 'SELECT SLEEP(2.5)';
  let callCount = 0;
  const handle = (event, ctx) =>
    ctx.transaction(async (manager) => {
      callCount++;
      await manager.query(slowStatement);
      await manager.insert(Effect, { name: event.id });
    });
  const inbox = await startApp({
    options: { retry, worker: { leaseMs: 2000 } },
    providers: [createHandler('apply', '*', handle)],
  });
  await inbox.send();
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }]);
  expect([callCount, emitWarning.mock.calls]).toEqual([1, []]);
});

describeOnDatabaseServers(() => {
  describe.each(['its own transaction', 'the transaction option'])('ctx.transaction with %s', (mode) => {
    async function startBehindProxy(handle) {
      const database = await createTestDatabase();
      const proxy = await startProxy(database);
      const transaction = mode === 'its own transaction' ? undefined : (run) => inbox.dataSource.transaction(run);
      const inbox = await startApp({
        database: proxy.url,
        options: { retry, worker: { leaseMs: 2000 }, transaction },
        providers: [createHandler('apply', '*', handle)],
      });
      // TypeORM waits for its silent connections when it closes.
      registerCleanup(() => proxy.set('up'));
      return { database, proxy, inbox };
    }

    test('recovers from a read-only failover, which the health indicator reports', async () => {
      const { database, proxy, inbox } = await startBehindProxy(writeEffect);
      const checkHealth = async () => (await inbox.app.get(WebhooksHealthIndicator).check('inbox')).inbox;
      proxy.startFailover();
      await waitUntil(async () =>
        expect(await checkHealth()).toEqual({ status: 'down', message: 'The database is read-only.' }),
      );
      expect(await inbox.send({ id: 'during' })).toMatchObject({ status: 503 });
      await fillAppPool(inbox);
      proxy.endFailover();
      await sendUntilAccepted(inbox, 'during');
      await waitUntilSucceeded(database, 1);
      expect(await inbox.readEffects()).toEqual(['during']);
      await waitUntil(async () => expect(await checkHealth()).toMatchObject({ status: 'up' }));
    });

    test('uses no attempt when its connection and the idle ones go silent', async () => {
      const [started, silenced] = [createLatch(), createLatch()];
      const { database, proxy, inbox } = await startBehindProxy((event, ctx) =>
        ctx.transaction(async (manager) => {
          started.open();
          await silenced.opened;
          await manager.insert(Effect, { name: event.id });
        }),
      );
      await fillAppPool(inbox);
      await inbox.send({ id: 'evt_1' });
      await started.opened;
      proxy.silenceOpenConnections();
      silenced.open();
      await waitUntilSucceeded(database, 1);
      expect(await queryOnce(database, 'SELECT name FROM effects')).toEqual([{ name: 'evt_1' }]);
    });
  });

  test('the statement of a handler that times out on a locked row is cancelled on the server', async () => {
    const update = (_event, ctx) => ctx.transaction((manager) => manager.query("UPDATE effects SET name = 'changed'"));
    const inbox = await startApp({
      options: { retry },
      providers: [createHandler('apply', '*', update, { timeoutMs: 2500 })],
    });
    await inbox.query("INSERT INTO effects (name) VALUES ('locked')");
    await holdLock(inbox, 'SELECT id FROM effects FOR UPDATE');
    await Promise.all([inbox.send(), inbox.send()]);
    await waitUntil(async () => expect(await inbox.query(FIND_BLOCKED_UPDATES)).not.toEqual([]));
    expect(await inbox.waitUntilProcessed()).toMatchObject(Array(2).fill({ status: 'dead' }));
    // Shorter than the 50 s after which InnoDB times out a lock wait.
    await waitUntil(async () => expect(await inbox.query(FIND_BLOCKED_UPDATES)).toEqual([]), 20_000);
  });
});

if (backend === 'postgres' && isInstalled('pgbouncer')) {
  test('behind PgBouncer with a small server pool, handler transactions yield to ingestion', async () => {
    const database = await createTestDatabase();
    const pooler = await startServer('pgbouncer', { upstreamUrl: database });
    registerCleanup(() => pooler.stop());
    const openIds = new Set();
    const finished = createLatch();
    const handle = (event, ctx) =>
      ctx.transaction(async (manager) => {
        await manager.insert(Effect, { name: event.id });
        openIds.add(event.id);
        await finished.opened;
      });
    const inbox = await startApp({
      database: pooler.url,
      options: { retry },
      providers: [createHandler('apply', '*', handle)],
    });
    const ids = ['a', 'b', 'c', 'd', 'e', 'f'];
    await Promise.all(ids.map((id) => sendUntilAccepted(inbox, id)));
    await waitUntil(() => expect(openIds.size).toBeGreaterThanOrEqual(3));
    expect(await inbox.send({ id: 'g' })).toMatchObject({ status: 200 });
    expect(logs.join('\n')).toContain('PgBouncer');
    finished.open();
    await waitUntilSucceeded(database, 7);
    expect((await inbox.readEffects()).sort()).toEqual([...ids, 'g']);
  });
}
