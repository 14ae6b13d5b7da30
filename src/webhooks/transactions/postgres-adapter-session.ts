import { randomInt } from 'node:crypto';
import { sql, type Fence, type Sql } from '../database/sql.js';
import { AdapterSession, SwallowedRollbackError } from './adapter-session.js';
import { getDriverError } from './driver-error.js';
import { sendFence } from './transaction-backend.js';
import type { TransactionScope } from './transaction-scope.js';

const POSTGRES_CODE = { divisionByZero: '22012', abortedTransaction: '25P02' };

/** Divides by zero unless the transaction that made this setting is still open. */
const ASSERT_OPEN = sql`1 / (current_setting('webhook_inbox.transaction', true) IS NOT DISTINCT FROM 'open')::integer`;

export class PostgresAdapterSession extends AdapterSession {
  private readonly lockKeys = [randomInt(2 ** 31), randomInt(2 ** 31)] as const;
  private hasEntered = false;
  private wasEndedByCallback = false;

  private get fromBusySession(): Sql {
    const [classId, objectId] = this.lockKeys;
    return sql`FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND classid = ${classId}
      AND objid = ${objectId} AND COALESCE(state, '') NOT LIKE 'idle%'`;
  }

  findBusySession(): Sql {
    return sql`SELECT 1 ${this.fromBusySession}`;
  }

  /** All of it ends with the transaction, so it is safe behind a transaction pooler. */
  async enter(scope: TransactionScope): Promise<void> {
    const { leaseMs, handlesDisconnects } = this.settings;
    const isReadOnly = sql`current_setting('transaction_read_only') = 'on'`;
    // Closing the connection is the only way to remove it from the ORM's pool.
    const rejectReadOnly = handlesDisconnects
      ? sql`CASE WHEN ${isReadOnly} THEN pg_terminate_backend(pg_backend_pid()) END`
      : sql`(CASE WHEN ${isReadOnly} THEN 'the connection is read-only' END)::integer`;
    await scope.send(sql`SELECT set_config('idle_in_transaction_session_timeout', '${Math.ceil(leaseMs)}', true),
      set_config('webhook_inbox.transaction', 'open', true),
      pg_try_advisory_xact_lock_shared(${this.lockKeys[0]}, ${this.lockKeys[1]}), ${rejectReadOnly}`);
    this.hasEntered = true;
  }

  async fence(scope: TransactionScope, { statement, rowCount }: Fence): Promise<void> {
    try {
      await sendFence(scope, { statement: sql`${statement} RETURNING ${ASSERT_OPEN}`, rowCount });
    } catch (error) {
      throw getDriverError(error)?.code === POSTGRES_CODE.abortedTransaction ? new SwallowedRollbackError() : error;
    }
  }

  async leaveAfterFailure(): Promise<void> {
    if (!this.hasEntered) return;
    await this.send(sql`SELECT ${ASSERT_OPEN}`).catch((error: unknown) => {
      this.wasEndedByCallback = getDriverError(error)?.code === POSTGRES_CODE.divisionByZero;
    });
  }

  /** A COMMIT and a ROLLBACK leave the same trace, so both count. */
  hasCallbackCommitted(): Promise<boolean> {
    return Promise.resolve(this.wasEndedByCallback);
  }

  async cancelStatement(): Promise<void> {
    await this.query(sql`SELECT pg_cancel_backend(pid) ${this.fromBusySession}`);
  }
}
