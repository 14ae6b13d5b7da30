import { list, NOTHING, sql, type Sql } from '../sql.js';
import type { ColumnValues, Dialect } from './dialect.js';

/** The syntax that PostgreSQL and SQLite share. */
export const standardSql: Pick<Dialect, 'insertNew' | 'onConflict' | 'concat'> = {
  insertNew: (target, rows, returning) =>
    sql`INSERT INTO ${target} ${rows} ON CONFLICT DO NOTHING ${returning ? sql`RETURNING ${returning}` : NOTHING}`,
  onConflict: (table, key, column, merge) =>
    sql`ON CONFLICT (${key}) DO UPDATE SET ${column} = ${merge(sql`${table}.${column}`, sql`excluded.${column}`)}`,
  concat: (left, right) => sql`${left} || ${right}`,
};

/** SQLite allows 500 terms in one compound SELECT, so larger unions are nested. */
const MAX_UNION_TERMS = 200;

export function buildUnion(selects: readonly Sql[]): Sql {
  if (selects.length > MAX_UNION_TERMS) {
    const middle = selects.length >> 1;
    return buildUnion([buildUnion(selects.slice(0, middle)), buildUnion(selects.slice(middle))]);
  }
  return list(
    selects.map((select) => sql`SELECT * FROM (${select}) term`),
    ' UNION ALL ',
  );
}

export function buildValuesList(columns: readonly ColumnValues[], now: Sql): Sql {
  const rows = columns[0]?.values.map((_value, index) =>
    list(columns.map(({ type, values }) => (type === 'time' && values[index] === 'now' ? now : values[index]))),
  );
  return sql`VALUES (${list(rows ?? [], '),(')})`;
}
