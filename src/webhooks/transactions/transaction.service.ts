import { Inject, Injectable } from '@nestjs/common';
import { awaitWithTimeout, DeadlineError, SECOND, sleep } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { retryConflicts } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import type { Fence, Sql } from '../database/sql.js';
import { SqliteConnection } from '../database/sqlite-connection.js';
import type { TransactionAdapter } from '../interfaces/transaction-adapter.interface.js';
import { AdapterBackend, TransactionStartError } from './adapter-backend.js';
import { checkAdapter, detectServerFeatures } from './adapter-check.js';
import { createDriverSource, createTypeOrmSource, getTypeOrmPoolSize } from './connection-sources.js';
import { DriverBackend } from './driver-backend.js';
import { getDriverError } from './driver-error.js';
import { OpenerBackend } from './opener-backend.js';
import type { BackendContext, TransactionBackend } from './transaction-backend.js';
import { TransactionLimiter } from './transaction-limiter.js';
import { TransactionMonitor } from './transaction-monitor.js';
import {
  ConnectionUnavailableError,
  TransactionRestartError,
  TransactionScope,
  type Interruption,
} from './transaction-scope.js';
import { TransactionSubscriber } from './transaction-subscriber.js';

export interface HandlerTransaction {
  /** Its `length` is that of the handler's callback. */
  work: (transaction: never) => unknown;
  interruption: Interruption;
  handlerName: string;
  /** Whether claimed jobs wait to run after it. */
  hasSuccessors: boolean;
  /** The watermark upserts, which commit with the handler's writes. */
  statements: readonly Sql[];
  fence: Fence;
}

const UNCLOSED_SAVEPOINT = 'The ctx.transaction() callback returned while a nested transaction was open. Await it.';

const MISSING_PARAMETER =
  'The ctx.transaction() callback declares no parameter, so its writes would be outside the transaction and repeated ' +
  'on retry. Write through its argument: ctx.transaction((tx) => ...). For ambient transactions, use fromCls.';

const DEFAULT_POOL_SIZE = 10;
const RESTART_DELAY_MS = 20;

