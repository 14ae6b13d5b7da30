import { DataSource } from 'typeorm';
import { MIGRATIONS } from '../../migrations/index.js';
import { runCommand, matchFailure } from '../cli/support.js';
import { backend, createTestDatabase, describeOnDatabaseServers, startApp } from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';

const migrate = (url, ...args) => runCommand('migrate', '--database-url', url, ...args);

async function expectAppToStore(database, typeorm = {}) {
  const app = await startApp({ database, typeorm, options: { migrate: false } });
  expect(await app.send()).toMatchObject({ status: 200 });
}

async function runScript(url, script) {
  const client = await new DataSource({ ...getConnectionOptions(url), multipleStatements: true }).initialize();
  await (backend === 'sqlite' ? client.driver.databaseConnection.exec(script) : client.query(script));
  await client.destroy();
}

test('migrate creates the tables once', async () => {
  const database = await createTestDatabase();
  const versions = MIGRATIONS.map(({ version }) => version).join(', ');
  expect(await migrate(database)).toMatchObject({ code: 0, out: `Applied migration ${versions}.\n` });
  expect(await migrate(database, '--json')).toMatchObject({ code: 0, json: [{ applied: [] }] });
  await expectAppToStore(database);
});

test('the printed SQL does the same, and can be applied twice', async () => {
  const database = await createTestDatabase();
  const { out } = await runCommand('migrate', '--print', backend);
  expect((await migrate(database, '--print')).out).toBe(out);
  await runScript(database, out);
  // SQLite has no conditional ADD COLUMN.
  await runScript(database, backend === 'sqlite' ? out.replaceAll(/^ALTER TABLE .*;$/gm, '') : out);
  await expectAppToStore(database);
});

if (backend === 'postgres') {
  test('--schema creates the tables in the schema that the data source uses', async () => {
    const database = await createTestDatabase();
    await runScript(database, 'CREATE SCHEMA billing');
    expect(await migrate(database, '--schema', 'billing')).toMatchObject({ code: 0 });
    await expectAppToStore(database, { schema: 'billing' });
  });
}

describeOnDatabaseServers(() => {
  test('a missing database exits with code 3, and the error for an invalid URL omits the password', async () => {
    const database = await createTestDatabase();
    expect(await migrate(`${database}_missing`)).toMatchObject(matchFailure(3, /Could not connect/));
    const invalidUrlResult = await migrate(database.replace(/^\w+:\/\/\w+/, 'oracle://user:hunter2'));
    expect(invalidUrlResult).toMatchObject(matchFailure(2, /mysql:\/\//));
    expect(invalidUrlResult.err).not.toMatch('hunter2');
  });
});
