import { Injectable } from '@nestjs/common';
import { DatabaseService } from '../database/database.service.js';
import { list, sql, unindexed, type Sql } from '../database/sql.js';
import type { JobState } from '../events/job.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { whereIndexPrefix } from './access-paths.js';
import { whereLeaseExpired } from './claim.repository.js';

/** Which kinds of work exist. An idle poll needs no other query. */
export interface WorkSummary {
  hasUnroutedEvents: boolean;
  hasDueJobs: boolean;
  hasExpiredLeases: boolean;
  hasDueParkedJobs: boolean;
  hasListedJobs: boolean;
}

export interface RoutedJob {
  event: number;
  plan: string;
  state: JobState;
  source: string;
  type: string;
  status: WebhookStatus;
}

export interface JobCount {
  handler: string;
  state: JobState;
  count: number;
  /** How long ago the earliest `due_at` was. */
  overdueMs: number;
}

/** Finds unfinished work by anything other than its list. */
@Injectable()
export class BacklogRepository {
  constructor(private readonly database: DatabaseService) {}

  async summarizeWork(sources: readonly string[]): Promise<WorkSummary> {
    const db = this.database.worker;
    const { dialect } = db;
    const selectDue = (state: JobState): Sql => sql`(SELECT event FROM ${dialect.tableByIndex('jobs', 'state')}
      WHERE state = ${state} AND due_at <= ${dialect.now()} ORDER BY state, due_at LIMIT 1)`;
    const unrouted = this.selectUnroutedEvents(sources, 1).map((select) => sql`(${select})`);
    const [row] = await db.rows<Record<string, unknown>>(sql`SELECT COALESCE(${list(unrouted)}) AS unrouted_id,
      ${selectDue('delayed')} AS due_id, ${selectDue('parked')} AS parked_id,
      COALESCE(${selectDue('running')}, ${selectDue('cancelled')}) AS expired_id,
      (SELECT list_key FROM ${dialect.tableByIndex('jobs', 'list')} WHERE list_key > '' ORDER BY list_key LIMIT 1) AS first_list`);
    return {
      hasUnroutedEvents: row?.unrouted_id !== null,
      hasDueJobs: row?.due_id !== null,
      hasExpiredLeases: row?.expired_id !== null,
      hasDueParkedJobs: row?.parked_id !== null,
      hasListedJobs: row?.first_list !== null,
    };
  }

  /** Unfinished events without jobs: up to `limit` each without a key, with a key, and with an expired lease. */
  async findUnroutedEvents(sources: readonly string[], limit: number): Promise<number[]> {
    const selects = this.selectUnroutedEvents(sources, limit).map((select) => sql`SELECT * FROM (${select}) page`);
    const rows = await this.database.worker.readInIndexOrder<{ id: unknown }>(list(selects, ' UNION ALL '));
    return rows.map(({ id }) => Number(id));
  }

  async findDueParkedEvents(limit: number): Promise<number[]> {
    const db = this.database.worker;
    const rows = await db.readInIndexOrder<{
      event: unknown;
    }>(sql`SELECT event FROM ${db.dialect.tableByIndex('jobs', 'state')}
      WHERE state = 'parked' AND due_at <= ${db.dialect.now()} ORDER BY state, due_at LIMIT ${limit}`);
    return rows.map(({ event }) => Number(event));
  }

  async hasParkedJobs(): Promise<boolean> {
    const db = this.database.management;
    const rows = await db.rows(sql`SELECT event FROM ${db.dialect.tableByIndex('jobs', 'state')}
      WHERE state = 'parked' AND due_at IS NULL ORDER BY state, due_at LIMIT 1`);
    return rows.length > 0;
  }

  /** The next jobs by row id, with the columns that routing reads. */
  async scanJobs(afterEvent: number, limit: number): Promise<RoutedJob[]> {
    const db = this.database.management;
    const rows = await db.rows<RoutedJob>(sql`SELECT job.event, job.plan, job.state, source, type, status
      FROM (SELECT event, plan, state FROM ${db.dialect.table('jobs')} WHERE event > ${afterEvent} ORDER BY event LIMIT ${limit}) job
      LEFT JOIN ${db.dialect.table('events')} stored_event ON stored_event.id = job.event ORDER BY job.event`);
    return rows.map((row) => ({ ...row, event: Number(row.event) }));
  }

  /** Reads every job. */
  async countJobs(): Promise<JobCount[]> {
    const db = this.database.management;
    const { dialect } = db;
    const rows = await db.rows<{ handler: string; state: JobState; job_count: unknown; overdue_ms: unknown }>(sql`
      SELECT handler, state, COUNT(*) AS job_count,
        ${dialect.epochMs(dialect.now())} - ${dialect.epochMs(sql`MIN(due_at)`)} AS overdue_ms
      FROM ${dialect.table('jobs')} GROUP BY handler, state`);
    return rows.map(({ handler, state, job_count: count, overdue_ms: overdueMs }) => ({
      handler,
      state,
      count: Number(count),
      overdueMs: Math.max(Number(overdueMs), 0),
    }));
  }

  /** The events of one ordering key come in their order, so that the first to get a job is the first to run. */
  private selectUnroutedEvents(sources: readonly string[], limit: number): Sql[] {
    const db = this.database.worker;
    const { dialect } = db;
    const hasKnownSource = unindexed(sql`source IN (${list(sources)})`);
    const byStatus = dialect.tableByIndex('events', 'status', 'stored_event');
    const isExpired = whereLeaseExpired(db, 'stored_event', whereIndexPrefix(dialect, 'status', 'processing'));
    return [
      sql`SELECT id FROM ${byStatus} WHERE ${whereIndexPrefix(dialect, 'status', 'pending')} AND due_at IS NOT NULL AND ${hasKnownSource}
        ORDER BY status, due_at LIMIT ${limit}`,
      sql`SELECT id FROM ${dialect.tableByIndex('events', 'ready')} WHERE ready_key > '' AND ${hasKnownSource}
        ORDER BY ready_key, turn_at, id LIMIT ${limit}`,
      sql`SELECT id FROM ${byStatus} WHERE ${isExpired} AND ${hasKnownSource} ORDER BY status, due_at LIMIT ${limit}`,
    ];
  }
}
