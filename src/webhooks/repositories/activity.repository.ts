import { Injectable } from '@nestjs/common';
import { DAY, MINUTE, toDate } from '../common/time.js';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql, type Sql } from '../database/sql.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getRejectionContext } from '../encryption/contexts.js';

export const ACTIVITY_METRICS = [
  'received',
  'duplicate',
  'conflict',
  'refused',
  'succeeded',
  'failed',
  'dead',
  'found',
  'waiting',
] as const;
export type ActivityMetric = (typeof ACTIVITY_METRICS)[number];

/** Each amount goes into its minute and its hour, so that a chart of a week reads few rows. */
const SPANS = [1, 60] as const;
const RETENTION_MINUTES = (7 * DAY) / MINUTE;
const MAX_REJECTION_ROWS = 200;
/** Below the limit of the 32-bit column. */
const MAX_REJECTION_COUNT = 2e9;
/** After this long without a rejection, the next one starts a new count. */
const REJECTION_IDLE_MS = DAY;

export interface Amount {
  source: string;
  metric: ActivityMetric;
  amount: number;
}

export interface NewRejection {
  source: string;
  tenant?: string;
  reason: string;
  detail: string;
  count: number;
}

export interface Rejection extends NewRejection {
  firstAt: Date;
  /** The time of the last rejection, whose `detail` this has. */
  at: Date;
}

interface RejectionRow extends Pick<NewRejection, 'source' | 'reason' | 'detail'> {
  id: number | string;
  tenant: string | null;
  first_at: Date | string | null;
  refused_at: Date | string;
  amount: number;
}

export function getRejectionKey({ source, tenant, reason }: Omit<NewRejection, 'count'> | RejectionRow): string {
  return `${source} ${reason} ${tenant ?? ''}`;
}

function buildActivityUpsert(
  db: Database,
  minute: number,
  amounts: readonly Amount[],
  combine: (stored: Sql, added: Sql) => Sql,
): Sql {
  const table = db.dialect.table('activity');
  const values = SPANS.flatMap((span) =>
    amounts.map(
      ({ source, metric, amount }) => sql`(${span}, ${minute - (minute % span)}, ${source}, ${metric}, ${amount})`,
    ),
  );
  return sql`INSERT INTO ${table} (minutes, epoch_minute, source, metric, amount) VALUES ${list(values)}
    ${db.dialect.onConflict(table, sql`minutes, epoch_minute, source, metric`, sql`amount`, combine)}`;
}

/** The counts over time and the recent rejections that the dashboard shows. */
@Injectable()
export class ActivityRepository {
  constructor(
    private readonly database: DatabaseService,
    private readonly cipher: CipherService,
  ) {}

  async addActivity(minute: number, amounts: readonly Amount[]): Promise<void> {
    const db = this.database.management;
    await db.run(buildActivityUpsert(db, minute, amounts, (stored, added) => sql`${stored} + ${added}`));
  }

  /** Every instance sees the same backlog, so its samples are not added up. */
  async recordBacklog(minute: number, amount: number): Promise<void> {
    const db = this.database.management;
    const selectGreater = (stored: Sql, added: Sql): Sql =>
      sql`CASE WHEN ${stored} < ${added} THEN ${added} ELSE ${stored} END`;
    await db.run(buildActivityUpsert(db, minute, [{ source: '', metric: 'waiting', amount }], selectGreater));
  }

  async deleteOldActivity(minute: number): Promise<void> {
    const db = this.database.management;
    await db.run(sql`DELETE FROM ${db.dialect.table('activity')}
    WHERE minutes IN (${list(SPANS)}) AND epoch_minute < ${minute - RETENTION_MINUTES}`);
  }

  /** Summed over the sources. */
  async readActivity(
    span: (typeof SPANS)[number],
    firstMinute: number,
  ): Promise<{ minute: number; metric: ActivityMetric; amount: number }[]> {
    const db = this.database.management;
    const rows = await db.rows<{ epoch_minute: number; metric: ActivityMetric; total: number | string }>(sql`
    SELECT epoch_minute, metric, SUM(amount) AS total FROM ${db.dialect.table('activity')}
    WHERE minutes = ${span} AND epoch_minute >= ${firstMinute} GROUP BY epoch_minute, metric`);
    return rows.map(({ epoch_minute: minute, metric, total }) => ({ minute, metric, amount: Number(total) }));
  }

  /** Adds each rejection to the row of its source, tenant and reason, unless that row has been idle for a day. */
  async addRejections(rejections: readonly NewRejection[]): Promise<void> {
    const db = this.database.management;
    const [table, now] = [db.dialect.table('refusals'), db.dialect.now()];
    const rowsByKey = Map.groupBy(await this.readRejectionRows(), getRejectionKey);
    const values: Sql[] = [];
    for (const rejection of rejections) {
      const { source, tenant, reason, count } = rejection;
      const detail = this.cipher.encryptText(rejection.detail, getRejectionContext(source, reason));
      const [row] = rowsByKey.get(getRejectionKey(rejection)) ?? [];
      const updated =
        row &&
        (await db.run(sql`UPDATE ${table} SET first_at = COALESCE(first_at, refused_at), refused_at = ${now}, detail = ${detail},
          amount = CASE WHEN amount < ${MAX_REJECTION_COUNT} THEN amount + ${count} ELSE amount END
          WHERE id = ${Number(row.id)} AND refused_at > ${db.dialect.now(-REJECTION_IDLE_MS)}`));
      if (!updated?.affected) values.push(sql`(${now}, ${source}, ${tenant}, ${reason}, ${detail}, ${count})`);
    }
    if (values.length === 0) return;
    await db.run(sql`INSERT INTO ${table} (refused_at, source, tenant, reason, detail, amount) VALUES ${list(values)}`);
    const surplusIds = (await this.readRejectionRows()).slice(MAX_REJECTION_ROWS).map(({ id }) => Number(id));
    if (surplusIds.length > 0) await db.run(sql`DELETE FROM ${table} WHERE id IN (${list(surplusIds)})`);
  }

  /** The most recent is first. Concurrent instances can each insert a row for one key, so rows are merged here. */
  async readRejections(): Promise<Rejection[]> {
    const rejections = new Map<string, Rejection>();
    for (const row of await this.readRejectionRows()) {
      const { source, tenant, reason } = row;
      const detail = this.cipher.decryptTextForDisplay(row.detail, getRejectionContext(source, reason));
      const [firstAt, at] = [toDate(row.first_at ?? row.refused_at), toDate(row.refused_at)];
      const initial = { source, tenant: tenant ?? undefined, reason, detail, count: 0, firstAt, at };
      const rejection = rejections.getOrInsert(getRejectionKey(row), initial);
      if (rejection.firstAt.getTime() - at.getTime() >= REJECTION_IDLE_MS) continue;
      rejection.count += row.amount;
      if (firstAt < rejection.firstAt) rejection.firstAt = firstAt;
    }
    return [...rejections.values()];
  }

  private readRejectionRows(): Promise<RejectionRow[]> {
    const db = this.database.management;
    return db.rows(sql`SELECT * FROM ${db.dialect.table('refusals')} ORDER BY refused_at DESC, id DESC`);
  }
}
