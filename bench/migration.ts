// Measures the migrations from storage format 1 on a large table, while one connection inserts as that format does.
// Run: npx tsc -p bench && node build/bench/migration.js postgres
import { setTimeout as sleep } from 'node:timers/promises';
import { Argument, Command } from 'commander';
import { DataSource, type DataSourceOptions } from 'typeorm';
import { MIGRATIONS } from '../migrations/index.js';
import { connect } from '../src/webhooks/database/connect.js';
import { migrate } from '../src/webhooks/database/migration-runner.js';
import { getConnectionOptions, createDatabase } from '../test/support/databases.js';
import { startServer } from '../test/support/servers.js';
import { seedEvents } from './seed.js';

const READER_DURATION_MS = 3000;

const command = new Command('migration')
  .addArgument(new Argument('<server>').choices(['postgres', 'mariadb', 'mysql']))
  .option('--rows <count>', 'events in the table', Number, 1_000_000)
  .parse();
const { rows: rowCount } = command.opts<{ rows: number }>();
let insertCount = 0;

/** Prints how long `action` took, and the longest of the consecutive inserts that ran meanwhile. */
async function measureInserts(dataSource: DataSource, label: string, action: () => Promise<unknown>): Promise<void> {
  const latencies: number[] = [];
  const startedAt = performance.now();
  let durationMs: number | undefined;
  const insertEvents = async (): Promise<void> => {
    while (durationMs === undefined) {
      const sentAt = performance.now();
      await dataSource.query(`INSERT INTO webhook_events (source, tenant, event_id, id_scope, type, status, received_at, due_at)
        VALUES ('payments', '', 'evt_${insertCount++}', '', 'payment.succeeded', 'pending', NOW(), NOW())`);
      latencies.push(performance.now() - sentAt);
    }
  };
  await Promise.all([insertEvents(), action().finally(() => (durationMs = performance.now() - startedAt))]);
  const maxLatencyMs = latencies.reduce((max, latency) => Math.max(max, latency));
  console.log(`| ${label} | ${durationMs?.toFixed(0)} | ${latencies.length} | ${maxLatencyMs.toFixed(0)} |`);
}

const server = await startServer(command.args[0], { durable: true });
try {
  const { url } = await createDatabase(server.url);
  const dataSource = await new DataSource(getConnectionOptions(url) as DataSourceOptions).initialize();
  const connections = await connect(dataSource, 2);
  await migrate(connections, MIGRATIONS.slice(0, 1));
  await seedEvents(dataSource, rowCount, { dead: rowCount / 1000, waiting: rowCount / 100, bodyBytes: 110 });

  console.log('| Phase | Duration (ms) | Inserts | Longest insert (ms) |\n| --- | ---: | ---: | ---: |');
  await measureInserts(dataSource, 'No migration', () => sleep(3000));
  await measureInserts(dataSource, `Migrations 2 to ${MIGRATIONS.at(-1)?.version}`, () => migrate(connections));

  // An open transaction makes ALTER TABLE wait for its lock, and inserts queue behind that request.
  const version = Math.max(...MIGRATIONS.map((migration) => migration.version)) + 1;
  const reader = dataSource.createQueryRunner();
  await reader.startTransaction();
  await reader.query('SELECT id FROM webhook_events LIMIT 1');
  await measureInserts(dataSource, `One more column, behind a transaction of ${READER_DURATION_MS} ms`, () =>
    Promise.all([
      sleep(READER_DURATION_MS).then(() => reader.commitTransaction()),
      migrate(connections, [
        ...MIGRATIONS,
        { version, statements: (_createTable, alter) => [alter.addColumn('webhook_events', 'note', () => 'INTEGER')] },
      ]),
    ]),
  );
  await connections.close();
  await dataSource.destroy();
} finally {
  await server.stop();
}
