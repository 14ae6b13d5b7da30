import type { Dialect } from '../database/dialects/dialect.js';
import { list, sql, type Sql } from '../database/sql.js';

// An event's `search_digests` column is the concatenation of its digests. `webhook_search_keys` indexes them.

const DIGEST_LENGTH = 22;

export function splitDigests(searchDigests: string | null): string[] {
  return searchDigests?.match(new RegExp(`.{${DIGEST_LENGTH}}`, 'g')) ?? [];
}

/** The `source` of `buildSearchKeyInserts` for the events that meet `condition`. */
export function selectSearchKeySource(dialect: Dialect, condition: Sql): Sql {
  return sql`(SELECT id, received_at, search_digests FROM ${dialect.table('events')} WHERE ${condition}) indexed_events`;
}

/**
 * Indexes the events of `source`, a table expression with `id`, `received_at` and `search_digests`. `rows` are the
 * values that were written, and only size the statement. Returns no statement if none has a digest.
 */
export function buildSearchKeyInserts(
  dialect: Dialect,
  source: Sql,
  rows: readonly { search_digests: string | null }[],
): Sql[] {
  const maxLength = Math.max(0, ...rows.map((row) => row.search_digests?.length ?? 0));
  if (maxLength === 0) return [];
  const starts = Array.from(
    { length: maxLength / DIGEST_LENGTH },
    (_, index) => sql`SELECT ${index * DIGEST_LENGTH + 1} AS digest_start`,
  );
  return [
    dialect.insertNew(
      sql`${dialect.table('search_keys')} (event, digest, received_at)`,
      sql`SELECT id, SUBSTR(search_digests, digest_start, ${DIGEST_LENGTH}), received_at
        FROM ${source} CROSS JOIN (${list(starts, ' UNION ALL ')}) starts WHERE digest_start < LENGTH(search_digests)`,
    ),
  ];
}

/** Deletes the index entries of those of the events `ids` that are deleted or have no `search_digests`. */
export function buildSearchKeyCleanup(dialect: Dialect, ids: readonly number[]): Sql {
  const table = dialect.table('search_keys');
  return sql`DELETE FROM ${table} WHERE event IN (${list(ids)})
    AND (SELECT search_digests FROM ${dialect.table('events')} WHERE id = ${table}.event) IS NULL`;
}
