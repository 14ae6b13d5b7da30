import { Injectable } from '@nestjs/common';
import { DAY, toDate } from '../common/time.js';
import { DatabaseService } from '../database/database.service.js';
import { list, NOTHING, sql, type Sql } from '../database/sql.js';
import type { AuditEntry, AuditFilter } from '../interfaces/audit.interface.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { whereTextEquals } from './access-paths.js';

const DRY_RUN_RETENTION_MS = 30 * DAY;

export interface NewAuditRow {
  actor: string;
  action: string;
  tenant: string;
  filter_json: string;
  change_key: string;
  fingerprint: string;
  step_cursor: string;
}

export interface AuditRow extends NewAuditRow {
  id: number;
  started_at: Date | string;
  completed_at: Date | string | null;
  state: AuditEntry['state'];
  amount: number | null;
  step_result: string | null;
}

export interface AuditCriteria extends Omit<AuditFilter, 'limit' | 'cursor'> {
  id?: number;
  beforeId?: number;
  changeKey?: string;
}

/** The audit log, the events that each entry changed, and the counts of dry runs. */
@Injectable()
export class AuditRepository {
  constructor(private readonly database: DatabaseService) {}

  /** Newest first. */
  async findEntries(criteria: AuditCriteria, limit: number): Promise<AuditRow[]> {
    const db = this.database.management;
    const { id, beforeId, changeKey, event, from, to } = criteria;
    const conditions = [
      sql`1 = 1`,
      id !== undefined && sql`id = ${id}`,
      beforeId !== undefined && sql`id < ${beforeId}`,
      whereTextEquals(sql`change_key`, changeKey),
      whereTextEquals(sql`actor`, criteria.actor),
      whereTextEquals(sql`action`, criteria.action),
      whereTextEquals(sql`tenant`, criteria.tenant),
      event && sql`id IN (SELECT entry FROM ${db.dialect.table('audit_events')} WHERE event = ${event})`,
      from && sql`started_at >= ${from}`,
      to && sql`started_at < ${to}`,
    ];
    const rows = await db.rows<AuditRow>(sql`SELECT * FROM ${db.dialect.table('audit')}
      WHERE ${list(conditions.filter(Boolean), ' AND ')} ORDER BY id DESC LIMIT ${limit}`);
    return rows.map((row) => ({ ...row, id: Number(row.id), amount: row.amount === null ? null : Number(row.amount) }));
  }

  /** Returns false if an entry has this `change_key` already. */
  async insertEntry(row: NewAuditRow): Promise<boolean> {
    const db = this.database.management;
    const { affected } = await db.run(
      db.dialect.insertNew(
        sql`${db.dialect.table('audit')}
          (started_at, actor, action, tenant, filter_json, state, change_key, fingerprint, step_cursor)`,
        sql`VALUES (${db.dialect.now()}, ${row.actor}, ${row.action}, ${row.tenant}, ${row.filter_json}, 'started',
          ${row.change_key}, ${row.fingerprint}, ${row.step_cursor})`,
      ),
    );
    return affected > 0;
  }

  /** Returns false if a step is running, or has started since `entry` was read. */
  async startStep(entry: AuditRow, cursor: string): Promise<boolean> {
    const db = this.database.management;
    const { affected } = await db.run(sql`UPDATE ${db.dialect.table('audit')}
      SET state = 'started', completed_at = NULL, step_cursor = ${cursor}, step_result = NULL
      WHERE id = ${entry.id} AND step_cursor = ${entry.step_cursor} AND (step_result IS NOT NULL OR state = 'failed')`);
    return affected > 0;
  }

  async endStep(id: number, state: AuditEntry['state'], count: number, result: string | null): Promise<void> {
    const db = this.database.management;
    await db.run(sql`UPDATE ${db.dialect.table('audit')}
      SET state = ${state}, amount = COALESCE(amount, 0) + ${count}, step_result = ${result},
        completed_at = ${state === 'started' ? null : db.dialect.now()}
      WHERE id = ${id}`);
  }

  async deleteEntry(id: number): Promise<void> {
    const db = this.database.management;
    await db.run(sql`DELETE FROM ${db.dialect.table('audit')} WHERE id = ${id}`);
  }

  async linkEvents(entryId: number, eventIds: readonly number[], revisions?: Map<number, number>): Promise<void> {
    const db = this.database.management;
    const { dialect } = db;
    // In one order everywhere, so that concurrent inserts do not deadlock.
    const values = eventIds
      .toSorted((left, right) => left - right)
      .map((id) => sql`(${entryId}, ${id}, ${revisions && (revisions.get(id) ?? 0)}, ${dialect.now()})`);
    const target = sql`${dialect.table('audit_events')} (entry, event, revision, changed_at)`;
    await db.run(dialect.insertNew(target, sql`VALUES ${list(values)}`));
  }

  /** Links, and returns, those of the events that no entry has changed at or after `since`, also concurrently. */
  async linkUnchangedEvents(entryId: number, eventIds: readonly number[], since: Date): Promise<Set<number>> {
    const db = this.database.management;
    const table = db.dialect.table('audit_events');
    const histories = await db.rows<{ event: number; revision_count: number; last_at: Date | string }>(sql`
      SELECT event, COUNT(*) AS revision_count, MAX(changed_at) AS last_at FROM ${table}
      WHERE event IN (${list(eventIds)}) GROUP BY event`);
    const changedIds = new Set(histories.filter((row) => toDate(row.last_at) >= since).map((row) => Number(row.event)));
    const unchangedIds = eventIds.filter((id) => !changedIds.has(id));
    if (unchangedIds.length === 0) return new Set();
    const revisions = new Map(histories.map((row) => [Number(row.event), Number(row.revision_count)]));
    await this.linkEvents(entryId, unchangedIds, revisions);
    const links = await db.rows<{ event: number }>(
      sql`SELECT event FROM ${table} WHERE entry = ${entryId} AND event IN (${list(unchangedIds)})`,
    );
    return new Set(links.map(({ event }) => Number(event)));
  }

  async countLinkedEvents(entryId: number): Promise<Partial<Record<WebhookStatus, number>>> {
    const db = this.database.management;
    const rows = await db.rows<{ status: WebhookStatus; amount: number | string }>(sql`
      SELECT events.status, COUNT(*) AS amount FROM ${db.dialect.table('audit_events')} links
      JOIN ${db.dialect.table('events')} events ON events.id = links.event
      WHERE links.entry = ${entryId} GROUP BY events.status`);
    return Object.fromEntries(rows.map(({ status, amount }) => [status, Number(amount)]));
  }

  async recordDryRun(name: string, count: number, isFirstStep: boolean): Promise<void> {
    const db = this.database.management;
    const { dialect } = db;
    const table = dialect.table('dry_runs');
    if (isFirstStep) await db.run(sql`DELETE FROM ${table} WHERE counted_at < ${dialect.now(-DRY_RUN_RETENTION_MS)}`);
    const merge = (stored: Sql, added: Sql): Sql => sql`${added}${isFirstStep ? NOTHING : sql` + ${stored}`}`;
    await db.run(sql`INSERT INTO ${table} (name, amount, counted_at) VALUES (${name}, ${count}, ${dialect.now()})
      ${dialect.onConflict(table, sql`name`, sql`amount`, merge)}`);
  }

  async readDryRunCount(name: string): Promise<number | undefined> {
    const db = this.database.management;
    const [row] = await db.rows<{ amount: number | string }>(
      sql`SELECT amount FROM ${db.dialect.table('dry_runs')} WHERE name = ${name}`,
    );
    return row && Number(row.amount);
  }
}
