import { MIGRATIONS } from '../../../migrations/index.js';
import { HOUR, MINUTE, SECOND, sleep } from '../common/time.js';
import type { Migration, SchemaChange, TableSpec } from '../store/schema.js';
import type { Connections } from './database.js';
import type { Dialect } from './dialects/dialect.js';
import { sql, Sql, type Send } from './sql.js';

/** Covers an index build on a large table. */
const MIGRATION_TIMEOUT_MS = HOUR;
const MAX_LOCK_ATTEMPTS = 300;
/** Lets the inserts that queued behind a failed lock request finish. */
const LOCK_RETRY_DELAY_MS = SECOND;

const HISTORY: TableSpec = {
  name: 'webhook_migrations',
  columns: (type) => ['version INTEGER NOT NULL PRIMARY KEY', `applied_at ${type.time} NOT NULL`],
};

/** The migration's changes, followed by the insert that records its version. */
function listChanges(dialect: Dialect, { version, statements }: Migration): SchemaChange[] {
  const record = dialect.insertNew(
    sql`${dialect.table('migrations')} (version, applied_at)`,
    sql`VALUES (${version}, ${dialect.now()})`,
  );
  return [...statements((table) => dialect.createTable(table), dialect.alter), record.text].map((change) =>
    typeof change === 'string' ? { script: change } : change,
  );
}

/** The SQL that applies and records `migrations`. It has no placeholders, so it can be printed. */
export function buildMigrationScript(dialect: Dialect, migrations = MIGRATIONS): string[] {
  const changes = migrations.flatMap((migration) => listChanges(dialect, migration));
  return [...dialect.createTable(HISTORY), ...changes.map(({ script }) => script)];
}

async function readPending(dialect: Dialect, send: Send, migrations: readonly Migration[]): Promise<Migration[]> {
  const { rows } = await send(sql`SELECT version FROM ${dialect.table('migrations')}`);
  const applied = (rows as { version: number }[]).map((row) => Number(row.version));
  const storedVersion = Math.max(...applied);
  const supportedVersion = Math.max(...migrations.map(({ version }) => version));
  if (storedVersion > supportedVersion) {
    throw new Error(
      `The webhook tables have schema version ${storedVersion}, but this release of nestjs-webhook-inbox supports ` +
        `versions up to ${supportedVersion}. Upgrade the package.`,
    );
  }
  return migrations.filter(({ version }) => !applied.includes(version));
}

/** Throws if the database has a newer schema than `migrations` describe. */
export async function findPendingMigrations(connections: Connections, migrations = MIGRATIONS): Promise<Migration[]> {
  try {
    return await readPending(connections.dialect, (statement) => connections.query(statement, MINUTE), migrations);
  } catch (error) {
    if (connections.dialect.isMissingTable(error)) return [...migrations];
    throw error;
  }
}

async function applyWithRetry(dialect: Dialect, send: Send, { script, apply }: SchemaChange): Promise<unknown> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await (apply ? apply(send) : send(new Sql(script)));
    } catch (error) {
      if (attempt === MAX_LOCK_ATTEMPTS || !(dialect.isLockTimeout(error) || dialect.isConflict(error))) throw error;
      await sleep(LOCK_RETRY_DELAY_MS);
    }
  }
}

/** Applies the pending migrations and returns their versions. */
export async function migrate(connections: Connections, migrations = MIGRATIONS): Promise<number[]> {
  if ((await findPendingMigrations(connections, migrations)).length === 0) return [];
  const { dialect } = connections;
  return connections.withMigrationLock(MIGRATION_TIMEOUT_MS, async (send) => {
    for (const text of dialect.createTable(HISTORY)) await send(new Sql(text));
    // Another process may have applied some while this one waited for the lock.
    const pending = await readPending(dialect, send, migrations);
    const changes = pending.flatMap((migration) => listChanges(dialect, migration));
    if (dialect.name !== 'postgres') {
      for (const change of changes) await applyWithRetry(dialect, send, change);
    } else if (pending.length === migrations.length) {
      // Nothing uses the tables yet, so one transaction creates them.
      for (const { script } of changes) await send(new Sql(script));
    } else {
      // The transaction that holds the migration lock would keep every table lock until its end.
      const sendWithAutocommit: Send = (statement) => connections.query(statement, MIGRATION_TIMEOUT_MS);
      for (const change of changes) await applyWithRetry(dialect, sendWithAutocommit, change);
    }
    return pending.map(({ version }) => version);
  });
}
