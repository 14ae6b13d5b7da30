import { Test } from '@nestjs/testing';
import { sql } from 'drizzle-orm';
import * as adapters from '../../src/webhooks/adapters/index.js';
import { WebhooksModule } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { webhookTester } from '../../src/webhooks/testing/index.js';
import {
  backend,
  createHandler,
  createTestDatabase,
  logger,
  logs,
  registerCleanup,
  SECRET,
  startApp,
} from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';
import { createCounterDatabase, INCREMENT, openOrm, readCounter, startWithAdapter } from './support.js';

const driverName = backend === 'postgres' ? 'pg' : 'mysql2';

/** Runs one event whose handler is `ctx.transaction(work)`. */
async function runCallback(name, createWork, createAdapter?) {
  const database = await createCounterDatabase();
  const orm = await openOrm(name, database);
  const transaction = createAdapter ? createAdapter(orm) : orm.transaction;
  const inbox = await startWithAdapter(database, transaction, (_event, ctx) => ctx.transaction(createWork(orm)));
  await inbox.send();
  const [{ status, last_error: error }] = await inbox.waitUntilProcessed();
  return { status, error, amount: await readCounter(database) };
}

describe('start-up', () => {
  test.each(['prisma', driverName])('fails if %s reaches another database, with or without an inbox', async (name) => {
    const [database, other] = [await createTestDatabase(), await createTestDatabase()];
    const { transaction } = await openOrm(name, other);
    const start = () => startApp({ database, options: { transaction } });
    await expect(start()).rejects.toThrow(/must reach the inbox's tables[^]*webhook_state/);
    await (await startApp({ database: other })).close();
    await expect(start()).rejects.toThrow('it does not see a row that the module has just written');
  });

  // On MySQL the stray statements form a transaction of their own, so only the conformance suite notices.
  if (backend === 'postgres')
    test("fails if the adapter's execute is outside its transaction", async () => {
      const database = await createTestDatabase();
      const { client, transaction } = await openOrm('prisma', database);
      const broken = { ...transaction, execute: (_tx, statement) => transaction.execute(client, statement) };
      await expect(startApp({ database, options: { transaction: broken } })).rejects.toThrow('test transaction failed');
    });

  test('fails if Drizzle has one connection instead of a pool', async () => {
    const database = await createTestDatabase();
    const pool = (await openOrm(driverName, database)).client;
    const { drizzle } = await import(backend === 'postgres' ? 'drizzle-orm/node-postgres' : 'drizzle-orm/mysql2');
    const client = await (backend === 'postgres' ? pool.connect() : pool.getConnection());
    registerCleanup(() => client.release());
    const transaction = adapters.fromDrizzle(drizzle({ client }), sql);
    await expect(startApp({ database, options: { transaction } })).rejects.toThrow('needs a database on a pool');
  });
});

test('a callback that writes through the injected Prisma client fails before it runs, and the fix is logged', async () => {
  const outcome = await runCallback('prisma', (orm) => () => orm.increment(orm.client, 'wallet'));
  expect(outcome).toEqual({ status: 'dead', error: expect.stringContaining('declares no parameter'), amount: 0 });
  expect(logs).toContainEqual(expect.stringMatching(/^apply: .*ctx\.transaction\(\(tx\) =>/));
});

test("MikroORM's changes are flushed before the fence", async () => {
  const statements = [];
  const changeEntity = (orm) => async (em) => (await em.findOneOrFail(orm.Counter, 'wallet')).amount++;
  const outcome = await runCallback('mikro-orm', changeEntity, ({ client, transaction }) => {
    client.config.getLogger().logQuery = ({ query }) => statements.push(query);
    return transaction;
  });
  expect(outcome).toMatchObject({ status: 'succeeded', amount: 1 });
  // The fence is an UPDATE or a DELETE of the job, alone or in a compound statement.
  const tables = statements.flatMap(
    (text) => /(?:update|delete from) \W?(webhook_(?:conformance|jobs))/i.exec(text)?.[1] ?? [],
  );
  expect(tables).toEqual(['webhook_conformance', 'webhook_jobs']);
});

test.each(['knex', 'sequelize', 'mikro-orm'])("%s's commit() fails the attempt and commits nothing", async (name) => {
  const outcome = await runCallback(name, (orm) => (tx) => orm.query(tx, INCREMENT).then(() => tx.commit()));
  expect(outcome).toEqual({ status: 'dead', error: expect.stringContaining('commits by itself'), amount: 0 });
});

test.each([
  ['prisma', (tx, work) => tx.$transaction(work)],
  ['drizzle', (tx, work) => tx.transaction(work)],
  ['knex', (tx, work) => tx.transaction(work)],
  ['mikro-orm', (em, work) => em.transactional(work)],
])("%s's nested transactions are savepoints", async (name, nest) => {
  const outcome = await runCallback(name, (orm) => async (tx) => {
    await nest(tx, (nested) => orm.query(nested, INCREMENT));
    const fail = (nested) => orm.query(nested, INCREMENT).then(() => Promise.reject(new Error('Undo.')));
    await expect(nest(tx, fail)).rejects.toThrow('Undo.');
  });
  expect(outcome).toEqual({ status: 'succeeded', error: null, amount: 1 });
});

if (backend === 'postgres') {
  test.each([
    ['prisma', ({ client }, options) => adapters.fromPrisma(client, options), 'Serializable'],
    ['drizzle', ({ client }, options) => adapters.fromDrizzle(client, sql, options), 'serializable'],
    ['kysely', ({ client }, options) => adapters.fromKysely(client, options), 'serializable'],
    ['knex', ({ client }, options) => adapters.fromKnex(client, options), 'serializable'],
    ['sequelize', ({ client }, options) => adapters.fromSequelize(client, options), 'SERIALIZABLE'],
    ['mikro-orm', ({ client }, options) => adapters.fromMikroOrm({ em: client }, options), 'serializable'],
  ])('transactionOptions reach %s', async (name, createAdapter, isolationLevel) => {
    const statement = `${INCREMENT} AND current_setting('transaction_isolation') = 'serializable'`;
    const outcome = await runCallback(
      name,
      (orm) => (tx) => orm.query(tx, statement),
      (orm) => createAdapter(orm, { transactionOptions: { isolationLevel } }),
    );
    expect(outcome).toMatchObject({ status: 'succeeded', amount: 1 });
  });
} else {
  test('Sequelize leaves no prepared statement on the server for each event', async () => {
    const database = await createCounterDatabase();
    const orm = await openOrm('sequelize', database, 1);
    const payments = hmac({ secret: SECRET, orderingKey: () => 'key', occurredAt: () => new Date() });
    const handle = (_event, ctx) => ctx.transaction((tx) => orm.query(tx, INCREMENT));
    const inbox = await startApp({
      database,
      options: { transaction: orm.transaction, sources: { payments } },
      providers: [createHandler('apply', '*', handle, { skipStale: 'state' })],
    });
    const countAfterEvent = async () => {
      await inbox.send();
      await inbox.waitUntilProcessed();
      const [row] = await orm.query(orm.client, "SHOW SESSION STATUS LIKE 'Com_stmt_prepare'");
      return Number(row.Value);
    };
    const counts = [await countAfterEvent(), await countAfterEvent(), await countAfterEvent()];
    expect([counts[2] - counts[1], await readCounter(database)]).toEqual([0, 3]);
  });

  test("mysql2's prepared statements are rejected after the transaction", async () => {
    let statement;
    const outcome = await runCallback('mysql2', () => async (connection) => {
      statement = await connection.prepare(INCREMENT);
      await statement.execute([]);
    });
    expect(outcome).toMatchObject({ status: 'succeeded', amount: 1 });
    await expect(statement.execute([])).rejects.toThrow('after its transaction ended');
  });
}

test('the testing kit drains and resets an app with an adapter', async () => {
  const database = await createCounterDatabase();
  const prisma = await openOrm('prisma', database);
  const handle = async (_event, ctx) => {
    await ctx.transaction((tx) => prisma.increment(tx, 'wallet'));
    if (ctx.attempt === 1) throw new Error('After the commit.');
  };
  const sources = { payments: hmac({ secret: SECRET }) };
  const module = await Test.createTestingModule({
    imports: [
      WebhooksModule.forRoot({ sources, dataSource: getConnectionOptions(database), transaction: prisma.transaction }),
    ],
    providers: [createHandler('apply', '*', handle)],
  }).compile();
  const app = module.createNestApplication({ logger });
  registerCleanup(() => app.close());
  const webhooks = webhookTester(app, { timeoutMs: 60_000 });
  await (await webhooks.send('payments', { id: 'evt_1', type: 'paid' })).again();
  expect(await webhooks.drain()).toMatchObject([{ status: 'succeeded' }]);
  expect(await readCounter(database)).toBe(1);
  await webhooks.reset();
  await webhooks.send('payments', { id: 'evt_1', type: 'paid' });
  await webhooks.drain();
  expect(await readCounter(database)).toBe(2);
});
