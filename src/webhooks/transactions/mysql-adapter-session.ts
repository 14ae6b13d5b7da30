import { randomUUID } from 'node:crypto';
import { list, sql, Sql, type Fence } from '../database/sql.js';
import { AdapterSession, SwallowedRollbackError } from './adapter-session.js';
import { getDriverError } from './driver-error.js';
import { sendFence } from './transaction-backend.js';
import { LeaseLostError, type TransactionScope } from './transaction-scope.js';

const SIGNAL_ERRNO = { leaseLost: 31_001, markerMissing: 31_002 };

const buildCompound = (statements: Sql[]): Sql => sql`BEGIN NOT ATOMIC ${list(statements, '; ')}; END`;

const buildRowCountCheck = (rowCount: number, errno: number): Sql =>
  sql`IF ROW_COUNT() <> ${rowCount} THEN SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = ${errno}; END IF`;

/**
 * After a deadlock MySQL has rolled back, and would commit each later statement by itself, so autocommit is turned off.
 * A marker row shows the outcome of the transaction: it is missing after a rollback, and visible after a commit.
 */
export class MysqlAdapterSession extends AdapterSession {
  /** A literal, since a compound statement cannot have parameters. */
  private readonly name = new Sql(`'transaction:${randomUUID()}'`);
  private readonly table = this.settings.connections.dialect.table('state');
  private readonly idleTimeout = this.settings.connections.dialect.buildIdleTimeout(this.settings.leaseMs) as {
    set: string;
    undo: string;
  };
  private state: 'entering' | 'entered' | 'left' = 'entering';

  private get deleteMarker(): Sql {
    return sql`DELETE FROM ${this.table} WHERE name = ${this.name}`;
  }

  private get restoreSession(): Sql {
    return sql`${new Sql(this.idleTimeout.undo)}, @webhook_lock = RELEASE_LOCK(${this.name}),
      SESSION autocommit = @webhook_autocommit`;
  }

  findBusySession(): Sql {
    // A session of another database user is missing from the process list, and counts as busy.
    return sql`SELECT id FROM (SELECT IS_USED_LOCK(${this.name}) AS id) AS holder
      LEFT JOIN information_schema.processlist USING (id) WHERE id IS NOT NULL AND COALESCE(command, '') <> 'Sleep'`;
  }

  async enter(scope: TransactionScope): Promise<void> {
    const statements = [
      sql`${new Sql(this.idleTimeout.set)}, @webhook_autocommit = @@SESSION.autocommit, SESSION autocommit = 0,
        @webhook_lock = GET_LOCK(${this.name}, 0)`,
      sql`INSERT INTO ${this.table} (name, content, due_at) VALUES (${this.name}, '0', UTC_TIMESTAMP())`,
    ];
    if (this.settings.hasCompoundStatements) await scope.send(buildCompound(statements));
    else for (const statement of statements) await scope.send(statement);
    this.state = 'entered';
  }

  /** Turning autocommit back on commits. It cannot follow the ORM's COMMIT, which releases the connection. */
  async fence(scope: TransactionScope, fence: Fence): Promise<void> {
    if (this.settings.hasCompoundStatements && fence.statement.values.length === 0) {
      await this.sendCompoundFence(scope, fence);
    } else {
      await sendFence(scope, fence);
      if ((await scope.send(this.deleteMarker)).affected !== 1) throw new SwallowedRollbackError();
      await scope.send(this.restoreSession);
    }
    this.state = 'left';
  }

  async cancelStatement(): Promise<void> {
    const [session] = (await this.query(this.findBusySession())).rows as { id: string }[];
    if (session) await this.query(sql`KILL QUERY ${Number(session.id)}`);
  }

  /** An interrupted callback can still send statements. At each step they are rolled back or rejected as read-only. */
  async leaveAfterFailure(): Promise<void> {
    if (this.state === 'entering') return this.closeConnection();
    try {
      await this.send(sql`SET SESSION TRANSACTION READ ONLY`);
      await this.send(sql`ROLLBACK`);
      await this.send(this.restoreSession);
      await this.send(sql`ROLLBACK AND CHAIN`);
      await this.send(sql`SET SESSION TRANSACTION READ WRITE`);
    } catch {
      await this.closeConnection();
    }
  }

  async hasCallbackCommitted(): Promise<boolean> {
    if (this.state !== 'entered') return false;
    const { rows } = await this.query(sql`SELECT 1 FROM ${this.table} WHERE name = ${this.name}`);
    if (rows.length === 0) return false;
    await this.query(this.deleteMarker).catch(() => undefined);
    return true;
  }

  private async sendCompoundFence(scope: TransactionScope, { statement, rowCount }: Fence): Promise<void> {
    const statements = [
      statement,
      buildRowCountCheck(rowCount, SIGNAL_ERRNO.leaseLost),
      this.deleteMarker,
      buildRowCountCheck(1, SIGNAL_ERRNO.markerMissing),
      this.restoreSession,
    ];
    try {
      await scope.send(buildCompound(statements));
    } catch (error) {
      const errno = getDriverError(error)?.errno;
      if (errno === SIGNAL_ERRNO.leaseLost) throw new LeaseLostError();
      throw errno === SIGNAL_ERRNO.markerMissing ? new SwallowedRollbackError() : error;
    }
  }

  /** Keeps a connection that is read-only, or whose session is not restored, out of the ORM's pool. */
  private async closeConnection(): Promise<void> {
    // It reports an error when it succeeds too.
    await this.send(sql`KILL CONNECTION_ID()`).catch(() => undefined);
    // The ORM may have declined to send that.
    const [holder] = (await this.query(sql`SELECT IS_USED_LOCK(${this.name}) AS id`)).rows as [{ id: string | null }];
    if (holder.id !== null) await this.query(sql`KILL ${Number(holder.id)}`);
  }
}
