import type { TableAlterations, TableSpec } from '../../store/schema.js';
import type { Result, Send, Sql } from '../sql.js';

export const TABLE_NAMES = [
  'events',
  'conflicts',
  'chunks',
  'jobs',
  'permits',
  'versions',
  'workers',
  'leases',
  'marks',
  'bindings',
  'state',
  'activity',
  'refusals',
  'audit',
  'audit_events',
  'dry_runs',
  'quarantine',
  'quarantine_chunks',
  'quarantine_usage',
  'search_keys',
  'migrations',
] as const;

export type TableName = (typeof TABLE_NAMES)[number];

/** `enter` and `leave` run when a connection is taken from and returned to the app's pool; `begin` per transaction. */
export interface HandlerSession {
  enter?: string;
  begin?: string;
  /** In place of `begin`, in the round trip of the previous transaction's COMMIT. */
  beginAfterCommit?: string;
  leave?: string;
}

/** The values of one column of an INSERT, by row. A `time` is a `Date`, or `'now'` for the database's clock. */
export interface ColumnValues {
  type: 'key' | 'integer' | 'time' | 'text' | 'bytes';
  values: readonly unknown[];
}

export interface RunningStatement {
  sessionId: number | undefined;
  elapsedMs: number;
}

/** Inspects and cancels the sessions of a database server. */
export interface ServerSessions {
  /** `rows` are the result of `begin`, or of the `set` of `buildIdleTimeout`. */
  getSessionId(connection: unknown, rows: unknown[]): Promise<number>;
  /** Whether the connection leads to a pooler that shares server connections between clients. */
  isPooled(connection: unknown, sessionId: number | undefined): boolean;
  /** Returns a row while the session is executing a statement. */
  findBusySession(sessionId: number): Sql;
  /** `send` uses another connection. */
  cancelStatement(connection: unknown, statement: RunningStatement, send: Send, timeoutMs: number): Promise<void>;
}

/** Everything in which MySQL and MariaDB, PostgreSQL and SQLite differ. */
export interface Dialect {
  readonly name: 'mysql' | 'postgres' | 'sqlite';
  /** Set on the module's own connections to MariaDB, where it saves statements that MySQL needs. */
  readonly isMariadb?: boolean;
  table(name: TableName): Sql;
  createTable(table: TableSpec): string[];
  readonly alter: TableAlterations;
  /** A table, read through one of its indexes where the planner cannot be trusted to choose it. */
  tableByIndex(name: TableName, index: string, alias?: string): Sql;
  tableByPrimaryKey(name: TableName): Sql;
  /** The union of one bounded SELECT for each value. */
  selectForEach(values: readonly string[], buildSelect: (value: Sql) => Sql): Sql;
  /** Keeps the planner from sorting for the rest of the transaction. Absent where `tableByIndex` has that effect. */
  forceIndexOrder?: Sql;
  /** A time as an integer count of milliseconds. */
  epochMs(time: Sql): Sql;
  /** Absent for SQLite, whose writers exclude each other. */
  readonly forUpdate?: Sql;
  /** The database's clock, which is the only one that leases and due times use. */
  now(plusMs?: number): Sql;
  readonly skipLocked: Sql;
  /** The `rows` of `insertNew`, in the order of the values. */
  buildRows(columns: readonly ColumnValues[]): Sql;
  /** `target` is the table and its columns. Rows that hit a unique key are skipped. */
  insertNew(target: Sql, rows: Sql, returning?: Sql): Sql;
  /** Ends an INSERT: on a conflict over `key`, `column` becomes `merge` of its stored and its new value. */
  onConflict(table: Sql, key: Sql, column: Sql, merge: (stored: Sql, added: Sql) => Sql): Sql;
  concat(left: Sql, right: unknown): Sql;
  /** Uses the driver's connection directly, since TypeORM's overhead equals the cost of a short statement. */
  send(connection: unknown, statement: Sql): Promise<Result>;
  /** A deadlock or serialization failure: the transaction was rolled back and can run again. */
  isConflict(error: unknown): boolean;
  isLockTimeout(error: unknown): boolean;
  /** The server accepts no writes on this connection, as after a failover. */
  isReadOnly(error: unknown): boolean;
  isUniqueViolation(error: unknown): boolean;
  isMissingTable(error: unknown): boolean;
  /** The server is reachable but rejected this statement or could not get a lock for it, so a part of it might succeed. */
  isStatementError(error: unknown): boolean;
  /** Makes the server end a transaction that is idle. With `undo`, the limit outlasts the transaction. */
  buildIdleTimeout(ms: number): { set: string; undo?: string } | undefined;
  handlerSession(idleMs: number, isolationLevel: string | undefined): HandlerSession;
  /** Absent for SQLite. */
  readonly server?: ServerSessions;
  /** Closes the driver's connection at once, so that the server rolls back and frees its locks. */
  destroyConnection(connection: unknown): void;
}

/** TypeORM copies the driver's `code` and `errno` onto its own error. */
export function getErrorField(error: unknown, field: 'code' | 'errno' | 'sqlState' | 'message'): unknown {
  return (error as Record<string, unknown> | null | undefined)?.[field];
}
