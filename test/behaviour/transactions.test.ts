import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataSource } from 'typeorm';
import { SqliteConnection } from '../../src/webhooks/database/sqlite-connection.js';
import {
  backend,
  Effect,
  waitUntil,
  createTestDatabase,
  createLatch,
  createHandler,
  describeOnDatabaseServers,
  registerCleanup,
  startApp,
  writeEffect,
} from '../support/app.js';
import { startProxy } from '../support/proxy.js';

const retry = { attempts: 2, backoff: () => 5 };
const startWithHandler = (run, setup = {}, options = {}) =>
  startApp({ options: { retry }, providers: [createHandler('apply', '*', run, options)], ...setup });

test('G5: a handler that throws after its commit does not write again', async () => {
  const inbox = await startWithHandler(async (event, ctx) => {
    await writeEffect(event, ctx);
    if (ctx.attempt === 1) throw new Error('The mail server is unavailable.');
  });
  await inbox.send({ id: 'evt_1' });
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 2 }]);
  expect(await inbox.readEffects()).toEqual(['evt_1']);
});

test('a throw inside the transaction rolls back its writes, even if the handler does not await it', async () => {
  const inbox = await startWithHandler((event, ctx) => {
    const transaction = ctx.transaction(async (manager) => {
      await manager.insert(Effect, { name: `${event.id} ${ctx.attempt}` });
      if (ctx.attempt === 1) throw new Error('The callback failed.');
    });
    return event.id === 'awaited' ? transaction : undefined;
  });
  for (const id of ['awaited', 'unawaited']) await inbox.send({ id });
  await inbox.waitUntilProcessed();
  expect((await inbox.readEffects()).sort()).toEqual(['awaited 2', 'unawaited 2']);
});

test.each(['throws', 'returns'])(
  'a callback that %s with a nested transaction open leaves none open',
  async (outcome) => {
    const inbox = await startWithHandler((event, ctx) =>
      ctx.transaction(async (manager) => {
        await manager.transaction((nested) => nested.insert(Effect, { name: `${event.id} ${ctx.attempt}` }));
        if (ctx.attempt > 1) return;
        await manager.queryRunner.startTransaction();
        if (outcome === 'throws') throw new Error('The callback failed.');
      }),
    );
    await inbox.send({ id: 'evt_1' });
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 2 }]);
    await inbox.close();
    expect(await (await startApp({ database: inbox.database })).readEffects()).toEqual(['evt_1 2']);
  },
);

test('misuse throws, with the fix in the message', async () => {
  const misuses = {
    twice: (event, ctx) => ctx.transaction((_manager) => {}).then(() => writeEffect(event, ctx)),
    commit: (_event, ctx) =>
      ctx.transaction((manager) =>
        manager.insert(Effect, { name: 'x' }).then(() => manager.queryRunner.commitTransaction()),
      ),
    repository: (_event, ctx) =>
      ctx.transaction((_manager) => inbox.dataSource.getRepository(Effect).insert({ name: 'x' })),
    save: (_event, ctx) => ctx.transaction((_manager) => inbox.dataSource.getRepository(Effect).save({ name: 'x' })),
    raw: (_event, ctx) =>
      ctx.transaction((_manager) => inbox.query("/* note */ INSERT INTO effects (name) VALUES ('x')")),
  };
  const inbox = await startWithHandler((event, ctx) => misuses[event.id](event, ctx));
  for (const id of Object.keys(misuses)) await inbox.send({ id });
  expect((await inbox.waitUntilProcessed()).map((row) => row.last_error)).toEqual([
    expect.stringContaining('called twice'),
    expect.stringContaining('commits by itself'),
    ...Array(3).fill(expect.stringContaining('outside the transaction')),
  ]);
  expect(await inbox.readEffects()).toEqual([]);
});

