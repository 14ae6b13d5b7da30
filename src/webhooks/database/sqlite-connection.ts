import type { DataSource } from 'typeorm';
import { Semaphore } from '../common/semaphore.js';
import { DeadlineError, sleep } from '../common/time.js';
import type { Connections } from './database.js';
import { sendToSqlite } from './dialects/drivers.js';
import { sqlite } from './dialects/sqlite.js';
import type { Result, Send, Sql } from './sql.js';

/** The part of better-sqlite3 that is used here. */
interface Handle {
  readonly inTransaction: boolean;
  exec(text: string): unknown;
  pragma(text: string): unknown;
  transaction<T>(work: () => T): { immediate(): T };
}

/**
 * The app's one SQLite connection; a second could not see a database in memory. The module's statements run synchronously
 * and only while no transaction is open on it, so that no other code's rollback can erase an acknowledged event.
 */
export class SqliteConnection implements Connections {
  readonly dialect = sqlite;
  private readonly limiter = new Semaphore(1);

  private constructor(private readonly handle: Handle) {
    // With a write-ahead log, better-sqlite3 would otherwise report a commit before it is on disk.
    this.handle.pragma('synchronous = FULL');
  }

  static async open(dataSource: DataSource): Promise<SqliteConnection> {
    return new SqliteConnection((await dataSource.createQueryRunner().connect()) as Handle);
  }

  get isInTransaction(): boolean {
    return this.handle.inTransaction;
  }

  query(statement: Sql, timeoutMs: number): Promise<Result> {
    return this.runExclusive(timeoutMs, () => sendToSqlite(this.handle, statement));
  }

  transact([first, ...rest]: readonly Sql[], timeoutMs: number): Promise<Result> {
    const work = this.handle.transaction(() => {
      const result = sendToSqlite(this.handle, first as Sql);
      if (result.affected > 0) for (const statement of rest) sendToSqlite(this.handle, statement);
      return result;
    });
    return this.runExclusive(timeoutMs, () => work.immediate());
  }

  sendScript(statements: readonly Sql[], timeoutMs: number): Promise<Result[]> {
    const work = this.handle.transaction(() => statements.map((statement) => sendToSqlite(this.handle, statement)));
    return this.runExclusive(timeoutMs, () => work.immediate());
  }

  withMigrationLock<T>(timeoutMs: number, work: (send: Send) => Promise<T>): Promise<T> {
    return this.runExclusive(timeoutMs, async () => {
      this.handle.exec('BEGIN IMMEDIATE');
      try {
        const result = await work((statement) => sqlite.send(this.handle, statement));
        this.handle.exec('COMMIT');
        return result;
      } finally {
        if (this.handle.inTransaction) this.handle.exec('ROLLBACK');
      }
    });
  }

  cancelStatement(): Promise<void> {
    return Promise.resolve();
  }

  close(): Promise<void> {
    return Promise.resolve();
  }

  /** Starts `work` at a moment when no transaction is open and none of the app's statements is half sent. */
  runExclusive<T>(timeoutMs: number, work: () => T | Promise<T>): Promise<T> {
    const deadline = performance.now() + timeoutMs;
    return this.limiter.run(async () => {
      await new Promise(setImmediate);
      while (this.handle.inTransaction && performance.now() < deadline) await sleep(2);
      if (this.handle.inTransaction)
        throw new DeadlineError(`waiting for an open SQLite transaction timed out after ${timeoutMs} ms`);
      return work();
    });
  }
}
