import { Injectable } from '@nestjs/common';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql, type Sql } from '../database/sql.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getRowContext } from '../encryption/contexts.js';
import { CHUNK_BYTES, getContentBytes, NO_CONTENT, toChunks, type Content } from '../events/content.js';
import { whereTextEquals } from './access-paths.js';
import { buildChunkInserts, loadChunks } from './chunks.js';
import type { Identity, NewRow } from './event-insert.repository.js';
import { DROP_CONTENT } from './event-mutation.repository.js';

// The chunks of a large conflict are in the chunks table, under the negated id of the conflict.

export interface ConflictRow extends Identity, Content {
  id: number;
  original_event: number;
  accepted_event: number | null;
  content_hash: string;
  search_digests: string | null;
  type: string;
  ordering_key: string | null;
  key_hash: string | null;
  event_rank: number;
  occurred_at: Date | string | null;
  received_at: Date | string;
  /** 0 once the content is pruned, or moved to the accepted event. */
  content_bytes: number;
  chunks: number;
}

export interface ConflictCriteria {
  id?: number;
  beforeId?: number;
  originalIds?: readonly number[];
  source?: string;
  tenant?: string;
  eventId?: string;
  orderingKey?: string;
  from?: Date;
  to?: Date;
  accepted?: boolean;
  hasContent?: boolean;
}

const RELEASE_CONTENT = sql`${DROP_CONTENT}, content_bytes = 0, slot = NULL`;

function whereConflicts(criteria: ConflictCriteria): Sql {
  const { id, beforeId, originalIds, from, to, accepted, hasContent } = criteria;
  const conditions = [
    sql`1 = 1`,
    id !== undefined && sql`id = ${id}`,
    beforeId !== undefined && sql`id < ${beforeId}`,
    originalIds && sql`original_event IN (${list(originalIds)})`,
    whereTextEquals(sql`source`, criteria.source),
    whereTextEquals(sql`tenant`, criteria.tenant),
    whereTextEquals(sql`event_id`, criteria.eventId),
    whereTextEquals(sql`ordering_key`, criteria.orderingKey),
    from && sql`received_at >= ${from}`,
    to && sql`received_at < ${to}`,
    accepted !== undefined && (accepted ? sql`accepted_event IS NOT NULL` : sql`accepted_event IS NULL`),
    hasContent && sql`content_bytes > 0`,
  ];
  return list(conditions.filter(Boolean), ' AND ');
}

export type ConflictSlot = Pick<ConflictRow, 'content_hash'> & { slot: number | null };

/** Runs `statement` on the conflicts `ids`, and deletes their chunks in the same transaction. */
async function runAndDeleteChunks(db: Database, ids: readonly number[], statement: Sql): Promise<void> {
  await db.transact([
    sql`${statement} WHERE id IN (${list(ids)})`,
    sql`DELETE FROM ${db.dialect.table('chunks')} WHERE event IN (${list(ids.map((id) => -id))})`,
  ]);
}

const REMOVAL_BATCH_SIZE = 200;

/** Deliveries that have the id of a stored event and different content (G12). */
@Injectable()
export class ConflictRepository {
  constructor(
    private readonly database: DatabaseService,
    private readonly cipher: CipherService,
  ) {}

  /** Newest first. Content larger than `maxContentBytes` is returned as null. */
  async findConflicts(criteria: ConflictCriteria, limit: number, maxContentBytes = 0): Promise<ConflictRow[]> {
    const db = this.database.management;
    const content = [sql`envelope`, sql`payload`, sql`body`].map(
      (column) => sql`CASE WHEN content_bytes <= ${maxContentBytes} THEN ${column} END AS ${column}`,
    );
    const rows = await db.rows<ConflictRow>(sql`SELECT id, original_event, accepted_event, content_hash, source, tenant,
      event_id, id_scope, type, ordering_key, key_hash, event_rank, occurred_at, received_at, content_bytes, chunks,
      search_digests, ${list(content)}
    FROM ${db.dialect.table('conflicts')} WHERE ${whereConflicts(criteria)} ORDER BY id DESC LIMIT ${limit}`);
    return rows.map((row) => ({
      ...row,
      ...this.decryptContent(row, row),
      id: Number(row.id),
      original_event: Number(row.original_event),
      accepted_event: row.accepted_event === null ? null : Number(row.accepted_event),
    }));
  }

