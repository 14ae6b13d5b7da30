import { Injectable } from '@nestjs/common';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql } from '../database/sql.js';
import { CHUNK_BYTES, type Content } from '../events/content.js';
import { loadChunksIfPresent } from './chunks.js';
import type { Identity } from './event-insert.repository.js';

/** Larger content is read one row at a time, which bounds the memory of a query. */
const MAX_BATCHED_BYTES = 32 * 1024;

export type ContentTable = 'events' | 'conflicts';

/** The content as it is stored, which may be encrypted. */
export interface ContentRow extends Identity, Content {
  id: number;
  chunks: number;
}

/** Returns the `event` column of a row's chunks. */
export const getChunkOwner = (table: ContentTable, id: number): number => (table === 'events' ? id : -id);

async function selectContents(
  db: Database,
  table: ContentTable,
  ids: readonly number[],
  maxBytes: number,
): Promise<Map<number, ContentRow & { byte_count: number }>> {
  const columns = [sql`envelope`, sql`payload`, sql`body`];
  const byteCount = list(
    columns.map((column) => sql`COALESCE(OCTET_LENGTH(${column}), 0)`),
    ' + ',
  );
  const rows = await db.rows<ContentRow & { byte_count: number }>(sql`
    SELECT id, source, tenant, event_id, id_scope, chunks, ${byteCount} AS byte_count,
      ${list(columns.map((column) => sql`CASE WHEN ${byteCount} <= ${maxBytes} THEN ${column} END AS ${column}`))}
    FROM ${db.dialect.table(table)} WHERE id IN (${list(ids)})`);
  return new Map(rows.map((row) => [(row.id = Number(row.id)), row]));
}

/** Reads the content of many events or conflicts in bounded memory. */
@Injectable()
export class ContentRepository {
  constructor(private readonly database: DatabaseService) {}

  /** Yields the rows in the order of `ids`, with their chunks joined. It skips deleted rows. */
  async *readContents(table: ContentTable, ids: readonly number[]): AsyncGenerator<ContentRow> {
    if (ids.length === 0) return;
    const db = this.database.management;
    const rowsById = await selectContents(db, table, ids, MAX_BATCHED_BYTES);
    for (const id of ids) {
      let row = rowsById.get(id);
      if (row && row.byte_count > MAX_BATCHED_BYTES)
        row = (await selectContents(db, table, [id], 2 * CHUNK_BYTES)).get(id);
      if (row?.chunks) yield { ...row, ...(await loadChunksIfPresent(db, getChunkOwner(table, id), row.chunks)) };
      else if (row) yield row;
    }
  }
}
