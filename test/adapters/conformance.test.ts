import * as adapters from '../../src/webhooks/adapters/index.js';
import { createConformanceSuite } from '../../src/webhooks/testing/index.js';
import { backend, createTestDatabase } from '../support/app.js';
import { getConnectionOptions, queryOnce } from '../support/databases.js';
import { connectOrm, listOrms } from './clients.js';

const POOL_SIZE = 5;

// One database for all the ORMs, since creating the tables takes longer than most checks.
let database: string;
beforeAll(async () => {
  database = await createTestDatabase();
  if (backend === 'postgres') {
    await queryOnce(database, `ALTER DATABASE ${new URL(database).pathname.slice(1)} SET deadlock_timeout = 50`);
  }
});

const SELECT_CHANGED_SETTINGS =
  backend === 'postgres'
    ? "SELECT 1 FROM pg_sleep(0.05) WHERE current_setting('idle_in_transaction_session_timeout') <> '0'"
    : `SELECT 1 FROM (SELECT SLEEP(0.05) AS slept) AS delay
       WHERE slept <> 0 OR @@SESSION.autocommit = 0 OR @@SESSION.wait_timeout < 1000`;

describe.each(listOrms(backend))('%s', (name) => {
  let orm;
  const suite = createConformanceSuite(async () => {
    orm = await connectOrm(name, adapters, database, POOL_SIZE);
    return { ...orm, dataSource: getConnectionOptions(database) };
  });
  afterAll(() => suite.close().then(() => orm?.close()));
  for (const check of suite.checks) test(check.name, check.run);

  // Prisma 8's raw statements return rows only with declared columns.
  if (name === 'prisma 8') return;
  test("every connection of the ORM's pool keeps its session settings", async () => {
    await suite.close();
    const inspectConnection = async () => {
      await orm.query(orm.client, "DELETE FROM webhook_conformance WHERE name = ''");
      return (await orm.query(orm.client, SELECT_CHANGED_SETTINGS)).length;
    };
    expect(await Promise.all(Array.from({ length: POOL_SIZE }, inspectConnection))).toEqual(Array(POOL_SIZE).fill(0));
  });
});

describe('TypeORM', () => {
  const suite = createConformanceSuite(() => ({
    dataSource: getConnectionOptions(database),
    transaction: undefined,
    query: (manager, text) => manager.query(text),
  }));
  afterAll(suite.close);
  for (const check of suite.checks) test(check.name, check.run);
});

test('the suite fails an adapter whose statements run outside its transaction', async () => {
  const { client, transaction, query, close } = await connectOrm('knex', adapters, database);
  const suite = createConformanceSuite(() => ({
    dataSource: getConnectionOptions(database),
    transaction,
    query: (_transaction, text) => query(client, text),
  }));
  const check = suite.checks.find(({ name }) => name.includes('is rolled back'));
  await expect(check.run()).rejects.toThrow('1 !== 0');
  await suite.close().then(close);
});
