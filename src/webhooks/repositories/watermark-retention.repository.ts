import { Injectable } from '@nestjs/common';
import { toDate } from '../common/time.js';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql, type Sql } from '../database/sql.js';
import { PRUNE_BATCH_SIZE } from './retention.repository.js';
import { getWatermarkName, type OrderingKeyColumns } from './watermark.repository.js';

export interface KeyedEvent extends OrderingKeyColumns {
  id: number;
  occurredAtMs: number;
}

interface EventRow {
  id: number | string;
  key_hash: string | null;
  ordering_key: string | null;
  occurred_at: Date | string | null;
}

async function readEvents(db: Database, condition: Sql): Promise<{ events: KeyedEvent[]; lastId?: number }> {
  const rows = await db.rows<EventRow>(sql`SELECT id, key_hash, ordering_key, occurred_at
    FROM ${db.dialect.table('events')} WHERE ${condition} ORDER BY id LIMIT ${PRUNE_BATCH_SIZE}`);
  const events = rows.flatMap(({ id, key_hash, ordering_key, occurred_at: time }) =>
    key_hash === null
      ? []
      : { id: Number(id), key_hash, ordering_key, occurredAtMs: time === null ? Infinity : toDate(time).getTime() },
  );
  return { events, lastId: rows.length === PRUNE_BATCH_SIZE ? Number(rows.at(-1)?.id) : undefined };
}

/** Deletes the watermarks of ordering keys that have no event. */
@Injectable()
export class WatermarkRetentionRepository {
  constructor(private readonly database: DatabaseService) {}

  /** Returns the events among one batch of `ids` that have an ordering key. */
  async readKeyedEvents(ids: readonly number[]): Promise<KeyedEvent[]> {
    return (await readEvents(this.database.management, sql`id IN (${list(ids)})`)).events;
  }

  /** Returns the keyed events in the batch of rows after `afterId`. `lastId` is undefined for the last batch. */
  scanKeyedEvents(afterId: number): ReturnType<typeof readEvents> {
    return readEvents(this.database.management, sql`id > ${afterId}`);
  }

  /**
   * Stores the ordering key on each format-1 watermark of these keys, which has only a digest of key and name.
   * Returns the names of all their watermarks.
   */
  async linkWatermarks(keys: readonly OrderingKeyColumns[], skipStaleName: string): Promise<string[]> {
    const db = this.database.management;
    if (keys.length === 0) return [];
    const table = db.dialect.table('marks');
    const keysByName = new Map(keys.map((key) => [getWatermarkName(key.key_hash, skipStaleName), key]));
    const buildCase = (column: keyof OrderingKeyColumns): Sql => {
      const branches = [...keysByName].map(([name, key]) => sql`WHEN ${name} THEN ${key[column]}`);
      return sql`CASE mark ${list(branches, ' ')} END`;
    };
    const names = [...keysByName.keys()];
    await db.run(sql`UPDATE ${table} SET key_hash = ${buildCase('key_hash')}, ordering_key = ${buildCase('ordering_key')}
    WHERE mark IN (${list(names)}) AND key_hash IS NULL`);
    return names;
  }

  async hasUnlinkedWatermarks(): Promise<boolean> {
    const db = this.database.management;
    return (
      (await db.rows(sql`SELECT mark FROM ${db.dialect.table('marks')} WHERE key_hash IS NULL LIMIT 1`)).length > 0
    );
  }

  /** Returns the batch of watermark names that follows `afterName`. */
  async listWatermarkNames(afterName: string): Promise<string[]> {
    const db = this.database.management;
    const rows = await db.rows<{ mark: string }>(sql`SELECT mark FROM ${db.dialect.table('marks')}
    WHERE mark > ${afterName} ORDER BY mark LIMIT ${PRUNE_BATCH_SIZE}`);
    return rows.map(({ mark }) => mark);
  }

  /** Deletes those of `names` whose key has no event, and those without a key that are older than `unlinkedCutoffMs`. */
  async deleteOrphanedWatermarks(names: readonly string[], unlinkedCutoffMs?: number): Promise<void> {
    const db = this.database.management;
    if (names.length === 0) return;
    const table = db.dialect.table('marks');
    const isExpired = unlinkedCutoffMs === undefined ? sql`1 = 0` : sql`newest_ms < ${unlinkedCutoffMs}`;
    const orphans = await db.rows<{ mark: string; newest_ms: number | string; newest_position: string | null }>(sql`
    SELECT mark, newest_ms, newest_position FROM ${table} watermark WHERE mark IN (${list(names)}) AND (
      (key_hash IS NULL AND ${isExpired}) OR (key_hash IS NOT NULL AND (SELECT 1 FROM ${db.dialect.tableByIndex('events', 'key')}
        WHERE ordering_key = watermark.ordering_key AND key_hash = watermark.key_hash LIMIT 1) IS NULL))`);
    if (orphans.length === 0) return;
    // A watermark that has advanced since the query belongs to a new event.
    const unchanged = orphans.map(
      (row) => sql`(mark = ${row.mark} AND newest_ms = ${Number(row.newest_ms)}
      AND COALESCE(newest_position, '') = ${row.newest_position ?? ''})`,
    );
    await db.run(sql`DELETE FROM ${table} WHERE ${list(unchanged, ' OR ')}`);
  }
}
