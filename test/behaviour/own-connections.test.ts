import pg from 'pg';
import { DataSource } from 'typeorm';
import { connect } from '../../src/webhooks/database/connect.js';
import { toDate } from '../../src/webhooks/common/time.js';
import { Sql, sql } from '../../src/webhooks/database/sql.js';
import { backend, createTestDatabase, describeOnDatabaseServers, registerCleanup, waitUntil } from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';

async function openConnections(options = {}) {
  const dataSource = await new DataSource({
    ...getConnectionOptions(await createTestDatabase()),
    ...options,
  }).initialize();
  const connections = await connect(dataSource, 2);
  registerCleanup(() => connections.close().then(() => dataSource.destroy()));
  const columns = (type) => [
    'amount INTEGER',
    `label ${type.label(9)}`,
    `content ${type.bytes}`,
    `stored_at ${type.time}`,
  ];
  for (const text of connections.dialect.createTable({ name: 'samples', columns }))
    await connections.query(new Sql(text), 30_000);
  return { dataSource, connections };
}

test("the app's driver settings do not change the types that the module reads", async () => {
  const { dataSource, connections } = await openConnections({
    prepareDatabase: (handle) => handle.defaultSafeIntegers(true),
    dateStrings: true,
    extra: backend === 'postgres' ? { options: '-c timezone=Asia/Kolkata' } : { typeCast: (field) => field.string() },
  });
  for (const typeId of Object.values(pg.types.builtins)) {
    const original = pg.types.getTypeParser(typeId);
    pg.types.setTypeParser(typeId, () => 'replaced');
    registerCleanup(() => pg.types.setTypeParser(typeId, original));
  }
  const [content, time] = [Buffer.from([0, 92, 255]), new Date('2026-01-31T23:59:59.120Z')];
  await connections.query(sql`INSERT INTO samples VALUES (7, 'seven', ${content}, ${time})`, 30_000);
  const [row] = (await connections.query(sql`SELECT * FROM samples`, 30_000)).rows;
  expect([row.amount, row.label, [...row.content], toDate(row.stored_at).getTime()]).toEqual([
    7,
    'seven',
    [...content],
    time.getTime(),
  ]);
  expect(await dataSource.query('SELECT amount FROM samples')).not.toEqual([{ amount: 7 }]);
});

describeOnDatabaseServers(() => {
  test('a statement that times out on a locked table is cancelled on the server', async () => {
    const { dataSource, connections } = await openConnections();
    const isPostgres = backend === 'postgres';
    const lockHolder = dataSource.createQueryRunner();
    await lockHolder.query(isPostgres ? 'BEGIN; LOCK TABLE samples' : 'LOCK TABLES samples WRITE');
    registerCleanup(() => lockHolder.query(isPostgres ? 'ROLLBACK' : 'UNLOCK TABLES').then(() => lockHolder.release()));
    await expect(connections.query(sql`DELETE FROM samples`, 500)).rejects.toMatchObject({ name: 'DeadlineError' });
    const findBlocked = isPostgres
      ? "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' AND query LIKE 'DELETE%'"
      : "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'DELETE%'";
    await waitUntil(async () => expect(await dataSource.query(findBlocked)).toEqual([]));
  });
});
