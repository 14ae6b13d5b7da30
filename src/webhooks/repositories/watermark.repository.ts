import { Injectable } from '@nestjs/common';
import { computeDigest } from '../common/index-keys.js';
import { DatabaseService } from '../database/database.service.js';
import type { Dialect } from '../database/dialects/dialect.js';
import { list, sql, type Sql } from '../database/sql.js';

/** An ordering key: its hash, which includes source and tenant, and its indexed value. */
export interface OrderingKeyColumns {
  key_hash: string;
  ordering_key: string | null;
}

/** The newest event that was applied for one ordering key and one `skipStale` name. */
export interface Watermark {
  timeMs: number;
  /**
   * From `encodePosition`. Format 1 has none, and a process of that format advances only `timeMs`, which leaves a
   * position with an earlier time. Either way, no event at `timeMs` sorts before it.
   */
  position: string;
}

export interface WatermarkUpdate extends Watermark, OrderingKeyColumns {
  name: string;
}

/** Makes the time of any valid `Date` non-negative. */
const TIME_OFFSET_MS = 8_640_000_000_000_000n;

/** A fixed-width string that sorts by event time, then by rank (-1, 0 or 1), then by row id. */
export function encodePosition(timeMs: number, rank: number, rowId: number): string {
  const time = String(BigInt(timeMs) + TIME_OFFSET_MS).padStart(17, '0');
  return `${time}:${rank + 1}:${String(rowId).padStart(16, '0')}`;
}

export function getWatermarkName(keyHash: string, skipStaleName: string): string {
  return computeDigest(keyHash, skipStaleName);
}

export function isStale(event: Watermark, stored: Watermark | undefined): boolean {
  return stored !== undefined && (event.timeMs < stored.timeMs || event.position < stored.position);
}

/** Returns the upsert for `update`. It never moves a watermark backward. */
export function buildWatermarkUpsert(dialect: Dialect, update: WatermarkUpdate): Sql {
  const { name, timeMs, position, key_hash: keyHash, ordering_key: orderingKey } = update;
  const table = dialect.table('marks');
  const selectGreater = (stored: Sql, added: Sql): Sql =>
    sql`CASE WHEN ${stored} >= ${added} THEN ${stored} ELSE ${added} END`;
  return sql`INSERT INTO ${table} (mark, newest_ms, newest_position, key_hash, ordering_key)
    VALUES (${name}, ${timeMs}, ${position}, ${keyHash}, ${orderingKey})
    ${dialect.onConflict(table, sql`mark`, sql`newest_ms`, selectGreater)},
    newest_position = ${selectGreater(sql`${table}.newest_position`, sql`${position}`)},
    key_hash = ${keyHash}, ordering_key = ${orderingKey}`;
}

/** The newest applied event of each ordering key, for `skipStale`. */
@Injectable()
export class WatermarkRepository {
  constructor(private readonly database: DatabaseService) {}

  /** Returns the stored watermark for each name, in input order. */
  async readWatermarks(names: readonly string[]): Promise<(Watermark | undefined)[]> {
    const db = this.database.worker;
    const rows = await db.rows<{ mark: string; newest_ms: number | string; newest_position: string | null }>(
      sql`SELECT mark, newest_ms, newest_position FROM ${db.dialect.table('marks')} WHERE mark IN (${list(names)})`,
    );
    const watermarks = new Map(
      rows.map((row) => [row.mark, { timeMs: Number(row.newest_ms), position: row.newest_position ?? '' }]),
    );
    return names.map((name) => watermarks.get(name));
  }
}
