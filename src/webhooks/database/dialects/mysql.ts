import { SECOND } from '../../common/time.js';
import type { ColumnTypes, IndexSpec, SchemaChange } from '../../store/schema.js';
import { list, sql, Sql } from '../sql.js';
import { getErrorField, type Dialect, type ServerSessions } from './dialect.js';
import { sendToMysql } from './drivers.js';
import { buildValuesList } from './standard.js';

const TYPES: ColumnTypes = {
  serialKey: 'BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY',
  label: (length) => `VARCHAR(${length})`,
  // Fixed width, so that a change of status is made in place.
  oneOf: (values) => `ENUM(${values.map((value) => `'${value}'`).join(', ')})`,
  time: 'DATETIME(3)',
  text: 'LONGTEXT',
  bytes: 'LONGBLOB',
};

const ERRNO = { recordChanged: 1020, duplicate: 1062, noSuchTable: 1146, lockTimeout: 1205, deadlock: 1213 };

/** The `read_only` option, a read-only transaction, and `innodb_read_only` or an Aurora reader. */
const READ_ONLY_ERRNOS = new Set<unknown>([1290, 1792, 1836]);

const STATEMENT_ERRORS = /LOCK|PACKET|DATA|VALUE|STRING|ROWSIZE|CONSTRAINT|SIGNAL/;

/**
 * Run on each of the module's connections. The fixed `sql_mode` keeps the driver's escaping valid. Only MariaDB executes
 * the comment.
 */
export function buildMysqlSession(idleTransactionMs: number): Sql {
  return sql`SET NAMES utf8mb4 COLLATE utf8mb4_bin;
    SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', autocommit = 1, innodb_lock_wait_timeout = 2,
      lock_wait_timeout = 2, net_write_timeout = 10
      /*M! , idle_write_transaction_timeout = ${Math.ceil(idleTransactionMs / SECOND)},
        idle_readonly_transaction_timeout = ${Math.ceil(idleTransactionMs / SECOND)} */;
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED`;
}

/** MySQL has no limit for transactions alone, so the timeout for idle connections is used. */
const buildIdleTimeout = (ms: number): { set: string; undo: string } => ({
  set: `SET @webhook_wait_timeout = @@SESSION.wait_timeout, SESSION wait_timeout = ${Math.ceil(ms / SECOND)}`,
  undo: 'SET SESSION wait_timeout = @webhook_wait_timeout',
});

interface PromiseConnection {
  promise(): { query(options: object): Promise<[[[string]]]> };
}

const sessionIds = new WeakMap<object, number>();

const findBusySession = (sessionId: number): Sql =>
  sql`SELECT 1 FROM information_schema.processlist WHERE id = ${sessionId} AND command <> 'Sleep'`;

const server: ServerSessions = {
  // Read once per connection, with options that override those of the app's pool.
  async getSessionId(connection) {
    const cachedId = sessionIds.get(connection as object);
    if (cachedId !== undefined) return cachedId;
    const typeCast = (field: { string(): string }): string => field.string();
    const options = { sql: 'SELECT CONNECTION_ID()', rowsAsArray: true, nestTables: false, typeCast };
    const [[[id]]] = await (connection as PromiseConnection).promise().query(options);
    sessionIds.set(connection as object, Number(id));
    return Number(id);
  },
  isPooled: () => false,
  findBusySession,
  async cancelStatement(_connection, { sessionId, elapsedMs }, send) {
    if (sessionId === undefined) return;
    // After a failover the id can belong to another client, so the statement's database and age must match too.
    const { rows } = await send(
      sql`${findBusySession(sessionId)} AND db = DATABASE() AND ABS(time - ${Math.round(elapsedMs / 1000)}) <= 2`,
    );
    if (rows.length > 0) await send(sql`KILL QUERY ${sessionId}`);
  },
};

const buildKey = (name: string, { on, unique }: IndexSpec): string => `${unique ? 'UNIQUE ' : ''}KEY ${name} (${on})`;

/**
 * MySQL has no `ADD ... IF NOT EXISTS`, so a prepared statement is chosen from `information_schema`. Inserts queue
 * behind an ALTER that waits for its metadata lock, so that wait is limited to the minimum of one second.
 */
