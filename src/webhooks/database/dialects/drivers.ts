import { Command, list, sql, Sql, type Result } from '../sql.js';
import { POSTGRES_TYPES } from './postgres-protocol.js';

interface MysqlHeader {
  affectedRows: number;
  insertId: number | string;
}

interface MysqlConnection {
  query(
    text: string,
    values: readonly unknown[],
    done: (error: Error | null, raw: MysqlHeader | unknown[]) => void,
  ): void;
}

interface PostgresResult {
  rows: unknown[];
  rowCount: number | null;
}

interface PostgresConnection {
  escapeLiteral(text: string): string;
  query(text: string): Promise<unknown>;
  query(config: {
    text: string;
    values: readonly unknown[];
    types: unknown;
  }): Promise<PostgresResult | PostgresResult[]>;
}

interface SqliteStatement {
  readonly reader: boolean;
  safeIntegers(isEnabled: boolean): SqliteStatement;
  all(values: unknown[]): unknown[];
  run(values: unknown[]): { changes: number };
}

interface SqliteHandle {
  prepare(text: string): SqliteStatement;
}

const NO_RESULT: Result = { rows: [], affected: 0 };

export function sendToSqlite(handle: unknown, { text, values }: Sql): Result {
  // The app can enable defaultSafeIntegers on the shared connection.
  const statement = (handle as SqliteHandle).prepare(text).safeIntegers(false);
  const bound = values.map((value) =>
    typeof value === 'object' && !ArrayBuffer.isView(value)
      ? (value as Date).toISOString().slice(0, -1).replace('T', ' ')
      : value,
  );
  if (!statement.reader) return { rows: [], affected: statement.run(bound).changes };
  const rows = statement.all(bound);
  return { rows, affected: rows.length };
}

export function sendToMysql(connection: unknown, { text, values }: Sql): Promise<Result> {
  return new Promise((resolve, reject) => {
    (connection as MysqlConnection).query(text, values, (error, raw) => {
      if (error) return reject(error);
      if (!Array.isArray(raw)) return resolve({ rows: [], affected: raw.affectedRows, insertId: Number(raw.insertId) });
      // An update that is followed by a select gives its header, then the rows.
      const rows = Array.isArray(raw[1]) ? raw[1] : raw;
      resolve({ rows, affected: rows.length });
    });
  });
}

export async function sendToPostgres(connection: unknown, statement: Sql): Promise<Result> {
  const { text, values } = statement;
  // pg copies a configuration object by its property descriptors, which costs as much as sending a short statement.
  if (statement instanceof Command) return (connection as PostgresConnection).query(text).then(() => NO_RESULT);
  let count = 0;
  const numbered = text.replaceAll('?', () => `$${++count}`);
  const result = await (connection as PostgresConnection).query({ text: numbered, values, types: POSTGRES_TYPES });
  const { rows, rowCount } = Array.isArray(result)
    ? (result.findLast((part) => part.rows.length > 0) ?? { rows: [], rowCount: 0 })
    : result;
  return { rows, affected: rowCount ?? 0 };
}

const toMysqlResult = (raw: MysqlHeader | unknown[]): Result =>
  Array.isArray(raw)
    ? { rows: raw, affected: raw.length }
    : { rows: [], affected: raw.affectedRows, insertId: Number(raw.insertId) };

/**
 * The server stops at the first error and leaves the transaction open, so the caller must roll it back. `idleTimeout`
 * frees its locks if the caller is frozen or cut off, unless the session has such a timeout already.
 */
export function sendScriptToMysql(
  connection: unknown,
  statements: readonly Sql[],
  idleTimeout: { set: string; undo?: string } | undefined,
): Promise<Result[]> {
  const transaction = sql`START TRANSACTION; ${list(statements, ';')}; COMMIT`;
  const { text, values } = idleTimeout
    ? sql`${new Sql(idleTimeout.set)}; ${transaction}; ${new Sql(idleTimeout.undo ?? '')}`
    : transaction;
  const firstIndex = idleTimeout ? 2 : 1;
  return new Promise((resolve, reject) => {
    (connection as MysqlConnection).query(text, values, (error, raw) =>
      error
        ? reject(error)
        : resolve(
            (raw as (MysqlHeader | unknown[])[]).slice(firstIndex, firstIndex + statements.length).map(toMysqlResult),
          ),
    );
  });
}

/** One message with several statements is one transaction. It cannot have parameters, so its strings are escaped. */
export async function sendScriptToPostgres(connection: unknown, statements: readonly Sql[]): Promise<Result[]> {
  const client = connection as PostgresConnection;
  const { text, values } = sql`SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ${list(statements, ';')}`;
  let index = 0;
  const script = text.replaceAll('?', () => client.escapeLiteral(values[index++] as string));
  const results = (await client.query({ text: script, values: [], types: POSTGRES_TYPES })) as PostgresResult[];
  return results.slice(1).map(({ rows, rowCount }) => ({ rows, affected: rowCount ?? 0 }));
}
