// Tests the configurations in docs/orms.md that keep the ORMs' migration tools from dropping the module's tables.
import { execFile } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { WEBHOOK_TABLES } from '../../src/webhooks/adapters/index.js';
import { backend, createTestDatabase, registerCleanup, startApp } from '../support/app.js';
import { queryOnce } from '../support/databases.js';

const isPostgres = backend === 'postgres';
const docs = readFileSync(new URL('../../docs/orms.md', import.meta.url), 'utf8');
const directory = new URL('.', import.meta.url).pathname;

const runNode = async (args, options) => (await promisify(execFile)(process.execPath, args, options)).stdout;

async function listTables(database): Promise<string[]> {
  const schemas = isPostgres ? "'public', 'webhooks'" : 'DATABASE()';
  const text = `SELECT table_name AS name FROM information_schema.tables WHERE table_schema IN (${schemas})`;
  return (await queryOnce(database, text)).map(({ name }) => name).sort();
}

async function createInbox(schema?: string) {
  const database = await createTestDatabase();
  if (schema) await queryOnce(database, `CREATE SCHEMA ${schema}`);
  const inbox = await startApp({ database, typeorm: { entities: [], schema }, options: { redis: undefined } });
  await inbox.send();
  await inbox.close();
  return { database, tables: await listTables(database) };
}

if (backend !== 'mariadb') {
  test('drizzle-kit push drops the tables, but not with the documented tablesFilter', async () => {
    const { database, tables } = await createInbox();
    const cwd = mkdtempSync(join(directory, 'generated/drizzle-'));
    registerCleanup(() => rmSync(cwd, { recursive: true }));
    const [table, core] = isPostgres ? ['pgTable', 'pg-core'] : ['mysqlTable', 'mysql-core'];
    const schema = `import { ${table}, text } from 'drizzle-orm/${core}';`;
    writeFileSync(join(cwd, 'schema.ts'), `${schema} export const wallets = ${table}('wallets', { name: text() });`);
    const config = docs
      .match(/\/\/ drizzle\.config\.ts\n(.*?)```/s)[1]
      .replace('./src/schema.ts', './schema.ts')
      .replace('postgresql', isPostgres ? 'postgresql' : 'mysql');
    const pushSchema = (text) => {
      writeFileSync(join(cwd, 'drizzle.config.ts'), text);
      const env = { ...process.env, DATABASE_URL: database };
      return runNode([join(directory, 'node_modules/drizzle-kit/bin.cjs'), 'push', '--force'], { cwd, env });
    };

    await pushSchema(config);
    expect(await listTables(database)).toEqual(['wallets', ...tables]);
    await pushSchema(config.replace(/tablesFilter.*/, ''));
    expect(await listTables(database)).toEqual(['wallets']);
  });
}

test('WEBHOOK_TABLES lists every table that the migrations create', async () => {
  expect(WEBHOOK_TABLES.toSorted()).toEqual((await createInbox()).tables);
});

if (isPostgres) {
  // Prisma's CLI downloads this engine as a binary. Its WebAssembly build is on npm, and connects to PostgreSQL.
  const runSchemaEngine = async (database, externalTables = []) =>
    runNode(
      [join(directory, 'run-prisma-schema-engine.js'), database, await createTestDatabase(), ...externalTables],
      {},
    );

  test("Prisma's schema engine drops tables that are not in its schema", async () => {
    const { database } = await createInbox();
    expect(await runSchemaEngine(database)).toBe('reset\n');
    expect(await listTables(database)).toEqual(['webhook_conformance']);
  });

  test.each([
    ['listed as external', undefined, WEBHOOK_TABLES.map((name) => `public.${name}`)],
    ['in a schema of their own', 'webhooks', []],
  ])("Prisma's schema engine ignores tables that are %s", async (_name, schema, externalTables) => {
    const { database, tables } = await createInbox(schema);
    expect(await runSchemaEngine(database, externalTables)).toBe('createMigration\n');
    expect(await listTables(database)).toEqual([...tables, 'webhook_conformance'].sort());
  });
}
