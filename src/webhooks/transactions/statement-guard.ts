import type { Connections } from '../database/database.js';
import { sql } from '../database/sql.js';
import { SqliteConnection } from '../database/sqlite-connection.js';
import { PermanentFailure } from '../errors/handler.errors.js';
import { ManualCommitError, TransactionClosedError } from '../errors/transaction.errors.js';
import type { StatementObserver } from '../interfaces/transaction-adapter.interface.js';
import { canHideCommit, endsTransaction, splitStatements } from './statement-kinds.js';
import type { TransactionScope } from './transaction-scope.js';

export function createHiddenCommitError(): PermanentFailure {
  return new PermanentFailure(
    'A statement or stored procedure in the callback ended the transaction of ctx.transaction(). Its writes may be ' +
      'committed, so the event is not retried. Remove the COMMIT, ROLLBACK or DDL, and check the data before a retry.',
  );
}

/** Rejects or detects statements that end the transaction of `scope`, where the module can see each statement. */
export class StatementGuard implements StatementObserver {
  /** The current statement is preceded by a savepoint, which a commit or rollback removes. */
  private hasSavepoint = false;

  /** With `isCallbackOnly`, every statement that it sees is the callback's, so one after the callback is rejected. */
  constructor(
    private readonly connections: Connections,
    readonly scope: TransactionScope,
    private readonly isCallbackOnly = false,
  ) {}

  beforeStatement(text: string): Promise<unknown> | undefined {
    const { scope } = this;
    const { name } = this.connections.dialect;
    if (this.isCallbackOnly && !scope.isCallbackRunning) throw new TransactionClosedError();
    // After a deadlock MySQL would run the callback's remaining statements in a new transaction.
    if (scope.isCallbackRunning && scope.rollbackError) throw scope.rollbackError;
    const statements = scope.isCallbackRunning ? splitStatements(name, text) : [];
    if (statements.some((statement) => endsTransaction(name, statement))) {
      throw (scope.rollbackError = new ManualCommitError());
    }
    if (statements.some((statement) => canHideCommit(name, statement))) {
      this.hasSavepoint = true;
      return scope.send(sql`SAVEPOINT webhook_guard`).then(() => scope.recordStatementStart());
    }
    scope.recordStatementStart();
    return scope.pendingPing;
  }

  afterStatement(error: unknown): Promise<unknown> | undefined {
    const { scope, connections, hasSavepoint } = this;
    const { dialect } = connections;
    scope.recordStatementEnd();
    if (!scope.isCallbackRunning) return undefined;
    this.hasSavepoint = false;
    if (error && (dialect.isConflict(error) || dialect.isReadOnly(error))) {
      scope.rollbackError = error;
    } else if (connections instanceof SqliteConnection && !connections.isInTransaction) {
      // ON CONFLICT ROLLBACK, or RAISE(ROLLBACK) in a trigger.
      scope.rollbackError = error ?? new ManualCommitError();
    } else if (error && dialect.name === 'mysql' && dialect.isLockTimeout(error)) {
      // With innodb_rollback_on_timeout, the server has rolled back the whole transaction.
      scope.rollbackError = error;
    } else if (hasSavepoint) {
      return scope.send(sql`RELEASE SAVEPOINT webhook_guard`).catch((cause: { code?: string }) => {
        scope.rollbackError = cause.code === 'ER_SP_DOES_NOT_EXIST' ? createHiddenCommitError() : cause;
      });
    }
    return scope.waitForOtherResults();
  }
}
