import { ArraySet } from '../common/array-set.js';
import { awaitWithTimeout, DeadlineError, MINUTE, SECOND } from '../common/time.js';
import type { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { Connections } from '../database/database.js';
import { sql } from '../database/sql.js';
import type { TransactionLimiter } from './transaction-limiter.js';
import { ConnectionUnavailableError, type TransactionScope } from './transaction-scope.js';

const CHECK_INTERVAL_MS = 250;
/** Well below the time for which a delivery waits for its insert. */
const POOLER_WAIT_LIMIT_MS = 600;
const REDUCED_LIMIT_DURATION_MS = 5 * MINUTE;

const POOLER_EXHAUSTED =
  'Handler transactions hold every server connection of the connection pooler (such as PgBouncer)';

/** Aborts open handler transactions whose connection is unresponsive, or that leave a pooler no connection. */
export class TransactionMonitor {
  /** In the order in which they began. */
  readonly scopes = new ArraySet<TransactionScope>();
  private readonly maxLimit: number;
  private readonly sessionChecks = new WeakMap<TransactionScope, { nextAt: number; idleSince?: number }>();
  private timer?: NodeJS.Timeout;
  private restoreTimer?: NodeJS.Timeout;
  private isProbingPooler = false;

  constructor(
    private readonly connections: Connections,
    private readonly slots: TransactionLimiter,
    private readonly leaseMs: number,
    private readonly log: WebhooksLogger,
  ) {
    this.maxLimit = slots.limit;
  }

  addScope(scope: TransactionScope): void {
    // Its BEGIN was queued in the pooler before the limit was reduced.
    if (this.scopes.size >= this.slots.limit) throw new ConnectionUnavailableError(`${POOLER_EXHAUSTED}.`);
    this.scopes.add(scope);
    this.timer ??= setInterval(() => this.checkScopes(), CHECK_INTERVAL_MS).unref();
  }

  private checkScopes(): void {
    if (this.scopes.size === 0) {
      clearInterval(this.timer);
      this.timer = undefined;
    }
    for (const scope of this.scopes) void this.checkSession(scope);
    if (!this.isProbingPooler && this.listPooledScopes().length > 0) void this.probePooler();
  }

  private listPooledScopes(): TransactionScope[] {
    return [...this.scopes].filter((scope) => !scope.stopReason && scope.session?.isPooled);
  }

  /** A slow statement and a lost one look alike to the client, so another connection asks the server which it is. */
  private async checkSession(scope: TransactionScope): Promise<void> {
    const { lastActivityAt } = scope;
    const intervalMs = this.leaseMs / 8;
    const previous = this.sessionChecks.get(scope);
    const isDue = performance.now() >= Math.max(lastActivityAt + intervalMs, previous?.nextAt ?? 0);
    const findBusySession = isDue && scope.pendingStatementCount > 0 && scope.session?.findBusySession();
    if (!findBusySession) return;

    this.sessionChecks.set(scope, { nextAt: Infinity });
    const isIdle = await this.connections.query(findBusySession, Math.max(intervalMs, SECOND)).then(
      ({ rows }) => rows.length === 0 && scope.lastActivityAt === lastActivityAt,
      () => false,
    );
    // One observation is not enough, since the statement or its response may be in transit.
    this.sessionChecks.set(scope, {
      nextAt: performance.now() + intervalMs,
      idleSince: isIdle ? lastActivityAt : undefined,
    });
    if (!isIdle || previous?.idleSince !== lastActivityAt || !this.scopes.has(scope)) return;
    const message = 'The database connection of ctx.transaction() stopped responding, so its event is requeued.';
    this.log.warn('unresponsive connection', message);
    scope.abort(new ConnectionUnavailableError(message));
  }

  /** `SELECT 1` needs no lock, so it is slow only when it is queued for a server connection. */
  private async probePooler(): Promise<void> {
    this.isProbingPooler = true;
    try {
      await awaitWithTimeout(
        this.connections.query(sql`SELECT 1`, 10 * SECOND),
        POOLER_WAIT_LIMIT_MS,
        'the pooler probe',
      );
    } catch (error) {
      if (error instanceof DeadlineError) this.yieldConnection();
    } finally {
      this.isProbingPooler = false;
    }
  }

  private yieldConnection(): void {
    const scopes = this.listPooledScopes();
    const newest = scopes.findLast((scope) => scope.isCallbackRunning);
    if (!newest) return;
    this.slots.setLimit(Math.max(1, scopes.length - 1));
    clearTimeout(this.restoreTimer);
    this.restoreTimer = setTimeout(() => this.slots.setLimit(this.maxLimit), REDUCED_LIMIT_DURATION_MS).unref();
    this.log.warn(
      'pooler exhausted',
      `${POOLER_EXHAUSTED}, which blocks ingestion. One was rolled back and requeued, and at most ${this.slots.limit} ` +
        "now run at once. Raise the pooler's pool size, or lower the poolSize of the data source or adapter.",
    );
    newest.abort(new ConnectionUnavailableError(`${POOLER_EXHAUSTED}.`));
  }
}
