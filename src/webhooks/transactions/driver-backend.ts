import { awaitWithTimeout, SECOND } from '../common/time.js';
import type { HandlerSession } from '../database/dialects/dialect.js';
import { Command, sql, Sql, type Fence } from '../database/sql.js';
import { DriverSession } from './driver-session.js';
import { detectMysqlScript, isPreparedFenceError, PostgresScript, type CommitScript } from './fence-and-commit.js';
import {
  sendFence,
  type BackendContext,
  type TransactionBackend,
  type TransactionBody,
} from './transaction-backend.js';
import { LeaseLostError, TransactionRestartError, type TransactionScope } from './transaction-scope.js';

export type TransactionEvent = `${'Before' | 'After'}Transaction${'Start' | 'Commit' | 'Rollback'}`;

/** A connection from the app's TypeORM, pg or mysql2 pool. */
export interface PoolConnection {
  readonly driverConnection: unknown;
  /** Returns the callback's argument. */
  createTransaction(scope: TransactionScope): unknown;
  notify?(event: TransactionEvent): Promise<unknown> | undefined;
  release(isDestroyed: boolean): unknown;
}

export interface ConnectionSource {
  readonly isolationLevel?: string;
  connect(): Promise<PoolConnection>;
  /** False if the app's code can use the connection between a commit and the next callback. */
  canChain(): boolean;
}

interface CachedConnection {
  pooled: PoolConnection;
  session: DriverSession;
  script?: CommitScript;
  /** `new` has not run `enter`. `chained` has an open transaction that nothing has used. */
  state: 'new' | 'idle' | 'chained';
  transactionCount: number;
  /** By `performance.now()`. */
  connectedAt: number;
  cachedAt: number;
}

const LINGER_MS = 100;
/** Lets the app's pool apply its own limits, and renews the plan of a prepared fence while the jobs table grows. */
const MAX_CHECKOUT_MS = 3 * SECOND;
/** A connection that has run this many transactions without a pause probably runs many more. */
const MIN_TRANSACTIONS_TO_PREPARE = 2;
const RESET_TIMEOUT_MS = SECOND;
const ROLLBACK_TIMEOUT_MS = 5 * SECOND;

