import type { Database } from '../database/database.js';
import { sql, type Sql } from '../database/sql.js';
import { MissingContentError, NO_CONTENT, type Chunk, type Content } from '../events/content.js';

/** `owner` is the SQL expression for the `event` column. */
export function buildChunkInserts({ dialect }: Database, owner: Sql, chunks: readonly Chunk[]): Sql[] {
  return chunks.map(
    ({ part, bytes }, ordinal) =>
      sql`INSERT INTO ${dialect.table('chunks')} (event, ordinal, part, bytes) VALUES (${owner}, ${ordinal}, ${part}, ${bytes})`,
  );
}

/** Returns the content of an event that was too large for its row. */
export async function loadChunks(db: Database, id: number, count: number): Promise<Content> {
  const chunks = await db.rows<Chunk>(
    sql`SELECT part, bytes FROM ${db.dialect.table('chunks')} WHERE event = ${id} ORDER BY ordinal`,
  );
  if (chunks.length !== count)
    throw new MissingContentError(`event ${id} has ${chunks.length} of its ${count} rows in webhook_chunks`);
  const joinPart = (part: keyof Content): Buffer | null => {
    const buffers = chunks.filter((chunk) => chunk.part === part).map((chunk) => chunk.bytes);
    return buffers.length > 0 ? Buffer.concat(buffers) : null;
  };
  return {
    envelope: joinPart('envelope')?.toString() ?? null,
    payload: joinPart('payload')?.toString() ?? null,
    body: joinPart('body'),
  };
}

/** Like `loadChunks`, but returns `NO_CONTENT` if chunks are missing, as after a concurrent erase. */
export function loadChunksIfPresent(db: Database, id: number, count: number): Promise<Content> {
  return loadChunks(db, id, count).catch((error: unknown) => {
    if (error instanceof MissingContentError) return NO_CONTENT;
    throw error;
  });
}
