import { randomUUID } from 'node:crypto';
import { getErrorMessage } from '../common/text.js';
import type { DataSource } from 'typeorm';
import type { Connections, Database } from '../database/database.js';
import { sql, type Send } from '../database/sql.js';
import type { ServerFeatures } from './adapter-session.js';
import { hasCompoundStatements } from './fence-and-commit.js';
import type { TransactionBackend } from './transaction-backend.js';
import type { TransactionMonitor } from './transaction-monitor.js';
import { LeaseLostError, TransactionScope } from './transaction-scope.js';

const CHECK_TIMEOUT_MS = 60_000;

/**
 * Fences a transaction on a row that was just written through the module's own connection. A copy of the database has
 * the same tables and the same inbox id, but not that row.
 */
export async function checkAdapter(
  backend: TransactionBackend,
  db: Database,
  monitor: TransactionMonitor,
): Promise<void> {
  const table = db.dialect.table('state');
  const name = `adapter-check:${randomUUID()}`;
  const scope = new TransactionScope({ reason: undefined, race: (work) => work }, CHECK_TIMEOUT_MS);
  await db.run(sql`INSERT INTO ${table} (name, content, due_at) VALUES (${name}, '0', ${db.dialect.now()})`);
  try {
    const statement = sql`UPDATE ${table} SET content = '1' WHERE name = ${name}`;
    await backend.runTransaction(scope, () => Promise.resolve(), { statement, rowCount: 1 });
  } catch (error) {
    const reason =
      error instanceof Error && error.constructor === LeaseLostError
        ? 'it does not see a row that the module has just written'
        : getErrorMessage(error);
    throw new Error(
      "WebhooksModule: the `transaction` adapter must reach the inbox's tables, in the database of `dataSource`. " +
        `Its test transaction failed: ${reason}`,
      { cause: error },
    );
  } finally {
    monitor.scopes.delete(scope);
    await backend.releaseConnections?.();
    await db.run(sql`DELETE FROM ${table} WHERE name = ${name}`);
  }
}

/** An ORM hides its connections, so they are assumed to be like those of the data source. */
export async function detectServerFeatures(dataSource: DataSource, { dialect }: Connections): Promise<ServerFeatures> {
  const runner = dataSource.createQueryRunner('master');
  try {
    const connection: unknown = await runner.connect();
    const send: Send = (statement) => dialect.send(connection, statement);
    if (dialect.name === 'mysql') return { isPooled: false, hasCompoundStatements: await hasCompoundStatements(send) };
    const sessionId = await dialect.server?.getSessionId(
      connection,
      (await send(sql`SELECT pg_backend_pid() AS pid`)).rows,
    );
    return { isPooled: dialect.server?.isPooled(connection, sessionId) ?? false, hasCompoundStatements: false };
  } finally {
    await runner.release();
  }
}