function alterUnlessExists(table: string, view: string, condition: string, alteration: string): SchemaChange {
  const lookup = `SELECT 1 FROM information_schema.${view} WHERE table_schema = DATABASE() AND table_name = '${table}' AND ${condition}`;
  const statements = [
    `SET @webhook_ddl = IF(EXISTS(${lookup}), 'DO 0', 'ALTER TABLE ${table} ${alteration.replaceAll("'", "''")}')`,
    'SET @webhook_lock_wait_timeout = @@SESSION.lock_wait_timeout, SESSION lock_wait_timeout = 1',
    'PREPARE webhook_ddl FROM @webhook_ddl',
    'EXECUTE webhook_ddl',
    'DEALLOCATE PREPARE webhook_ddl',
    'SET SESSION lock_wait_timeout = @webhook_lock_wait_timeout',
  ];
  return { script: statements.join(';\n') };
}

/** MySQL and MariaDB. */
export const mysql: Dialect = {
  name: 'mysql',
  table: (name) => new Sql(`webhook_${name}`),
  createTable({ name, columns, indexes = {} }) {
    const keys = Object.entries(indexes).map(([index, spec]) => buildKey(`${name}_${index}`, spec));
    const parts = [...columns(TYPES), ...keys].join(',\n  ');
    return [
      `CREATE TABLE IF NOT EXISTS ${name} (\n  ${parts}\n) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin`,
    ];
  },
  alter: {
    addColumn: (table, column, definition) =>
      alterUnlessExists(
        table,
        'columns',
        `column_name = '${column}'`,
        `ADD COLUMN ${column} ${definition(TYPES)}, ALGORITHM = INSTANT`,
      ),
    addIndex: (table, index, spec) =>
      alterUnlessExists(
        table,
        'statistics',
        `index_name = '${table}_${index}'`,
        `ADD ${buildKey(`${table}_${index}`, spec)}, ALGORITHM = INPLACE, LOCK = NONE`,
      ),
  },
  buildRows: (columns) => buildValuesList(columns, mysql.now()),
  tableByIndex: (name, index, alias = '') => new Sql(`webhook_${name} ${alias} FORCE INDEX (webhook_${name}_${index})`),
  tableByPrimaryKey: (name) => new Sql(`webhook_${name} FORCE INDEX (PRIMARY)`),
  // Parentheses, since each derived table would cost a temporary table.
  selectForEach: (values, buildSelect) =>
    list(
      values.map((value) => sql`(${buildSelect(sql`${value}`)})`),
      ' UNION ALL ',
    ),
  epochMs: (time) => sql`(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', ${time}) DIV 1000)`,
  forUpdate: sql`FOR UPDATE`,
  now: (plusMs) =>
    plusMs ? sql`(UTC_TIMESTAMP(3) + INTERVAL ${Math.round(plusMs) * 1000} MICROSECOND)` : sql`UTC_TIMESTAMP(3)`,
  skipLocked: sql`FOR UPDATE SKIP LOCKED`,
  insertNew: (target, rows) => sql`INSERT IGNORE INTO ${target} ${rows}`,
  onConflict: (_table, _key, column, merge) =>
    sql`ON DUPLICATE KEY UPDATE ${column} = ${merge(column, sql`VALUES(${column})`)}`,
  concat: (left, right) => sql`CONCAT(${left}, ${right})`,
  send: sendToMysql,
  isConflict: (error) => [ERRNO.deadlock, ERRNO.recordChanged].includes(getErrorField(error, 'errno') as number),
  isLockTimeout: (error) => getErrorField(error, 'errno') === ERRNO.lockTimeout,
  isReadOnly: (error) => READ_ONLY_ERRNOS.has(getErrorField(error, 'errno')),
  isUniqueViolation: (error) => getErrorField(error, 'errno') === ERRNO.duplicate,
  isMissingTable: (error) => getErrorField(error, 'errno') === ERRNO.noSuchTable,
  isStatementError: (error) =>
    getErrorField(error, 'sqlState') !== undefined && STATEMENT_ERRORS.test(String(getErrorField(error, 'code'))),
  buildIdleTimeout,
  // Without autocommit a transaction starts by itself, which saves one round trip in four.
  handlerSession(idleMs, isolationLevel) {
    const { set, undo } = buildIdleTimeout(idleMs);
    return {
      enter: `${set}, @webhook_autocommit = @@SESSION.autocommit, SESSION autocommit = 0`,
      begin: isolationLevel && `SET TRANSACTION ISOLATION LEVEL ${isolationLevel}`,
      leave: `${undo}, SESSION autocommit = @webhook_autocommit`,
    };
  },
  server,
  destroyConnection: (connection) => (connection as { destroy(): void }).destroy(),
};