test('G5: an attempt that has timed out cannot commit', async () => {
  const outcomes = [];
  const writeAfterTimeout = async (event, ctx) => {
    if (ctx.attempt > 1) return writeEffect(event, ctx);
    const aborted = once(ctx.signal, 'abort');
    if (event.id === 'before') await aborted;
    const transaction = ctx.transaction(async (manager) => {
      await manager.insert(Effect, { name: 'timed out' });
      await aborted;
      await manager.insert(Effect, { name: 'long after' });
    });
    outcomes.push(await transaction.catch(({ name }) => name));
  };
  const inbox = await startWithHandler(
    writeAfterTimeout,
    { options: { retry: { backoff: () => 5 } } },
    { timeoutMs: 500 },
  );
  for (const id of ['before', 'during']) {
    await inbox.send({ id });
    await inbox.waitUntilProcessed();
  }
  expect(outcomes).toEqual(['TimeoutError', 'TimeoutError']);
  expect(await inbox.readEffects()).toEqual(['before', 'during']);
});

test('handlers that all read outside their transactions do not deadlock the pool', async () => {
  const inbox = await startWithHandler((event, ctx) =>
    ctx.transaction(async (manager) => {
      // A slow callback, so that the open transactions reach their limit.
      await sleep(5);
      await inbox.dataSource.getRepository(Effect).count();
      await manager.insert(Effect, { name: event.id });
    }),
  );
  await Promise.all(Array.from({ length: 60 }, () => inbox.send()));
  await inbox.waitUntilProcessed();
  expect(await inbox.readEffects()).toHaveLength(60);
});

if (backend === 'sqlite') {
  test("G1: on SQLite's shared connection, no rollback of the app erases an acknowledged event", async () => {
    const inbox = await startWithHandler(writeEffect);
    const spies = ['query', 'transact', 'sendScript'].map((method) =>
      import.meta.jest.spyOn(SqliteConnection.prototype, method),
    );
    registerCleanup(() => spies.forEach((spy) => spy.mockRestore()));
    const listStatements = () => spies.flatMap((spy) => spy.mock.calls.flat(2).map(({ text }) => text));
    let response: Promise<unknown>;
    const rolledBack = inbox.dataSource.transaction(async (manager) => {
      await manager.insert(Effect, { name: 'rolled back' });
      response = inbox.send({ id: 'evt_1' });
      await waitUntil(() => expect(listStatements().join()).toContain('INTO webhook_events'));
      // An insert that did not wait for this transaction would run within one event loop iteration.
      for (let iteration = 0; iteration < 10; iteration++) await new Promise(setImmediate);
      expect(await manager.query('SELECT id FROM webhook_events')).toEqual([]);
      throw new Error('Roll back.');
    });
    await expect(rolledBack).rejects.toThrow('Roll back.');
    expect(await response).toMatchObject({ status: 200 });
    await inbox.waitUntilProcessed();
    expect(await inbox.readEffects()).toEqual(['evt_1']);
  });
}

describeOnDatabaseServers(() => {
  test.each(['plain', 'nested'])('a %s deadlock is retried within the attempt, even if swallowed', async (kind) => {
    const latches = { 1: createLatch(), 2: createLatch() };
    let callCount = 0;
    const lockBothRows = ({ id, payload: { first, second } }, ctx) =>
      ctx.transaction(async (manager) => {
        callCount++;
        await manager.update(Effect, first, { name: `locked by ${id}` });
        latches[first].open();
        await latches[second].opened;
        const lock = (inner) => inner.update(Effect, second, { name: `locked by ${id}` });
        await (kind === 'nested' ? manager.transaction(lock) : lock(manager)).catch(() => {});
        await manager.insert(Effect, { name: id });
      });
    const inbox = await startWithHandler(lockBothRows, { options: { retry: { attempts: 1 } } });
    await inbox.query("INSERT INTO effects (name) VALUES ('one'), ('two')");
    await Promise.all([inbox.send({ id: 'a', first: 1, second: 2 }), inbox.send({ id: 'b', first: 2, second: 1 })]);
    expect(await inbox.waitUntilProcessed()).toMatchObject(Array(2).fill({ status: 'succeeded', runs: 1 }));
    expect((await inbox.readEffects()).slice(2).sort()).toEqual(['a', 'b']);
    expect(callCount).toBeGreaterThan(2);
  });

  test('G5: a commit whose response is lost is not repeated', async () => {
    const proxy = await startProxy(await createTestDatabase());
    const inbox = await startWithHandler(writeEffect, { database: proxy.url });
    proxy.dropResponseTo(/SET committed = 1/);
    await inbox.send({ id: 'evt_1' });
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 2 }]);
    expect(await inbox.readEffects()).toEqual(['evt_1']);
  });

  test("requests are stored and acknowledged while handlers hold all of the app's connections", async () => {
    const { open, opened } = createLatch();
    let openTransactionCount = 0;
    const holdConnection = () =>
      inbox.dataSource.transaction(() => {
        openTransactionCount++;
        return opened;
      });
    const inbox = await startWithHandler(holdConnection, { typeorm: { poolSize: 3 } });
    await Promise.all(Array.from({ length: 5 }, () => inbox.send()));
    await waitUntil(() => expect(openTransactionCount).toBe(3));
    expect(await inbox.send()).toMatchObject({ status: 200 });
    open();
    expect(await inbox.waitUntilProcessed()).toMatchObject(Array(6).fill({ status: 'succeeded' }));
  });
});

