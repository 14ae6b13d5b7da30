import { Injectable } from '@nestjs/common';
import { DatabaseService } from '../database/database.service.js';
import type { Dialect } from '../database/dialects/dialect.js';
import { list, sql, unindexed, type Sql } from '../database/sql.js';
import type { JobId } from '../events/job.js';
import { createCaseBuilder, whereJobs } from './job-sql.js';

/**
 * One of the `limit` numbered slots of a `concurrency` or `throttle` key. A concurrency permit lasts as long as its
 * job's lease, and a throttle permit until it expires, so neither has to be released.
 */
export interface Permit extends JobId {
  limitKey: string;
  slot: number;
  /** Set for a throttle permit. */
  expiresInMs?: number;
}

export interface TakenPermit {
  limitKey: string;
  slot: number;
  /** Infinity for a concurrency permit. */
  remainingMs: number;
}

function whereTaken(dialect: Dialect): Sql {
  const permits = dialect.table('permits');
  return sql`CASE WHEN expires_at IS NULL THEN (SELECT COUNT(*) FROM ${dialect.table('jobs')} job
      WHERE job.event = ${permits}.event AND job.ordinal = ${permits}.ordinal AND job.lease = ${permits}.lease)
    WHEN expires_at > ${dialect.now()} THEN 1 ELSE 0 END = 1`;
}

/** For the claim's script: takes the permits of the jobs that were claimed under `lease`. */
export function buildPermitWrites(dialect: Dialect, permits: readonly Permit[], lease: number): Sql[] {
  if (permits.length === 0) return [];
  const table = dialect.table('permits');
  const limitKeys = [...new Set(permits.map(({ limitKey }) => limitKey))];
  const groups = Map.groupBy(permits, ({ ordinal, expiresInMs }) => `${ordinal} ${expiresInMs}`).values();
  const inserts = groups.map((group) => {
    const buildCase = createCaseBuilder(sql`event`, group, ({ event }) => event);
    const [{ expiresInMs }] = group as [Permit];
    return sql`INSERT INTO ${table} (limit_key, slot, event, ordinal, lease, expires_at)
      SELECT ${buildCase((permit) => permit.limitKey)}, ${buildCase((permit) => permit.slot)}, event, ordinal, lease,
        ${expiresInMs === undefined ? null : dialect.now(expiresInMs)}
      FROM ${dialect.table('jobs')} WHERE ${whereJobs(group)} AND lease = ${lease}`;
  });
  return [
    sql`DELETE FROM ${table} WHERE limit_key IN (${list(limitKeys)}) AND NOT (${whereTaken(dialect)})`,
    ...inserts,
  ];
}

@Injectable()
export class PermitRepository {
  constructor(private readonly database: DatabaseService) {}

  async findTakenPermits(limitKeys: readonly string[]): Promise<Map<string, TakenPermit[]>> {
    if (limitKeys.length === 0) return new Map();
    const db = this.database.worker;
    const { dialect } = db;
    const rows = await db.rows<{ limit_key: string; slot: number; remaining_ms: unknown }>(sql`
      SELECT limit_key, slot, ${dialect.epochMs(sql`expires_at`)} - ${dialect.epochMs(dialect.now())} AS remaining_ms
      FROM ${dialect.table('permits')} WHERE limit_key IN (${list(limitKeys)}) AND ${whereTaken(dialect)}`);
    const permits = rows.map((row) => ({
      limitKey: row.limit_key,
      slot: Number(row.slot),
      remainingMs: Number(row.remaining_ms ?? Infinity),
    }));
    return Map.groupBy(permits, ({ limitKey }) => limitKey);
  }

  /** Counts each throttle permit's period from now, since its handler has started. */
  async startPeriods(permits: readonly (Permit & { lease: number; periodMs: number })[]): Promise<void> {
    const db = this.database.worker;
    const { dialect } = db;
    const statements = [...Map.groupBy(permits, ({ periodMs }) => periodMs)].map(([periodMs, group]) => {
      const conditions = group.map(
        ({ limitKey, slot, lease }) => sql`(limit_key = ${limitKey} AND slot = ${slot} AND lease = ${lease})`,
      );
      // The clock is truncated to milliseconds, which must not shorten the period.
      return sql`UPDATE ${dialect.table('permits')} SET expires_at = ${dialect.now(periodMs + 1)} WHERE ${list(conditions, ' OR ')}`;
    });
    await db.runScript(statements);
  }

  /** Deletes the free permits of up to `limit` rows after the key `after`. Returns the key to continue from. */
  async deleteFreePermits(after: string, limit: number): Promise<string | undefined> {
    const db = this.database.management;
    const table = db.dialect.table('permits');
    const rows = await db.rows<{ limit_key: string }>(
      sql`SELECT limit_key FROM ${table} WHERE limit_key > ${after} ORDER BY limit_key LIMIT ${limit}`,
    );
    const last = rows.at(-1)?.limit_key;
    if (last === undefined) return undefined;
    await db.run(sql`DELETE FROM ${table} WHERE limit_key > ${after} AND limit_key <= ${last}
      AND ${unindexed(sql`NOT (${whereTaken(db.dialect)})`)}`);
    return rows.length === limit ? last : undefined;
  }
}
