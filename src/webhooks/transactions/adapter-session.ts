import { SECOND } from '../common/time.js';
import type { Connections } from '../database/database.js';
import type { Fence, Result, Send, Sql } from '../database/sql.js';
import { TransactionRestartError, type TransactionScope, type TransactionSession } from './transaction-scope.js';

export interface ServerFeatures {
  /** PostgreSQL behind a transaction pooler. */
  isPooled: boolean;
  /** MariaDB, which runs `BEGIN NOT ATOMIC ... END` as one statement. */
  hasCompoundStatements: boolean;
}

export interface SessionSettings extends ServerFeatures {
  connections: Connections;
  leaseMs: number;
  handlesDisconnects: boolean;
}

/** The server rolled the transaction back, as after a deadlock, and the callback caught the error. */
export class SwallowedRollbackError extends TransactionRestartError {
  override name = 'SwallowedRollbackError';

  constructor() {
    super('The transaction of ctx.transaction() was rolled back, and its callback caught the error. Let it propagate.');
  }
}

/**
 * A session that the module reaches only through an ORM, which returns row counts and hides the callback's statements.
 * The session takes a lock with a random name, by which the module's own connections find it.
 */
export abstract class AdapterSession implements TransactionSession {
  readonly isPooled: boolean;

  constructor(
    protected readonly settings: SessionSettings,
    readonly send: Send,
  ) {
    this.isPooled = settings.isPooled;
  }

  abstract findBusySession(): Sql;
  /** Rejects if the connection is read-only. */
  abstract enter(scope: TransactionScope): Promise<void>;
  /** Rejects unless the transaction that `enter` saw is still open. */
  abstract fence(scope: TransactionScope, fence: Fence): Promise<void>;
  abstract cancelStatement(): Promise<void>;
  /** Called after a failure, before the ORM rolls back. */
  abstract leaveAfterFailure(): Promise<void>;
  /** Called after a rollback. True if a statement of the callback may have committed its writes. */
  abstract hasCallbackCommitted(): Promise<boolean>;

  /** Uses one of the module's own connections. */
  protected query(statement: Sql): Promise<Result> {
    return this.settings.connections.query(statement, SECOND);
  }
}
