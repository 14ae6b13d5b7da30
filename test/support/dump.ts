import type { TestApp } from './app.js';

const TABLE_QUERIES = {
  'better-sqlite3': "SELECT name FROM sqlite_master WHERE type = 'table'",
  postgres: 'SELECT table_name AS name FROM information_schema.tables WHERE table_schema = current_schema()',
  mysql: 'SELECT table_name AS name FROM information_schema.tables WHERE table_schema = DATABASE()',
};

/** Returns every value in the module's tables as one string, with a line for each row. */
export async function dumpTables({ dataSource, query }: TestApp): Promise<string> {
  const tables = await query(TABLE_QUERIES[dataSource.options.type] ?? TABLE_QUERIES.mysql);
  const lines: string[] = [];
  for (const { name } of tables.filter((table) => table.name.startsWith('webhook_'))) {
    for (const row of await query(`SELECT * FROM ${name}`)) lines.push(`${name} ${Object.values(row).join(' ')}`);
  }
  return lines.join('\n');
}