/** Runs `ctx.transaction`: on the app's data source, or as the `transaction` option specifies. */
@Injectable()
export class TransactionService {
  private context!: BackendContext;
  private backend!: TransactionBackend;
  private limiter!: TransactionLimiter;
  private poolSize!: number;
  private adapter?: TransactionAdapter;

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly database: DatabaseService,
    private readonly log: WebhooksLogger,
  ) {}

  /** Call it once the database is open. `handlerCount` is the number of handlers in this process. */
  async open(handlerCount: number): Promise<void> {
    const { connections, dataSource, management } = this.database;
    const { transaction: option, worker, runsHandlers } = this.settings;
    const { leaseMs } = worker;
    const hasAdapter = typeof option === 'object';
    this.poolSize = (hasAdapter ? option.poolSize : getTypeOrmPoolSize(dataSource)) ?? DEFAULT_POOL_SIZE;
    // A fifth of the app's pool stays free, for its requests and for reads from inside a transaction.
    const limit = connections.dialect.server ? Math.max(1, Math.floor(this.poolSize * 0.8)) : 1;
    this.limiter = new TransactionLimiter(limit, handlerCount);
    const monitor = new TransactionMonitor(connections, this.limiter, leaseMs, this.log);
    this.context = { connections, leaseMs, monitor, subscriber: new TransactionSubscriber(connections) };
    dataSource.subscribers.push(this.context.subscriber);
    this.backend = await this.createBackend();
    if (hasAdapter && runsHandlers) await checkAdapter(this.backend, management, monitor);
  }

  /** How many are open or queued. */
  get count(): number {
    return this.limiter.taskCount;
  }

  async run(transaction: HandlerTransaction): Promise<void> {
    const { work, handlerName } = transaction;
    if (work.length === 0 && typeof this.settings.transaction !== 'function' && !this.adapter?.isAmbient) {
      this.log.error(`callback parameter of ${handlerName}`, `${handlerName}: ${MISSING_PARAMETER}`);
      throw new Error(MISSING_PARAMETER);
    }
    const isConflict = (error: unknown): boolean =>
      error instanceof TransactionRestartError || this.context.connections.dialect.isConflict(this.unwrap(error));
    await this.limiter.run(handlerName, () =>
      retryConflicts(isConflict, () => this.runOnUsableConnection(transaction)),
    );
  }

  /** The server ends idle transactions to free a frozen worker's locks, so a live worker pings its own. */
  keepAlive(): void {
    const { connections, monitor, leaseMs } = this.context;
    if (!connections.dialect.server) return;
    const idleSince = performance.now() - leaseMs / 12;
    for (const scope of monitor.scopes) if (scope.lastActivityAt < idleSince) scope.sendPing();
  }

  async releaseConnections(): Promise<void> {
    const released = this.backend?.releaseConnections?.();
    if (released) await awaitWithTimeout(released, SECOND, 'releasing connections');
  }

  private async createBackend(): Promise<TransactionBackend> {
    const { context } = this;
    const { dataSource } = this.database;
    const { transaction: option } = this.settings;
    const { name } = context.connections.dialect;
    const hasWaiters = (): boolean => this.limiter.hasWaiters;
    if (!option) return new DriverBackend(createTypeOrmSource(dataSource, context), context, hasWaiters);
    if (typeof option === 'function') return new OpenerBackend(option, context);
    if (name === 'sqlite' || ('connect' in option && option.dialect !== name)) {
      throw new Error(
        `WebhooksModule: \`dataSource\` has the type "${dataSource.options.type}", but the \`transaction\` adapter ` +
          'needs the PostgreSQL, MySQL or MariaDB database that it connects to itself.',
      );
    }
    if ('connect' in option) return new DriverBackend(createDriverSource(option, context), context, hasWaiters);
    this.adapter = option;
    return new AdapterBackend(option, context, await detectServerFeatures(dataSource, context.connections));
  }

  private unwrap(error: unknown): unknown {
    return this.adapter ? getDriverError(error) : error;
  }

  /** After a failover, every connection in the app's pool can be read-only or unresponsive. Each is replaced in turn. */
  private async runOnUsableConnection(transaction: HandlerTransaction): Promise<void> {
    const { connections, monitor, leaseMs } = this.context;
    const { dialect } = connections;
    const deadline = performance.now() + leaseMs / 2;
    for (let replacedCount = 0; ; replacedCount++) {
      if (transaction.interruption.reason) throw transaction.interruption.reason;
      const scope = new TransactionScope(transaction.interruption, dialect.server && leaseMs);
      scope.hasSuccessors = transaction.hasSuccessors;
      try {
        return await this.runInScope(scope, transaction);
      } catch (error) {
        const hasConnectionsLeft = replacedCount < this.poolSize;
        if (dialect.isReadOnly(this.unwrap(error)) && hasConnectionsLeft) continue;
        if (error instanceof TransactionStartError) {
          this.log.warn('transaction start', error.message);
          if (!hasConnectionsLeft) throw error;
          await sleep(RESTART_DELAY_MS);
          continue;
        }
        if (!(error instanceof DeadlineError) || error !== scope.abortReason) throw error;
        const message = `ctx.transaction() could not start: ${error.message}. The app's connection pool or a pooler is exhausted, or the connection is unresponsive.`;
        this.log.warn('transaction start', message);
        if (performance.now() > deadline) throw new ConnectionUnavailableError(message);
      } finally {
        monitor.scopes.delete(scope);
      }
    }
  }

  private runInScope(scope: TransactionScope, transaction: HandlerTransaction): Promise<void> {
    const { connections, subscriber } = this.context;
    const work = (): Promise<void> =>
      this.backend.runTransaction(scope, (argument) => this.runBody(argument, scope, transaction), transaction.fence);
    return connections instanceof SqliteConnection
      ? connections.runExclusive(Infinity, () => subscriber.lockConnection(scope, work))
      : work();
  }

  private async runBody(argument: unknown, scope: TransactionScope, transaction: HandlerTransaction): Promise<void> {
    const runCallback = async (): Promise<void> => {
      await transaction.work(argument as never);
      if (this.adapter?.flush) await this.adapter.flush(argument);
    };
    if (scope.stopReason) throw scope.stopReason;
    scope.isCallbackRunning = true;
    try {
      await scope.race(this.context.subscriber.runInScope(scope, true, runCallback));
    } catch (error) {
      throw scope.rollbackError ?? error;
    } finally {
      scope.isCallbackRunning = false;
    }
    if (scope.rollbackError) throw scope.rollbackError;
    if (scope.savepointCount !== 0) throw new Error(UNCLOSED_SAVEPOINT);
    for (const statement of transaction.statements) await scope.send(statement);
  }
}