/** Runs transactions with the module's own BEGIN and COMMIT, on connections from the app's pool. */
export class DriverBackend implements TransactionBackend {
  /** Kept briefly, since preparing and restoring a session for each transaction would cost more round trips. */
  private readonly cache: CachedConnection[] = [];
  private readonly statements: HandlerSession;
  private canPrepare = true;
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly source: ConnectionSource,
    private readonly context: BackendContext,
    private readonly hasWaiters: () => boolean,
  ) {
    this.statements = context.connections.dialect.handlerSession(context.leaseMs, source.isolationLevel);
  }

  async runTransaction(scope: TransactionScope, body: TransactionBody, fence: Fence): Promise<void> {
    const connection = this.cache.pop() ?? (await this.connect(scope));
    const { pooled } = connection;
    scope.session = connection.session;
    const transaction = pooled.createTransaction(scope);
    const notify = (event: TransactionEvent): Promise<unknown> | undefined => {
      const notified = pooled.notify?.(event);
      return notified && scope.race(notified);
    };
    let hasStarted = false;
    try {
      await notify('BeforeTransactionStart');
      await this.begin(scope, connection);
      this.context.monitor.addScope(scope);
      hasStarted = true;
      await notify('AfterTransactionStart');
      await body(transaction);
      await notify('BeforeTransactionCommit');
      await this.fenceAndCommit(scope, connection, fence);
      await notify('AfterTransactionCommit');
    } catch (error) {
      // A rollback would queue behind a pending statement.
      if (!hasStarted || scope.stopReason || this.context.connections.dialect.isReadOnly(error)) {
        await scope.terminate();
      }
      const isRolledBack = await awaitWithTimeout(this.rollback(connection), ROLLBACK_TIMEOUT_MS, 'the rollback').then(
        () => true,
        () => false,
      );
      if (isRolledBack && !scope.termination) await this.releaseToCache(connection);
      else await scope.terminate().then(() => pooled.release(true));
      throw error;
    }
    await this.releaseToCache(connection);
  }

  async releaseConnections(): Promise<void> {
    clearTimeout(this.timer);
    this.timer = undefined;
    await Promise.all(this.cache.splice(0).map((connection) => this.release(connection)));
  }

  private async connect(scope: TransactionScope): Promise<CachedConnection> {
    const timer = scope.startTimeout(1 / 2, 'acquiring a connection');
    const connecting = this.source.connect();
    try {
      const pooled = await scope.race(connecting);
      const session = new DriverSession(this.context.connections, pooled.driverConnection);
      return { pooled, session, state: 'new', transactionCount: 0, connectedAt: performance.now(), cachedAt: 0 };
    } catch (error) {
      // The pool cannot withdraw a request, so the connection is returned when it arrives.
      connecting.then((pooled) => pooled.release(false)).catch(() => undefined);
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  private async begin(scope: TransactionScope, connection: CachedConnection): Promise<void> {
    const { state, session } = connection;
    const { enter, begin } = this.statements;
    connection.state = 'idle';
    if (state === 'chained' || (state === 'idle' && !begin)) return;
    await session.prepare(scope, [state === 'new' ? enter : undefined, begin]);
    if (state !== 'new') return;
    const { name } = this.context.connections.dialect;
    if (name === 'postgres') connection.script = new PostgresScript(this.statements.beginAfterCommit);
    if (name === 'mysql')
      connection.script = await detectMysqlScript(session.connection as object, (statement) => scope.send(statement));
  }

  private async fenceAndCommit(scope: TransactionScope, connection: CachedConnection, fence: Fence): Promise<void> {
    const { script, session } = connection;
    // A script of several statements cannot have parameters.
    if (!script || fence.statement.values.length > 0) {
      await sendFence(scope, fence);
      await scope.send(sql`COMMIT`);
      return;
    }
    const isNeeded = scope.hasSuccessors || this.hasWaiters();
    // Behind a pooler, an unbroken chain would never release the server connection for ingestion.
    const isChained = script.chainedBegin && isNeeded && !session.isPooled && this.source.canChain();
    const isBusy = ++connection.transactionCount > MIN_TRANSACTIONS_TO_PREPARE;
    const mayBePrepared = script.reset !== undefined || (isBusy && this.canPrepare && !session.isPooled);
    try {
      if (mayBePrepared && !script.reset) await script.prepare?.((statement) => scope.send(statement), fence);
      await scope.send(new Command(script.build(fence) + (isChained ? `; ${script.chainedBegin}` : '')));
    } catch (error) {
      if (script.isLeaseLost(error)) throw new LeaseLostError();
      if (!mayBePrepared || !isPreparedFenceError(error)) throw error;
      this.canPrepare = false;
      await scope.terminate();
      throw new TransactionRestartError('The prepared statement of the fence is unusable.', { cause: error });
    }
    if (isChained) connection.state = 'chained';
  }

  private async rollback(connection: CachedConnection): Promise<void> {
    connection.state = 'idle';
    await connection.pooled.notify?.('BeforeTransactionRollback');
    await connection.session.send(sql`ROLLBACK`);
    await connection.pooled.notify?.('AfterTransactionRollback');
  }

  private releaseToCache(connection: CachedConnection): Promise<void> | undefined {
    connection.cachedAt = performance.now();
    if (connection.cachedAt - connection.connectedAt > MAX_CHECKOUT_MS) return this.release(connection);
    this.cache.push(connection);
    this.timer ??= setTimeout(() => this.releaseIdleConnections(), LINGER_MS);
    return undefined;
  }

  private releaseIdleConnections(): void {
    const idleSince = performance.now() - LINGER_MS / 2;
    const idleCount = this.cache.findLastIndex(({ cachedAt }) => cachedAt < idleSince) + 1;
    for (const connection of this.cache.splice(0, idleCount)) void this.release(connection);
    this.timer = this.cache.length > 0 ? this.timer?.refresh() : undefined;
  }

  private async release({ pooled, session, state, script }: CachedConnection): Promise<void> {
    const reset = [state === 'chained' ? 'ROLLBACK' : this.statements.leave, script?.reset].filter(Boolean).join('; ');
    try {
      if (reset) await awaitWithTimeout(session.send(new Sql(reset)), RESET_TIMEOUT_MS, 'the session reset');
    } catch {
      await session.terminate(undefined);
      await pooled.release(true);
      return;
    }
    await pooled.release(false);
  }
}
