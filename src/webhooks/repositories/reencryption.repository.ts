import { Injectable } from '@nestjs/common';
import { splitBytes } from '../common/byte-fields.js';
import { DatabaseService } from '../database/database.service.js';
import type { TableName } from '../database/dialects/dialect.js';
import { list, sql, Sql } from '../database/sql.js';
import type { Chunk, Content } from '../events/content.js';
import { buildChunkInserts } from './chunks.js';
import { getChunkOwner, type ContentRow, type ContentTable } from './content.repository.js';
import { buildSearchKeyInserts, selectSearchKeySource } from './search-key-sql.js';

export interface ContentRewrite {
  row: ContentRow;
  /** Encrypted. */
  content: Content;
  search_digests: string | null;
}

/** A row's primary key as `id`, and the selected columns. */
export type TextRow = { id: number | string } & Record<string, string | null>;

export interface TextTable {
  table: TableName;
  /** Default: `id`. */
  key?: string;
  columns: readonly string[];
  where?: Sql;
}

/** A worker that has claimed the event expects `count` chunks, so the ciphertext is split into exactly that many. */
function toFixedChunks({ envelope, body }: Content, count: number): Chunk[] {
  const bodyChunks = splitBytes(body as Buffer, count - 1).map((bytes): Chunk => ({ part: 'body', bytes }));
  return [{ part: 'envelope', bytes: Buffer.from(envelope as string) }, ...bodyChunks];
}

/** Replaces stored values with their new ciphertexts, unless they were changed or removed meanwhile. */
@Injectable()
export class ReencryptionRepository {
  constructor(private readonly database: DatabaseService) {}

  /** Returns the rows after `afterKey`, in key order. */
  readRows(
    { table, key = 'id', columns, where }: TextTable,
    afterKey: number | string,
    limit: number,
  ): Promise<TextRow[]> {
    const db = this.database.management;
    const keyColumn = new Sql(key);
    return db.rows<TextRow>(sql`SELECT ${keyColumn} AS id, ${new Sql(columns.join(', '))} FROM ${db.dialect.table(table)}
      WHERE ${keyColumn} > ${afterKey} AND ${where ?? sql`1 = 1`} ORDER BY ${keyColumn} LIMIT ${limit}`);
  }

  /** Returns false if one of the changed columns no longer has its value in `row`. */
  async replaceTexts({ table, key = 'id' }: TextTable, row: TextRow, changes: [string, string][]): Promise<boolean> {
    const db = this.database.management;
    const assignments = changes.map(([column, value]) => sql`${new Sql(column)} = ${value}`);
    const conditions = changes.map(([column]) => sql`COALESCE(${new Sql(column)}, '') = ${row[column] ?? ''}`);
    const { affected } = await db.run(sql`UPDATE ${db.dialect.table(table)} SET ${list(assignments)}
      WHERE ${new Sql(key)} = ${row.id} AND ${list(conditions, ' AND ')}`);
    return affected > 0;
  }

  /** One transaction. A rewrite with chunks must be the only one. Content that was erased or pruned stays removed. */
  async replaceContents(table: ContentTable, rewrites: readonly ContentRewrite[]): Promise<number> {
    const [first] = rewrites;
    if (!first) return 0;
    const db = this.database.management;
    const { dialect } = db;
    const buildCase = (column: Sql, getValue: (rewrite: ContentRewrite) => unknown): Sql => {
      const branches = rewrites.map((rewrite) => sql`WHEN ${rewrite.row.id} THEN ${getValue(rewrite)}`);
      return sql`${column} = CASE id ${list(branches, ' ')} ELSE ${column} END`;
    };
    const { chunks } = first.row;
    const ids = list(rewrites.map(({ row }) => row.id));
    const assignments = [buildCase(sql`search_digests`, (rewrite) => rewrite.search_digests)];
    if (chunks === 0) {
      assignments.push(sql`envelope = ${first.content.envelope}, payload = NULL`);
      assignments.push(buildCase(sql`body`, ({ content }) => content.body));
    }
    const statements = [
      sql`UPDATE ${dialect.table(table)} SET ${list(assignments)}
        WHERE id IN (${ids}) AND ${chunks === 0 ? sql`envelope IS NOT NULL` : sql`chunks = ${chunks}`}`,
    ];
    if (chunks > 0) {
      const owner = sql`${getChunkOwner(table, first.row.id)}`;
      statements.push(sql`DELETE FROM ${dialect.table('chunks')} WHERE event = ${owner}`);
      statements.push(...buildChunkInserts(db, owner, toFixedChunks(first.content, chunks)));
    }
    if (table === 'events') {
      const source = selectSearchKeySource(dialect, sql`id IN (${ids})`);
      statements.push(sql`DELETE FROM ${dialect.table('search_keys')} WHERE event IN (${ids})`);
      statements.push(...buildSearchKeyInserts(dialect, source, rewrites));
    }
    return (await db.transact(statements)).affected;
  }
}
