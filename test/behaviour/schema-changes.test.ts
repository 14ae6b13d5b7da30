import { DataSource } from 'typeorm';
import { MIGRATIONS } from '../../migrations/index.js';
import { connect } from '../../src/webhooks/database/connect.js';
import { buildMigrationScript, migrate } from '../../src/webhooks/database/migration-runner.js';
import { Sql } from '../../src/webhooks/database/sql.js';
import {
  backend,
  createTestDatabase,
  describeOnDatabaseServers,
  registerCleanup,
  startApp,
  waitUntil,
} from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';

const nextMigration = {
  version: 1000,
  statements: (_createTable, { addColumn, addIndex }) => [
    addColumn('webhook_events', 'note', (type) => `${type.label(22)} NOT NULL DEFAULT 'none'`),
    addIndex('webhook_events', 'note', { on: 'note, id', sparse: 'note' }),
  ],
};
const migrations = [...MIGRATIONS, nextMigration];

async function openConnections(database) {
  const dataSource = await new DataSource(getConnectionOptions(database)).initialize();
  const connections = await connect(dataSource, 2);
  registerCleanup(() => connections.close().then(() => dataSource.destroy()));
  return connections;
}

test('a migration adds a column and an index, and can run again after an interruption', async () => {
  const inbox = await startApp();
  await inbox.send();
  const connections = await openConnections(inbox.database);
  expect(await migrate(connections, migrations)).toEqual([1000]);
  await inbox.query('DELETE FROM webhook_migrations WHERE version = 1000');
  expect(await migrate(connections, migrations)).toEqual([1000]);
  expect(await inbox.send()).toMatchObject({ status: 200 });
  expect(await inbox.query('SELECT note FROM webhook_events')).toEqual(Array(2).fill({ note: 'none' }));
  await inbox.query(
    `DROP INDEX webhook_events_note ${['mysql', 'mariadb'].includes(backend) ? 'ON webhook_events' : ''}`,
  );
});

test.each([true, false])('with migrate: %s, a newer schema fails startup', async (shouldMigrate) => {
  const database = await createTestDatabase();
  await migrate(await openConnections(database), migrations);
  await expect(startApp({ database, options: { migrate: shouldMigrate } })).rejects.toThrow(/schema version 1000/);
});

describeOnDatabaseServers(() => {
  test('the printed form of a column and an index can be applied twice', async () => {
    const connections = await openConnections(await createTestDatabase());
    const script = new Sql(buildMigrationScript(connections.dialect, migrations).join(';\n'));
    for (let pass = 0; pass < 2; pass++) await connections.query(script, 30_000);
    expect(await migrate(connections, migrations)).toEqual([]);
  });

  test('one of several instances applies a migration, and inserts succeed while it waits for a table lock', async () => {
    const inbox = await startApp();
    const reader = inbox.dataSource.createQueryRunner();
    await reader.startTransaction();
    await reader.query('SELECT id FROM webhook_events');
    const instances = await Promise.all([1, 2, 3].map(() => openConnections(inbox.database)));
    const results = Promise.all(instances.map((connections) => migrate(connections, migrations)));
    const findWaitingAlter =
      backend === 'postgres'
        ? "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'DO %' AND wait_event_type = 'Lock'"
        : "SELECT 1 FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'ALTER%'";
    await waitUntil(async () => expect(await inbox.query(findWaitingAlter)).toHaveLength(1));
    expect(await inbox.send()).toMatchObject({ status: 200 });
    await reader.commitTransaction();
    await reader.release();
    expect((await results).flat()).toEqual([1000]);
  });
});
