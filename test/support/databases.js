import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import mysql from 'mysql2/promise';
import pg from 'pg';

/** Runs one statement on a new connection, and returns its rows. */
export async function queryOnce(url, statement) {
  if (url.startsWith('postgres')) {
    const client = new pg.Client(url).on('error', () => {});
    await client.connect();
    return client
      .query(statement)
      .then(({ rows }) => rows)
      .finally(() => client.end());
  }
  // mysql2 would connect any other URL to its default port.
  if (!/^(mysql|mariadb):/.test(url)) throw new Error(`queryOnce needs the URL of a database server, not ${url}.`);
  const connection = await mysql.createConnection(url);
  return connection
    .query(statement)
    .then(([rows]) => rows)
    .finally(() => connection.destroy());
}

/** TypeORM's options for a URL that `createDatabase` returned. */
export function getConnectionOptions(url) {
  const [type] = url.split(':');
  if (type === 'sqlite') return { type: 'better-sqlite3', database: url.slice('sqlite:'.length), enableWAL: true };
  return type.startsWith('postgres') ? { type: 'postgres', url } : { type, url, timezone: 'Z' };
}

/** Creates an empty database on the server at `serverUrl`, or an SQLite file if `serverUrl` is undefined. */
export async function createDatabase(serverUrl) {
  if (!serverUrl) {
    const directory = mkdtempSync(join(tmpdir(), 'webhook-inbox-sqlite-'));
    return {
      url: `sqlite:${join(directory, 'test.sqlite')}`,
      drop: async () => rmSync(directory, { recursive: true, force: true }),
    };
  }
  const name = `inbox_test_${randomBytes(6).toString('hex')}`;
  await queryOnce(serverUrl, `CREATE DATABASE ${name}`);
  const url = Object.assign(new URL(serverUrl), { pathname: `/${name}` }).href;
  const forceClause = serverUrl.startsWith('postgres') ? 'WITH (FORCE)' : '';
  return { url, drop: () => queryOnce(serverUrl, `DROP DATABASE ${name} ${forceClause}`) };
}
