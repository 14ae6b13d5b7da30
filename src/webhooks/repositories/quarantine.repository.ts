import { Injectable } from '@nestjs/common';
import { splitBytes } from '../common/byte-fields.js';
import { toDate } from '../common/time.js';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql, type Sql } from '../database/sql.js';
import { CHUNK_BYTES } from '../events/content.js';
import type { VerificationFailure } from '../providers/core/types.js';
import { whereTextEquals } from './access-paths.js';

interface QuarantineColumns {
  /** A UUID, to which the chunks and the ciphertext are bound. */
  request_key: string;
  source: string;
  tenant: string;
  reason: VerificationFailure['reason'];
  received_at: Date;
  byte_count: number;
  is_encrypted: number;
}

export type NewQuarantineRow = QuarantineColumns & { content: Buffer };
export type QuarantineRow = QuarantineColumns & { id: number };

export interface QuarantineCriteria {
  source?: string;
  tenant?: string;
  receivedBefore?: Date;
  /** Continues after this row id, in the order of the query. */
  afterId?: number;
  newestFirst?: boolean;
}

/** Must be the first statement of its transaction. It changes no row unless `condition` holds. */
function buildUsageLock({ dialect }: Database, addedBytes = 0, condition = sql`1 = 1`): Sql {
  return sql`UPDATE ${dialect.table('quarantine_usage')}
    SET byte_count = byte_count + ${addedBytes}, revision = revision + 1 WHERE id = 1 AND ${condition}`;
}

function buildChunkInserts(
  { dialect }: Database,
  rows: readonly Pick<NewQuarantineRow, 'request_key' | 'content'>[],
): Sql[] {
  const buildInsert = (values: Sql[]): Sql =>
    sql`INSERT INTO ${dialect.table('quarantine_chunks')} (request_key, ordinal, bytes) VALUES ${list(values)}`;
  const values = rows.flatMap(({ request_key: key, content }) =>
    splitBytes(content, Math.ceil(content.length / CHUNK_BYTES)).map(
      (bytes, ordinal) => sql`(${key}, ${ordinal}, ${bytes})`,
    ),
  );
  return values.length === rows.length ? [buildInsert(values)] : values.map((value) => buildInsert([value]));
}

/** Requests that failed verification. It uses the management connections, never those of ingestion. */
@Injectable()
export class QuarantineRepository {
  constructor(private readonly database: DatabaseService) {}

  /** Creates the usage row, and recounts it in case rows were deleted by hand. */
  async initialize(): Promise<void> {
    const db = this.database.management;
    const usage = db.dialect.table('quarantine_usage');
    await db.run(db.dialect.insertNew(sql`${usage} (id, byte_count, revision)`, sql`VALUES (1, 0, 0)`));
    await db.transact([
      buildUsageLock(db),
      sql`UPDATE ${usage} SET byte_count = (SELECT COALESCE(SUM(byte_count), 0) FROM ${db.dialect.table('quarantine')})`,
    ]);
  }

  async readUsedBytes(): Promise<number> {
    const db = this.database.management;
    const [row] = await db.rows<{ byte_count: number | string }>(
      sql`SELECT byte_count FROM ${db.dialect.table('quarantine_usage')}`,
    );
    return Number(row?.byte_count ?? 0);
  }

  /** Inserts all `rows`, or none if they would exceed `maxBytes`. Several rows must total at most `CHUNK_BYTES`. */
  async insertRequests(rows: readonly NewQuarantineRow[], maxBytes: number): Promise<boolean> {
    const db = this.database.management;
    const addedBytes = rows.reduce((sum, row) => sum + row.byte_count, 0);
    const values = rows.map(
      (row) => sql`(${row.request_key}, ${row.source}, ${row.tenant}, ${row.reason}, ${row.received_at},
        ${row.byte_count}, ${row.is_encrypted})`,
    );
    const { affected } = await db.transact([
      buildUsageLock(db, addedBytes, sql`byte_count <= ${maxBytes - addedBytes}`),
      sql`INSERT INTO ${db.dialect.table('quarantine')}
        (request_key, source, tenant, reason, received_at, byte_count, is_encrypted) VALUES ${list(values)}`,
      ...buildChunkInserts(db, rows),
    ]);
    return affected > 0;
  }

  async findRequests(criteria: QuarantineCriteria, limit: number): Promise<QuarantineRow[]> {
    const db = this.database.management;
    const { source, tenant, receivedBefore, afterId, newestFirst } = criteria;
    const conditions = [
      sql`1 = 1`,
      whereTextEquals(sql`source`, source),
      whereTextEquals(sql`tenant`, tenant),
      receivedBefore && sql`received_at < ${receivedBefore}`,
      afterId !== undefined && (newestFirst ? sql`id < ${afterId}` : sql`id > ${afterId}`),
    ];
    const order = receivedBefore ? sql`received_at` : newestFirst ? sql`id DESC` : sql`id`;
    const rows = await db.rows<QuarantineRow>(sql`
      SELECT id, request_key, source, tenant, reason, received_at, byte_count, is_encrypted
      FROM ${db.dialect.table('quarantine')} WHERE ${list(conditions.filter(Boolean), ' AND ')}
      ORDER BY ${order} LIMIT ${limit}`);
    return rows.map((row) => ({ ...row, id: Number(row.id), received_at: toDate(row.received_at) }));
  }

  /** Returns `undefined` if the request has been deleted. One statement, because `replaceContent` may run meanwhile. */
  async readContent({ id }: QuarantineRow): Promise<{ content: Buffer; isEncrypted: boolean } | undefined> {
    const db = this.database.management;
    const chunks = await db.rows<{ bytes: Buffer; is_encrypted: number }>(sql`
      SELECT bytes, is_encrypted FROM ${db.dialect.table('quarantine')} request
      JOIN ${db.dialect.table('quarantine_chunks')} chunk ON chunk.request_key = request.request_key
      WHERE request.id = ${id} ORDER BY ordinal`);
    const content = Buffer.concat(chunks.map(({ bytes }) => bytes));
    return chunks[0] && { content, isEncrypted: chunks[0].is_encrypted === 1 };
  }

  /** Replaces the content with `ciphertext`, unless the request has been deleted. */
  async replaceContent({ id, request_key }: QuarantineRow, ciphertext: Buffer): Promise<void> {
    const db = this.database.management;
    await db.transact([
      sql`UPDATE ${db.dialect.table('quarantine')} SET is_encrypted = 1 WHERE id = ${id}`,
      sql`DELETE FROM ${db.dialect.table('quarantine_chunks')} WHERE request_key = ${request_key}`,
      ...buildChunkInserts(db, [{ request_key, content: ciphertext }]),
    ]);
  }

  async deleteRequests(rows: readonly QuarantineRow[]): Promise<void> {
    if (rows.length === 0) return;
    const db = this.database.management;
    const table = db.dialect.table('quarantine');
    const isListed = sql`id IN (${list(rows.map(({ id }) => id))})`;
    await db.transact([
      buildUsageLock(db),
      sql`UPDATE ${db.dialect.table('quarantine_usage')}
        SET byte_count = byte_count - (SELECT COALESCE(SUM(byte_count), 0) FROM ${table} WHERE ${isListed})`,
      sql`DELETE FROM ${table} WHERE ${isListed}`,
      sql`DELETE FROM ${db.dialect.table('quarantine_chunks')}
        WHERE request_key IN (${list(rows.map((row) => row.request_key))})`,
    ]);
  }
}
