import { buildCreateIndex, createTableThenIndexes, type ColumnTypes } from '../../store/schema.js';
import { NOTHING, sql, Sql } from '../sql.js';
import { getErrorField, type Dialect } from './dialect.js';
import { sendToSqlite } from './drivers.js';
import { buildUnion, buildValuesList, standardSql } from './standard.js';

const TYPES: ColumnTypes = {
  // AUTOINCREMENT, so that a pruned event's id is never reused.
  serialKey: 'INTEGER PRIMARY KEY AUTOINCREMENT',
  label: () => 'TEXT',
  oneOf: () => 'TEXT',
  time: 'DATETIME',
  text: 'TEXT',
  bytes: 'BLOB',
};

export const sqlite: Dialect = {
  ...standardSql,
  name: 'sqlite',
  table: (name) => new Sql(`webhook_${name}`),
  createTable: (table) => createTableThenIndexes(table, table.name, TYPES),
  alter: {
    addColumn(table, column, definition) {
      const statement = `ALTER TABLE ${table} ADD COLUMN ${column} ${definition(TYPES)}`;
      return {
        script: `-- SQLite has no conditional form. If the column exists, this fails with "duplicate column name" and changes nothing.\n${statement}`,
        async apply(send) {
          const { rows } = await send(sql`SELECT 1 FROM pragma_table_xinfo(${table}) WHERE name = ${column}`);
          if (rows.length === 0) await send(new Sql(statement));
        },
      };
    },
    addIndex: (table, index, spec) => ({ script: buildCreateIndex(`${table}_${index}`, table, spec) }),
  },
  buildRows: (columns) => buildValuesList(columns, sqlite.now()),
  tableByIndex: (name, index, alias = '') => new Sql(`webhook_${name} ${alias} INDEXED BY webhook_${name}_${index}`),
  tableByPrimaryKey: (name) => new Sql(`webhook_${name}`),
  selectForEach: (values, buildSelect) => buildUnion(values.map((value) => buildSelect(sql`${value}`))),
  epochMs: (time) => sql`CAST(ROUND((julianday(${time}) - 2440587.5) * 86400000) AS INTEGER)`,
  now: (plusMs = 0) => new Sql(`strftime('%Y-%m-%d %H:%M:%f', 'now', '${(plusMs / 1000).toFixed(3)} seconds')`),
  skipLocked: NOTHING,
  send: async (connection, statement) => sendToSqlite(connection, statement),
  isConflict: (error) => String(getErrorField(error, 'code')).startsWith('SQLITE_BUSY'),
  isLockTimeout: () => false,
  isReadOnly: (error) => String(getErrorField(error, 'code')).startsWith('SQLITE_READONLY'),
  isUniqueViolation: (error) => getErrorField(error, 'code') === 'SQLITE_CONSTRAINT_UNIQUE',
  isMissingTable: (error) => String(getErrorField(error, 'message')).includes('no such table'),
  isStatementError: (error) => /^SQLITE_(CONSTRAINT|TOOBIG)/.test(String(getErrorField(error, 'code'))),
  buildIdleTimeout: () => undefined,
  handlerSession: () => ({ begin: 'BEGIN' }),
  // The one connection is the app's too, and a rollback suffices.
  destroyConnection: () => undefined,
};
