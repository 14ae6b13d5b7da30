import * as fc from 'fast-check';
import { toDate } from '../../src/webhooks/common/time.js';
import { DatabaseService } from '../../src/webhooks/database/database.service.js';
import { sql, Sql } from '../../src/webhooks/database/sql.js';
import { createTestDatabase, describeOnDatabaseServers, startApp, waitUntil } from '../support/app.js';
import { queryOnce } from '../support/databases.js';
import { startProxy } from '../support/proxy.js';

const options = { worker: false as const, redis: undefined };
const update = sql`UPDATE effects SET name = 'changed'`;
const duplicateInsert = sql`INSERT INTO effects (id, name) SELECT id, name FROM effects`;

test('a script that fails changes nothing, and its connection stays usable', async () => {
  const app = await startApp({ options });
  await app.query("INSERT INTO effects (name) VALUES ('initial')");
  const db = app.app.get(DatabaseService).heartbeat;
  await expect(db.runScript([update, duplicateInsert])).rejects.toThrow(/duplicate|unique/i);
  expect(await db.runScript([sql`SELECT name FROM effects`])).toEqual([{ name: 'initial' }]);
});

test('a multi-row insert stores each value in its own row', async () => {
  const app = await startApp({ options });
  const db = app.app.get(DatabaseService).ingestion;
  const { dialect } = db;
  const defineColumns = (type) => [
    `id ${type.serialKey}`,
    `k ${type.label(191)}`,
    'n BIGINT',
    `t ${type.time}`,
    `s ${type.text}`,
    `b ${type.bytes}`,
  ];
  for (const text of dialect.createTable({ name: 'samples', columns: defineColumns })) await db.run(new Sql(text));
  const text = fc.string({
    unit: fc.constantFrom('NULL', 'now', '"', "'", '\\', ',', '{', '}', '?', '$1', ' x', 'é', '😀'),
  });
  const row = fc.tuple(
    fc.option(text),
    fc.option(fc.maxSafeInteger()),
    fc.option(fc.integer({ min: 0, max: 4e12 }).map((ms) => new Date(ms))),
    fc.option(text),
    fc.option(fc.uint8Array().map((bytes) => Buffer.from(bytes))),
  );
  const types = ['key', 'integer', 'time', 'text', 'bytes'] as const;
  const property = fc.asyncProperty(fc.array(row, { minLength: 1, maxLength: 5 }), async (rows) => {
    const columns = types.map((type, index) => ({ type, values: rows.map((values) => values[index]) }));
    await db.run(sql`DELETE FROM samples`);
    await db.run(dialect.insertNew(sql`samples (k, n, t, s, b)`, dialect.buildRows(columns)));
    const stored = await db.rows(sql`SELECT * FROM samples ORDER BY id`);
    const toComparable = ([k, n, t, s, b]) => [k, n && Number(n), t && toDate(t).getTime(), s, b?.toString('hex')];
    expect(stored.map(({ k, n, t, s, b }) => toComparable([k, n, t, s, b]))).toEqual(rows.map(toComparable));
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

describeOnDatabaseServers(() => {
  test('a script that fails after its client is disconnected releases its row locks', async () => {
    const database = await createTestDatabase();
    const proxy = await startProxy(database);
    const app = await startApp({ options, database: proxy.url });
    await app.query("INSERT INTO effects (name) VALUES ('initial')");
    const { connections } = app.app.get(DatabaseService);
    const pause = connections.dialect.name === 'postgres' ? sql`SELECT pg_sleep(3)` : sql`SELECT SLEEP(3)`;
    void connections.sendScript([update, pause, duplicateInsert], 600_000).catch(() => {});
    const lockRow = () => queryOnce(database, 'SELECT name FROM effects FOR UPDATE NOWAIT');
    await waitUntil(() => expect(lockRow()).rejects.toThrow());
    proxy.set('silent');
    expect(await waitUntil(lockRow, 30_000)).toEqual([{ name: 'initial' }]);
    proxy.set('up');
  });
});
