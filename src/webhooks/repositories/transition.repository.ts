import { Injectable } from '@nestjs/common';
import { generateLease } from '../common/lease.js';
import type { Database } from '../database/database.js';
import { list, NOTHING, sql, Sql, unindexed } from '../database/sql.js';
import { toErrorColumns } from '../encryption/error-texts.js';
import type { EventRecord, Job, JobId, NewJob } from '../events/job.js';
import { isUnfinishedStatus, type WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { buildJobInserts, createCaseBuilder, createJobSource, selectJobColumns, toJob, whereJobs } from './job-sql.js';

/** The columns by which storage format 1 schedules an event, and that an event without jobs still uses. */
export interface UnroutedColumns {
  /** Not 0 while a process of format 1 has claimed the event. */
  lease: number;
  /** How long until `due_at`. */
  dueInMs: number | null;
  isInKeyQueue: boolean;
  suspect: number;
  retries: number;
  replay_handler: string | null;
}

export interface EventSnapshot {
  event: EventRecord;
  jobs: Job[];
  /** Absent in a snapshot that comes from a claim. A write from such a snapshot checks the revision alone. */
  details?: UnroutedColumns & { cleared: number; chunks: number; nowMs: number };
}

export interface EventWrite {
  snapshot: EventSnapshot;
  status: WebhookStatus;
  progress: string | null;
  commits: string | null;
  /** Undefined keeps the stored value. */
  lastError: string | null | undefined;
  runs: number;
  replays: number;
  /** No worker is registered, so the event waits to be routed. */
  isUnrouted: boolean;
  keepsEventKey: boolean;
  deletedJobs: JobId[];
  cancelledJobs: JobId[];
  insertedJobs: NewJob[];
}

/** Further writes for the events that a transition changed. `whereChanged` is a condition on `webhook_events`. */
export type BuildFollowUps = (whereChanged: Sql) => Sql[];

/** Changes whenever a job is claimed or commits, or a process of format 1 acts on the event. */
function computeChecksum({ event, jobs, details }: EventSnapshot): number {
  const own =
    event.runs + event.replays + (event.commits?.length ?? 0) + (details?.lease ?? 0) + (details?.retries ?? 0);
  return jobs.reduce((sum, job) => sum + job.claims + job.committed, own);
}

/** Reads events with their jobs, and replaces their state on condition that nothing has changed since. */
@Injectable()
export class TransitionRepository {
  /** One statement, so that each event and its jobs are consistent. */
  async readSnapshots(db: Database, ids: readonly number[]): Promise<EventSnapshot[]> {
    const { dialect } = db;
    const now = dialect.epochMs(dialect.now());
    const rows = await db.rows<Record<string, unknown>>(sql`
      SELECT stored_event.id, source, tenant, event_id, id_scope, type, stored_event.key_hash, status, revision, runs, replays, progress,
        commits, stored_event.lease, ready_key, suspect, retries, replay_handler, cleared, chunks,
        ${dialect.epochMs(sql`stored_event.due_at`)} AS due_ms, ${now} AS now_ms, ${selectJobColumns(dialect)}
      FROM ${dialect.table('events')} stored_event LEFT JOIN ${dialect.table('jobs')} job ON job.event = stored_event.id
      WHERE stored_event.id IN (${list(ids)}) ORDER BY stored_event.id`);
    return Map.groupBy(rows, (row) => Number(row.id))
      .entries()
      .map(([id, group]) => toSnapshot(id, group))
      .toArray();
  }

  /** One atomic round trip. Returns the row ids of the events that it changed. */
  async writeEvents(
    db: Database,
    writes: readonly EventWrite[],
    buildFollowUps?: BuildFollowUps,
  ): Promise<Set<number>> {
    const { dialect } = db;
    const [events, jobs] = [dialect.table('events'), dialect.table('jobs')];
    const revision = generateLease();
    const isListed = sql`id IN (${list(writes.map(({ snapshot }) => snapshot.event.id))})`;
    const whereChanged = sql`${isListed} AND revision = ${revision}`;
    const whereChangedJobs = (ids: readonly JobId[]): Sql =>
      sql`${whereJobs(ids)} AND (SELECT revision FROM ${events} WHERE id = ${jobs}.event) = ${revision}`;
    const deleted = writes.flatMap((write) => write.deletedJobs);
    const cancelled = writes.flatMap((write) => write.cancelledJobs);
    const inserted = writes.flatMap(({ snapshot, insertedJobs }) =>
      insertedJobs.map((job) => ({ key: snapshot.event.id, job })),
    );

    const statements: Sql[] = [];
    const isChecked = writes.some(({ snapshot }) => snapshot.details);
    if (isChecked && dialect.forUpdate) {
      // Once these locks are held, the next statement sees every claim and fence that has committed.
      statements.push(sql`SELECT id FROM ${events} WHERE ${isListed} ORDER BY id ${dialect.forUpdate}`);
      const locked = [...deleted, ...cancelled];
      if (locked.length > 0) {
        statements.push(
          sql`SELECT event FROM ${dialect.tableByPrimaryKey('jobs')} WHERE ${whereJobs(locked)} ${dialect.forUpdate}`,
        );
      }
    }
    statements.push(buildEventUpdate(db, writes, revision, isChecked));
    if (deleted.length > 0) statements.push(sql`DELETE FROM ${jobs} WHERE ${whereChangedJobs(deleted)}`);
    if (cancelled.length > 0) {
      statements.push(sql`UPDATE ${jobs} SET state = 'cancelled' WHERE ${whereChangedJobs(cancelled)}`);
    }
    statements.push(
      ...buildJobInserts(dialect, createJobSource(dialect, sql`revision = ${revision}`), sql`id`, inserted),
      ...(buildFollowUps?.(whereChanged) ?? []),
      sql`SELECT id FROM ${events} WHERE ${whereChanged}`,
    );
    const rows = await db.runScript<{ id: unknown }>(statements);
    return new Set(rows.map(({ id }) => Number(id)));
  }

  /** For events whose rows have been deleted. */
  async deleteJobs(db: Database, eventIds: readonly number[]): Promise<void> {
    await db.run(sql`DELETE FROM ${db.dialect.table('jobs')} WHERE event IN (${list(eventIds)})`);
  }
}

function toSnapshot(id: number, rows: Record<string, unknown>[]): EventSnapshot {
  const row = rows[0] as unknown as EventRecord & Record<string, unknown>;
  const { source, tenant, event_id, id_scope, type, key_hash, status, runs, replays, progress, commits } = row;
  const nowMs = Number(row.now_ms);
  return {
    event: {
      id,
      source,
      tenant,
      event_id,
      id_scope,
      type,
      key_hash,
      status,
      runs,
      replays,
      progress,
      commits,
      revision: Number(row.revision),
    },
    jobs: rows.filter((joined) => joined.job_event !== null).map(toJob),
    details: {
      lease: Number(row.lease),
      dueInMs: row.due_ms === null ? null : Number(row.due_ms) - nowMs,
      isInKeyQueue: row.ready_key !== null,
      suspect: Number(row.suspect),
      retries: Number(row.retries),
      replay_handler: row.replay_handler as string | null,
      cleared: Number(row.cleared),
      chunks: Number(row.chunks),
      nowMs,
    },
  };
}

function buildEventUpdate(
  { dialect }: Database,
  writes: readonly EventWrite[],
  revision: number,
  isChecked: boolean,
): Sql {
  const events = dialect.table('events');
  const buildCase = createCaseBuilder(sql`id`, writes, ({ snapshot }) => snapshot.event.id);
  const buildIf = (test: (write: EventWrite) => boolean, value: Sql): Sql =>
    buildCase(test, (isTrue) => (isTrue ? value : null));
  const isUnfinished = ({ status }: EventWrite): boolean => isUnfinishedStatus(status);
  const checksum = sql`runs + replays + LENGTH(COALESCE(commits, '')) + lease + retries
    + COALESCE((SELECT SUM(claims + committed) FROM ${dialect.table('jobs')} job WHERE job.event = ${events}.id), 0)`;
  const isUnchanged = isChecked
    ? sql`status = ${buildCase(({ snapshot }) => snapshot.event.status)}
        AND ${checksum} = ${buildCase(({ snapshot }) => computeChecksum(snapshot))}`
    : sql`status IN ('pending', 'processing')`;
  // With these columns empty, no process of format 1 can claim the event or pass its own fence.
  const unroutedColumns = sql`, lease = 0, suspect = 0, replays = ${buildCase((write) => write.replays)},
    ready_key = ${buildIf((write) => write.isUnrouted, sql`key_hash`)},
    due_at = ${buildIf((write) => write.isUnrouted, sql`CASE WHEN key_hash IS NULL THEN received_at END`)}`;
  const processedAt = buildCase(
    (write) => !isUnfinished(write) && (write.status === write.snapshot.event.status ? 'kept' : 'new'),
    (time) => (time === 'kept' ? sql`processed_at` : time === 'new' ? dialect.now() : null),
  );
  const assignError = (column: 'last_error' | 'encrypted_error'): Sql =>
    sql`${new Sql(column)} = ${buildCase(
      ({ lastError }) => (lastError === undefined ? undefined : toErrorColumns(lastError)[column]),
      (value) => (value === undefined ? new Sql(column) : value),
    )}`;
  return sql`UPDATE ${events} SET revision = ${revision}, status = ${buildCase((write) => write.status)},
      progress = ${buildCase((write) => write.progress)}, commits = ${buildCase((write) => write.commits)},
      ${list((['last_error', 'encrypted_error'] as const).map(assignError))}, runs = ${buildCase((write) => write.runs)},
      held_key = ${buildIf((write) => write.keepsEventKey, sql`held_key`)}, processed_at = ${processedAt}
      ${isChecked ? unroutedColumns : NOTHING}
    WHERE id IN (${list(writes.map(({ snapshot }) => snapshot.event.id))})
      AND ${unindexed(sql`revision = ${buildCase(({ snapshot }) => snapshot.event.revision)} AND ${isUnchanged}`)}`;
}
