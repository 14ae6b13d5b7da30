import { setTimeout as sleep } from 'node:timers/promises';
import { backend, createLatch, logs, registerCleanup, waitUntil } from '../support/app.js';
import { queryOnce } from '../support/databases.js';
import { startProxy } from '../support/proxy.js';
import { isInstalled, startServer } from '../support/servers.js';
import { listOrms } from './clients.js';
import { createCounterDatabase, INCREMENT, openOrm, readCounter, startWithAdapter } from './support.js';

const SHORT_LEASE = { worker: { leaseMs: 2000 } };

// What differs between ORMs is how their pools treat a dead connection, so each runs with one server of each family.
const ormNames = backend === 'mariadb' ? ['prisma'] : listOrms(backend).filter((name) => !name.includes(' with '));

describe.each(ormNames)('%s', (name) => {
  test('a lost connection commits nothing, even if the callback continues, and the pool recovers', async () => {
    const database = await createCounterDatabase();
    const proxy = await startProxy(database);
    const orm = await openOrm(name, proxy.url, 2);
    let callCount = 0;
    const handle = (_event, ctx) =>
      ctx.transaction(async (tx) => {
        await orm.query(tx, INCREMENT);
        // More lost connections than the pool size.
        if (++callCount > 3) return;
        proxy.set('up');
        // Returns once the server has detected the disconnect and released the row lock.
        await queryOnce(database, 'SELECT amount FROM webhook_conformance FOR UPDATE');
        // The app's other queries make the pool reconnect.
        await Promise.allSettled([orm.query(orm.client, 'SELECT 1'), orm.query(orm.client, 'SELECT 1')]);
        await orm.query(tx, INCREMENT).catch(() => {});
      });
    const inbox = await startWithAdapter(database, orm.transaction, handle, { retry: { backoff: () => 0 } });
    await inbox.send();
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }]);
    await waitUntil(() => expect(callCount).toBe(4));
    expect(await readCounter(database)).toBe(1);
  });

  test('read-only connections after a failover use no attempt', async () => {
    const database = await createCounterDatabase();
    const proxy = await startProxy(database);
    const orm = await openOrm(name, proxy.url, 2);
    const handle = (_event, ctx) => ctx.transaction((tx) => orm.query(tx, INCREMENT));
    const inbox = await startWithAdapter(database, orm.transaction, handle, SHORT_LEASE);
    proxy.startFailover();
    const writeWithTwoConnections = () => Promise.allSettled([0, 1].map(() => orm.query(orm.client, INCREMENT)));
    await waitUntil(async () => {
      const errors = (await writeWithTwoConnections()).map(({ reason }) => `${reason?.cause?.message} ${reason}`);
      expect(errors).toEqual(Array(2).fill(expect.stringMatching(/read.only/i)));
    });
    proxy.endFailover();
    await inbox.send();
    if (name === 'kysely' && backend === 'postgres') {
      // The module leaves Kysely's connections open, so the event waits for the pool to replace them.
      await waitUntil(() => expect(logs.join()).toContain('the connection is read-only'));
      proxy.set('up');
    }
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }]);
    expect(await readCounter(database)).toBe(1);
  });
});

describe.each(backend === 'mariadb' ? ['prisma'] : ['prisma', 'drizzle'])('%s', (name) => {
  test('the server releases the locks of a silent connection, and its event uses no attempt', async () => {
    const database = await createCounterDatabase();
    const proxy = await startProxy(database);
    const orm = await openOrm(name, proxy.url);
    let callCount = 0;
    const handle = (_event, ctx) =>
      ctx.transaction(async (tx) => {
        await orm.query(tx, INCREMENT);
        if (++callCount > 1) return;
        proxy.silenceOpenConnections();
        await orm.query(tx, INCREMENT);
      });
    const inbox = await startWithAdapter(database, orm.transaction, handle, SHORT_LEASE);
    registerCleanup(() => proxy.set('up'));
    await inbox.send();
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }]);
    expect(await readCounter(database)).toBe(1);
  });
});

if (backend !== 'mariadb') {
  test("a callback that outlasts the lease and Prisma's 5 s limit commits, idle or in a statement", async () => {
    const database = await createCounterDatabase();
    const orm = await openOrm('prisma', database);
    let callCount = 0;
    const handle = (_event, ctx) =>
      ctx.transaction(async (tx) => {
        callCount++;
        await sleep(3000);
        await orm.query(tx, backend === 'postgres' ? 'SELECT 1 FROM pg_sleep(2.2)' : 'SELECT SLEEP(2.2)');
        await orm.query(tx, INCREMENT);
      });
    const inbox = await startWithAdapter(database, orm.transaction, handle, SHORT_LEASE);
    await inbox.send();
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }]);
    expect([callCount, await readCounter(database)]).toEqual([1, 1]);
  });
}

if (backend === 'postgres' && isInstalled('pgbouncer')) {
  test.each(['prisma', 'pg'])('%s behind PgBouncer yields to ingestion, and leaves no setting', async (name) => {
    const database = await createCounterDatabase();
    const pooler = await startServer('pgbouncer', { upstreamUrl: database });
    registerCleanup(() => pooler.stop());
    const orm = await openOrm(name, pooler.url);
    const openIds = new Set();
    const handle = (event, ctx) =>
      ctx.transaction(async (tx) => {
        openIds.add(event.id);
        await finished.opened;
        await orm.query(tx, INCREMENT);
      });
    const inbox = await startWithAdapter(pooler.url, orm.transaction, handle);
    const finished = createLatch();
    const send = (id) => waitUntil(async () => expect(await inbox.send({ id })).toMatchObject({ status: 200 }));
    await Promise.all(['a', 'b', 'c', 'd', 'e', 'f'].map(send));
    await waitUntil(() => expect(openIds.size).toBeGreaterThanOrEqual(3));
    expect(await inbox.send({ id: 'g' })).toMatchObject({ status: 200 });
    expect(logs.join('\n')).toContain('PgBouncer');
    finished.open();
    expect(await inbox.waitUntilProcessed()).toMatchObject(Array(7).fill({ status: 'succeeded' }));
    expect(await readCounter(database)).toBe(7);
    expect(await queryOnce(pooler.url, 'SHOW idle_in_transaction_session_timeout')).toEqual([
      { idle_in_transaction_session_timeout: '0' },
    ]);
  });
}