  async readConflict(id: number): Promise<ConflictRow | undefined> {
    const [row] = await this.findConflicts({ id }, 1, CHUNK_BYTES);
    if (!row?.chunks) return row;
    return { ...row, ...this.decryptContent(await loadChunks(this.database.management, -id, row.chunks), row) };
  }

  /** Returns the conflicts of each original event, in input order. */
  async readConflictSlots(originalIds: readonly number[]): Promise<ConflictSlot[][]> {
    const db = this.database.ingestion;
    const rows = await db.rows<ConflictSlot & { original_event: number | string }>(sql`
    SELECT original_event, content_hash, slot FROM ${db.dialect.table('conflicts')}
    WHERE original_event IN (${list([...new Set(originalIds)])})`);
    const rowsByOriginal = Map.groupBy(rows, (row) => Number(row.original_event));
    return originalIds.map((id) => rowsByOriginal.get(id) ?? []);
  }

  /** Returns false if the original event already has a conflict with this `contentHash` or this `slot`. */
  async insertConflict(
    row: NewRow,
    { originalId, contentHash, slot }: { originalId: number; contentHash: string; slot: number },
  ): Promise<boolean> {
    const db = this.database.ingestion;
    const { dialect } = db;
    const table = dialect.table('conflicts');
    const byteCount = getContentBytes(row);
    const content = this.cipher.encryptContent(row, getRowContext('conflicts', row));
    const chunks = byteCount > CHUNK_BYTES ? toChunks(content) : [];
    const { envelope, payload, body } = chunks.length > 0 ? NO_CONTENT : content;
    const owner = sql`(SELECT -id FROM ${table} WHERE original_event = ${originalId} AND content_hash = ${contentHash})`;
    const { affected } = await db.transact([
      dialect.insertNew(
        sql`${table} (original_event, content_hash, slot, source, tenant, event_id, id_scope, type, ordering_key,
        key_hash, event_rank, occurred_at, received_at, content_bytes, chunks, search_digests, envelope, payload, body)`,
        sql`VALUES (${originalId}, ${contentHash}, ${slot}, ${row.source}, ${row.tenant}, ${row.event_id},
        ${row.id_scope}, ${row.type}, ${row.ordering_key}, ${row.key_hash}, ${row.event_rank}, ${row.occurred_at},
        ${dialect.now()}, ${byteCount}, ${chunks.length}, ${row.search_digests}, ${envelope}, ${payload}, ${body})`,
      ),
      ...buildChunkInserts(db, owner, chunks),
    ]);
    return affected > 0;
  }

  /** The row stays, so that an equal delivery is a duplicate. The accepted event has the content. */
  markConflictAccepted(id: number, eventRowId: number): Promise<void> {
    const db = this.database.management;
    const table = db.dialect.table('conflicts');
    return runAndDeleteChunks(db, [id], sql`UPDATE ${table} SET accepted_event = ${eventRowId}, ${RELEASE_CONTENT}`);
  }

  /** Removes the content, or the whole row, of each conflict that meets `criteria` and `matches`. */
  async removeConflicts(
    part: 'content' | 'row',
    criteria: ConflictCriteria,
    matches: (row: ConflictRow) => boolean | Promise<boolean> = () => true,
  ): Promise<void> {
    const db = this.database.management;
    const table = db.dialect.table('conflicts');
    const statement = part === 'row' ? sql`DELETE FROM ${table}` : sql`UPDATE ${table} SET ${RELEASE_CONTENT}`;
    let rows: ConflictRow[] = [];
    do {
      const page = { ...criteria, hasContent: part === 'content', beforeId: rows.at(-1)?.id };
      rows = await this.findConflicts(page, REMOVAL_BATCH_SIZE);
      const ids: number[] = [];
      for (const row of rows) if (await matches(row)) ids.push(row.id);
      if (ids.length > 0) await runAndDeleteChunks(db, ids, statement);
    } while (rows.length === REMOVAL_BATCH_SIZE);
  }

  private decryptContent(stored: Content, row: Identity): Content {
    return this.cipher.decryptContent(stored, getRowContext('conflicts', row));
  }
}
