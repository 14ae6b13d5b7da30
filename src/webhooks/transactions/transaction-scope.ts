import type { QueryRunner } from 'typeorm';
import { EventLoopBarrier } from '../common/event-loop-barrier.js';
import { DeadlineError } from '../common/time.js';
import { sql, type Result, type Sql } from '../database/sql.js';

/** Why an execution must stop: a timeout, a lost lease or a shutdown. Lighter than an AbortSignal. */
export interface Interruption {
  readonly reason: Error | undefined;
  /** Settles like `work`, or rejects with the reason as soon as there is one. */
  race<T>(work: Promise<T>): Promise<T>;
}

export class LeaseLostError extends Error {
  override name = 'LeaseLostError';
  constructor(message = 'This execution lost its lease on the event, so it cannot commit.') {
    super(message);
  }
}

/** The connection failed, not the handler. As after a lost lease, the event is requeued and no attempt is counted. */
export class ConnectionUnavailableError extends LeaseLostError {
  override name = 'ConnectionUnavailableError';
}

/** The transaction was rolled back and can run again at once, as after a deadlock. */
export class TransactionRestartError extends Error {}

/** The server session that a transaction runs in. */
export interface TransactionSession {
  send(statement: Sql): Promise<Result>;
  /** Whether it is behind a pooler that shares server connections between clients. */
  readonly isPooled: boolean;
  /** A query for another connection, which returns a row while this session is executing a statement. */
  findBusySession(): Sql | undefined;
  /** Closes the connection. `pendingMs` is the age of the statement in flight, if there is one. */
  terminate?(pendingMs: number | undefined): Promise<void>;
}

const resultBarrier = new EventLoopBarrier();

/** The state of one database transaction of `ctx.transaction`. */
export class TransactionScope {
  runner?: QueryRunner;
  session?: TransactionSession;
  isCallbackRunning = false;
  /** Whether another transaction will probably need its connection at once. */
  hasSuccessors = false;
  /** Fails the transaction even if the callback catches it. */
  rollbackError?: unknown;
  /** Nested transactions that the callback has started and not ended. */
  savepointCount = 0;
  pendingStatementCount = 0;
  /** When a statement last started on an idle connection or ended, by `performance.now()`. */
  lastActivityAt = performance.now();
  /** The keep-alive statement in flight. Other statements wait for it, since pg deprecates concurrent queries. */
  pendingPing?: Promise<unknown>;
  abortReason?: Error;
  /** Set once the connection is being closed. */
  termination?: Promise<void>;
  private readonly aborted = Promise.withResolvers<never>();

  /** `leaseMs` is undefined on SQLite, which has no connection that could time out. */
  constructor(
    private readonly interruption: Interruption,
    private readonly leaseMs: number | undefined,
  ) {
    this.aborted.promise.catch(() => undefined);
  }

  /** Aborts the scope unless the returned timer is cleared within `leaseFraction` of a lease. */
  startTimeout(leaseFraction: number, operation: string): NodeJS.Timeout | undefined {
    if (this.leaseMs === undefined) return undefined;
    const timeoutMs = Math.max(Math.round(this.leaseMs * leaseFraction), 250);
    return setTimeout(() => this.abort(new DeadlineError(`${operation} timed out after ${timeoutMs} ms`)), timeoutMs);
  }

  get stopReason(): Error | undefined {
    return this.interruption.reason ?? this.abortReason;
  }

  abort(reason: Error): void {
    this.abortReason ??= reason;
    this.aborted.reject(reason);
  }

  raceAbort<T>(work: Promise<T>): Promise<T> {
    return Promise.race([work, this.aborted.promise]);
  }

  /** Settles like `work`, or rejects as soon as the execution is interrupted or the transaction is aborted. */
  race<T>(work: Promise<T>): Promise<T> {
    return this.interruption.race(this.raceAbort(work));
  }

  recordStatementStart(): void {
    if (this.pendingStatementCount++ === 0) this.lastActivityAt = performance.now();
  }

  recordStatementEnd(): void {
    this.pendingStatementCount = Math.max(0, this.pendingStatementCount - 1);
    this.lastActivityAt = performance.now();
  }

  /** Sends one of the module's own statements, which the app's subscribers and query log do not see. */
  async send(statement: Sql): Promise<Result> {
    if (this.pendingPing) await this.race(this.pendingPing);
    if (this.stopReason) throw this.stopReason;
    this.recordStatementStart();
    const result = await this.race(
      (this.session as TransactionSession).send(statement).finally(() => this.recordStatementEnd()),
    );
    await this.waitForOtherResults();
    return result;
  }

  /** Lets the transactions whose results arrive together continue together. On SQLite there is only one. */
  waitForOtherResults(): Promise<void> | undefined {
    return this.leaseMs === undefined ? undefined : resultBarrier.wait();
  }

  sendPing(): void {
    if (!this.isCallbackRunning || this.pendingStatementCount > 0) return;
    const clearPing = (): void => (this.pendingPing = undefined);
    this.pendingPing = this.send(sql`SELECT 1`).then(clearPing, clearPing);
  }

  terminate(): Promise<void> {
    const pendingMs = this.pendingStatementCount > 0 ? performance.now() - this.lastActivityAt : undefined;
    return (this.termination ??= this.session?.terminate?.(pendingMs)) ?? Promise.resolve();
  }
}
