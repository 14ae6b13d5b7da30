import { Semaphore } from '../common/semaphore.js';
import { DeadlineError, sleep } from '../common/time.js';
import type { Dialect, RunningStatement } from './dialects/dialect.js';
import type { Result, Send, Sql } from './sql.js';

/** The connections to one database. `timeoutMs` bounds a statement on an unresponsive server. */
export interface Connections {
  readonly dialect: Dialect;
  query(statement: Sql, timeoutMs: number): Promise<Result>;
  /** One transaction, which ends after the first statement if that changes nothing. Returns that one's result. */
  transact(statements: readonly Sql[], timeoutMs: number): Promise<Result>;
  /** One transaction in one round trip. Returns each statement's result. On PostgreSQL, all values must be strings. */
  sendScript(statements: readonly Sql[], timeoutMs: number): Promise<Result[]>;
  /** Runs `work` while no other process migrates. On PostgreSQL and SQLite, `send` is inside one transaction. */
  withMigrationLock<T>(timeoutMs: number, work: (send: Send) => Promise<T>): Promise<T>;
  /** Asks the server to stop the statement that `connection` is running. Never rejects. */
  cancelStatement(connection: unknown, statement: RunningStatement): Promise<void>;
  close(): Promise<void>;
}

const MAX_CONFLICT_ATTEMPTS = 8;

/** Runs `work` again, after a random backoff, while it fails with a deadlock or serialization error. */
export async function retryConflicts<T>(isConflict: (error: unknown) => boolean, work: () => Promise<T>): Promise<T> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await work();
    } catch (error) {
      if (attempt === MAX_CONFLICT_ATTEMPTS || !isConflict(error)) throw error;
      await sleep(Math.random() * 2 ** attempt);
    }
  }
}

/** A partition of the pool, so that no kind of work can take the connections that another needs. */
export class Database {
  readonly dialect: Dialect;
  private readonly limiter: Semaphore;

  constructor(
    private readonly connections: Connections,
    size: number,
    private readonly timeoutMs: number,
  ) {
    this.dialect = connections.dialect;
    this.limiter = new Semaphore(size);
  }

  run<Row = unknown>(statement: Sql): Promise<Result<Row>> {
    return this.runWithLimit(() => this.connections.query(statement, this.timeoutMs)) as Promise<Result<Row>>;
  }

  async rows<Row>(statement: Sql): Promise<Row[]> {
    return (await this.run<Row>(statement)).rows;
  }

  /**
   * For a SELECT of the first rows of an index, whose values are all strings. Statistics lag behind a queue, and a
   * planner that expects fewer rows than the LIMIT would otherwise fetch and sort the whole backlog.
   */
  readInIndexOrder<Row>(statement: Sql): Promise<Row[]> {
    const { forceIndexOrder } = this.dialect;
    return forceIndexOrder ? this.runScript([forceIndexOrder, statement]) : this.rows(statement);
  }

  transact<Row>(statements: readonly Sql[]): Promise<Result<Row>> {
    return this.runWithLimit(() => this.connections.transact(statements, this.timeoutMs)) as Promise<Result<Row>>;
  }

  sendScript<Row>(statements: readonly Sql[]): Promise<Result<Row>[]> {
    return this.runWithLimit(() => this.connections.sendScript(statements, this.timeoutMs)) as Promise<Result<Row>[]>;
  }

  /** Returns the rows of the last statement. */
  async runScript<Row>(statements: readonly Sql[]): Promise<Row[]> {
    return (await this.sendScript<Row>(statements)).at(-1)?.rows ?? [];
  }

  private runWithLimit<Value>(work: () => Promise<Value>): Promise<Value> {
    const deadline = performance.now() + this.timeoutMs;
    return this.limiter.run(() => {
      if (performance.now() > deadline)
        throw new DeadlineError(`waiting for a database connection timed out after ${this.timeoutMs} ms`);
      return retryConflicts((error) => this.dialect.isConflict(error), work);
    });
  }
}
