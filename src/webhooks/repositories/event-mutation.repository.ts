import type { Database } from '../database/database.js';
import { list, sql, unindexed, type Sql } from '../database/sql.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { CLEARED } from './access-paths.js';
import { buildSearchKeyCleanup } from './search-key-sql.js';

/** Events to change, provided that they still have one of these statuses. */
export interface EventSelection {
  ids: readonly number[];
  statuses: readonly WebhookStatus[];
}

export const DROP_CONTENT = sql`envelope = NULL, payload = NULL, body = NULL, chunks = 0, search_digests = NULL`;

export function whereSelected({ ids, statuses }: EventSelection, condition = sql`1 = 1`): Sql {
  return sql`id IN (${list(ids)}) AND ${unindexed(sql`status IN (${list(statuses)}) AND ${condition}`)}`;
}

/** Runs statements that remove content or rows, and deletes their chunks and search keys in the same transaction. */
export async function runAndDeleteContent(db: Database, ids: readonly number[], ...statements: Sql[]): Promise<number> {
  const [events, chunks] = [db.dialect.table('events'), db.dialect.table('chunks')];
  const result = await db.transact([
    ...statements,
    sql`DELETE FROM ${chunks} WHERE event IN (${list(ids)})
      AND COALESCE((SELECT chunks FROM ${events} WHERE id = ${chunks}.event), 0) = 0`,
    buildSearchKeyCleanup(db.dialect, ids),
  ]);
  return result.affected;
}

/** For the transition that erases these events. */
export function buildErasure({ dialect }: Database, whereChanged: Sql): Sql[] {
  const events = dialect.table('events');
  return [
    sql`UPDATE ${events} SET ${DROP_CONTENT}, last_error = NULL, encrypted_error = NULL, cleared = ${CLEARED.erased} WHERE ${whereChanged}`,
    ...(['chunks', 'search_keys'] as const).map(
      (table) =>
        sql`DELETE FROM ${dialect.table(table)} WHERE event IN (SELECT id FROM ${events} WHERE ${whereChanged})`,
    ),
  ];
}
