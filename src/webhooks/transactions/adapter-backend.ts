import { getErrorMessage } from '../common/text.js';
import { awaitWithTimeout, SECOND } from '../common/time.js';
import type { Fence, Result, Sql } from '../database/sql.js';
import type { AdapterStatement, TransactionAdapter } from '../interfaces/transaction-adapter.interface.js';
import type { AdapterSession, ServerFeatures, SessionSettings } from './adapter-session.js';
import { MysqlAdapterSession } from './mysql-adapter-session.js';
import { PostgresAdapterSession } from './postgres-adapter-session.js';
import { createHiddenCommitError } from './statement-guard.js';
import type { BackendContext, TransactionBackend, TransactionBody } from './transaction-backend.js';
import { ConnectionUnavailableError, type TransactionScope } from './transaction-scope.js';

const ROLLBACK_TIMEOUT_MS = 5 * SECOND;
const CANCEL_INTERVAL_MS = 200;

/** The ORM failed before the callback started, so another connection can be tried. */
export class TransactionStartError extends ConnectionUnavailableError {}

interface Progress {
  hasEnded: boolean;
  hasStarted: boolean;
  isFenced: boolean;
  session?: AdapterSession;
  /** Kept, since an ORM reports the error of its own rollback if that fails too. */
  failure?: { error: unknown };
}

function toAdapterStatement(dialect: AdapterStatement['dialect'], { text, values }: Sql): AdapterStatement {
  const parts = text.split('?');
  return {
    dialect,
    text: dialect === 'mysql' ? text : parts.reduce((joined, part, index) => `${joined}$${index}${part}`),
    fragments: Object.assign(parts, { raw: parts }),
    values,
  };
}

/** Runs in a transaction that the app's ORM opens and ends. */
export class AdapterBackend implements TransactionBackend {
  private readonly settings: SessionSettings;
  private readonly dialect: AdapterStatement['dialect'];

  constructor(
    private readonly adapter: TransactionAdapter,
    private readonly context: BackendContext,
    features: ServerFeatures,
  ) {
    const { connections, leaseMs } = context;
    this.settings = { connections, leaseMs, ...features, handlesDisconnects: adapter.handlesDisconnects ?? false };
    this.dialect = connections.dialect.name as AdapterStatement['dialect'];
  }

  async runTransaction(scope: TransactionScope, body: TransactionBody, fence: Fence): Promise<void> {
    const progress: Progress = { hasEnded: false, hasStarted: false, isFenced: false };
    const timer = scope.startTimeout(1 / 6, 'starting the transaction');
    const run = async (transaction: unknown): Promise<void> => {
      try {
        if (scope.stopReason) throw scope.stopReason;
        const session = this.createSession(scope, transaction, progress);
        await session.enter(scope);
        clearTimeout(timer);
        this.context.monitor.addScope(scope);
        progress.hasStarted = true;
        await body(transaction);
        await session.fence(scope, fence);
        progress.isFenced = true;
        // The ORM's COMMIT, which the monitor watches like any other statement.
        scope.recordStatementStart();
      } catch (error) {
        progress.failure = { error };
        if (!progress.hasEnded) await progress.session?.leaveAfterFailure().catch(() => undefined);
        throw error;
      } finally {
        progress.hasEnded = true;
      }
    };
    const ended = Promise.try(() => this.adapter.runTransaction(run));
    // postgres.js rejects as soon as its connection closes, and would send the callback's next statement on a new one.
    const stopCallback = (error: unknown): void => {
      if (progress.hasEnded || !progress.hasStarted) return;
      progress.hasEnded = true;
      scope.abort(error as Error);
    };
    ended.catch(stopCallback);
    try {
      await scope.race(ended);
    } catch (error) {
      throw await this.handleFailure(scope, progress, ended, error);
    } finally {
      clearTimeout(timer);
    }
    if (!progress.isFenced) {
      throw progress.failure?.error ?? new Error("The adapter's runTransaction must await its `work` argument.");
    }
  }

  private createSession(scope: TransactionScope, transaction: unknown, progress: Progress): AdapterSession {
    const { adapter, dialect } = this;
    adapter.guard?.(transaction, {
      get phase() {
        return progress.hasEnded ? 'end' : scope.isCallbackRunning ? 'callback' : 'fence';
      },
    });
    const Session = dialect === 'postgres' ? PostgresAdapterSession : MysqlAdapterSession;
    let previous: Promise<unknown> = Promise.resolve();
    // One at a time, since pg deprecates a queue of queries, and a ping can be waiting behind the callback's statement.
    const session = new Session(this.settings, (statement) => {
      const execute = async (): Promise<Result> => ({
        rows: [],
        affected: await adapter.execute(transaction, toAdapterStatement(dialect, statement)),
      });
      return (previous = previous.then(execute, execute));
    });
    return (scope.session = progress.session = session);
  }

  /** Returns the error to report, once the ORM has rolled back. */
  private async handleFailure(
    scope: TransactionScope,
    progress: Progress,
    ended: Promise<unknown>,
    reportedError: unknown,
  ): Promise<unknown> {
    const { session, hasStarted } = progress;
    if (!hasStarted) {
      const error = scope.stopReason ?? progress.failure?.error ?? reportedError;
      if (scope.stopReason || error instanceof ConnectionUnavailableError) return error;
      return new TransactionStartError(`ctx.transaction() could not start: ${getErrorMessage(error)}`);
    }
    // The rollback queues behind the statement that an interrupted callback is blocked in.
    const timer = setInterval(() => void session?.cancelStatement().catch(() => undefined), CANCEL_INTERVAL_MS);
    const timeoutMs = Math.min(ROLLBACK_TIMEOUT_MS, this.context.leaseMs / 4);
    await awaitWithTimeout(ended, timeoutMs, 'the rollback').catch(() => undefined);
    clearInterval(timer);
    if (await session?.hasCallbackCommitted().catch(() => false)) return createHiddenCommitError();
    return progress.failure ? progress.failure.error : reportedError;
  }
}
