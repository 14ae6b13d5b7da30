import type { DataSource } from 'typeorm';
import type { Connections } from './database.js';
import type { Dialect } from './dialects/dialect.js';
import { mysql } from './dialects/mysql.js';
import { postgres } from './dialects/postgres.js';
import { sqlite } from './dialects/sqlite.js';
import { ServerConnections } from './server-connections.js';
import { SqliteConnection } from './sqlite-connection.js';

/** The dialect for one of TypeORM's database types. */
export function getDialect(type: string, schema?: string): Dialect {
  if (type === 'mysql' || type === 'mariadb') return mysql;
  if (type === 'postgres') return postgres(schema);
  if (type === 'better-sqlite3') return sqlite;
  throw new Error(`The database type "${type}" is not supported. Use mysql, mariadb, postgres or better-sqlite3.`);
}

export async function connect(app: DataSource, poolSize: number): Promise<Connections> {
  const dialect = getDialect(app.options.type);
  return dialect.name === 'sqlite' ? SqliteConnection.open(app) : ServerConnections.open(app.options, poolSize);
}