test('a callback without a parameter fails its attempt without running, also behind (...args)', async () => {
  let callCount = 0;
  const callbacks = { none: () => callCount++, rest: (...args) => (callCount += args.length) };
  const inbox = await startWithHandler((event, ctx) => ctx.transaction(callbacks[event.id]));
  for (const id of Object.keys(callbacks)) await inbox.send({ id });
  const failure = { status: 'dead', runs: 2, last_error: expect.stringContaining('declares no parameter') };
  expect(await inbox.waitUntilProcessed()).toMatchObject([failure, failure]);
  expect(callCount).toBe(0);
});

/** Runs 10 events that all wait for one connection, so that each transaction directly follows another. */
async function runQueuedTransactions(work, typeorm = {}, configure?) {
  const { open, opened } = createLatch();
  let startedCount = 0;
  const handle = (event, ctx) => {
    if (++startedCount === 10) open();
    return ctx.transaction((manager) => opened.then(() => work(manager, event)));
  };
  const inbox = await startWithHandler(handle, { typeorm: { poolSize: 2, ...typeorm }, configure });
  await Promise.all(Array.from({ length: 10 }, () => inbox.send()));
  expect(await inbox.waitUntilProcessed()).toMatchObject(Array(10).fill({ status: 'succeeded', runs: 1 }));
  return inbox;
}

describeOnDatabaseServers(() => {
  test("the app's transaction subscribers run for each commit, outside the next event's transaction", async () => {
    const subscriber = {
      async afterTransactionCommit({ queryRunner }) {
        await queryRunner.query("INSERT INTO effects (name) VALUES ('after commit')");
      },
    };
    const addSubscriber = (app) => app.get(DataSource).subscribers.push(subscriber);
    const inbox = await runQueuedTransactions((manager) => manager.query('SELECT 1'), {}, addSubscriber);
    await waitUntil(async () => expect(await inbox.readEffects()).toHaveLength(10));
  });

  test.each(backend === 'postgres' ? [false] : [false, true])(
    'a transaction of one statement takes two round trips where the server allows it (multipleStatements: %s)',
    async (multipleStatements) => {
      const sentTexts = [];
      const spyOnConnection = async (manager) => {
        const connection = await manager.queryRunner.connect();
        const { query } = Object.getPrototypeOf(connection);
        connection.query = (...args) => (sentTexts.push(args[0].text ?? args[0]), query.apply(connection, args));
        await manager.query('SELECT 42');
      };
      await runQueuedTransactions(spyOnConnection, { multipleStatements });
      const statementIndexes = sentTexts.flatMap((text, index) => (text === 'SELECT 42' ? [index] : []));
      expect(statementIndexes[9] - statementIndexes[8]).toBe(backend === 'mysql' && !multipleStatements ? 3 : 2);
    },
  );
});

if (backend === 'postgres') {
  test("nothing that one event's transaction sets reaches the next, and none is left open", async () => {
    const observedSettings = new Set();
    const inbox = await runQueuedTransactions(async (manager) => {
      const readSetting = async (name) => (await manager.query(`SHOW ${name}`))[0][name];
      const names = ['transaction_isolation', 'lock_timeout', 'idle_in_transaction_session_timeout'];
      const values = [];
      for (const name of names) values.push(await readSetting(name));
      observedSettings.add(values.join());
      await manager.query('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = 1234');
    });
    expect([...observedSettings]).toEqual(['read committed,0,30s']);
    const findOpen = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state LIKE 'idle in%'";
    await waitUntil(async () => expect(await inbox.query(findOpen)).toEqual([]), 10_000);
  });
}
