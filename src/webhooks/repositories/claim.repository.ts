import { Injectable } from '@nestjs/common';
import { generateLease } from '../common/lease.js';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql, Sql, unindexed, type Fence } from '../database/sql.js';
import { getJobKey, type ClaimedEvent, type ClaimedJob, type Job, type JobId } from '../events/job.js';
import { buildMoves } from './job-list.repository.js';
import { createCaseBuilder, selectJobColumns, toJob, whereJobs } from './job-sql.js';
import { buildPermitWrites, type Permit } from './permit.repository.js';

export interface ClaimRequest {
  jobs: readonly Job[];
  /** Those of `jobs` that take their ordering key. */
  keyHolders: readonly Job[];
  /** Those of `jobs` whose events become `processing` in this statement. */
  visibleJobs: readonly Job[];
  permits: readonly Permit[];
  moves: readonly { job: Job; listKey: string }[];
  leaseMs: number;
  /** Also takes the keys on the events' rows, where processes of storage format 1 look for them. */
  locksEventKeys: boolean;
}

type LeasedJob = JobId & { lease: number };

const EVENT_COLUMNS = new Sql(
  `id source tenant event_id id_scope type ordering_key key_hash status revision runs replays progress commits
   occurred_at received_at event_rank chunks envelope payload body`
    .split(/\s+/)
    .map((name) => `stored_event.${name}`)
    .join(', '),
);

const HAS_STALE_JOBS = sql`CASE WHEN stored_event.status IN ('pending', 'processing') AND stored_event.lease = 0
  AND stored_event.due_at IS NULL AND stored_event.ready_key IS NULL THEN 0 ELSE 1 END AS has_stale_jobs`;

const IS_RUNNING = unindexed(sql`state = 'running'`);

function toClaimedJob(row: Record<string, unknown>): ClaimedJob {
  const event = row as unknown as ClaimedEvent;
  event.id = Number(event.id);
  event.revision = Number(event.revision);
  return { job: toJob(row), event };
}

/** Drivers return 64-bit integers as strings. */
function toLeasedJob({ event, ordinal, lease }: LeasedJob): LeasedJob {
  return { event: Number(event), ordinal: Number(ordinal), lease: Number(lease) };
}

function whereLeased(jobs: readonly LeasedJob[]): Sql {
  const leases = [...Map.groupBy(jobs, ({ lease }) => lease)].map(
    ([lease, group]) => sql`(${whereJobs(group)} AND lease = ${lease})`,
  );
  return sql`(${list(leases, ' OR ')}) AND ${IS_RUNNING}`;
}

/** `whereLeased` for one job, in the form that is cheapest to build and to plan. */
function whereJobLeased([event, ordinal, lease]: readonly (number | Sql)[]): Sql {
  return sql`event = ${event} AND ordinal = ${ordinal} AND lease = ${lease} AND ${IS_RUNNING}`;
}

/** Takes, extends and checks the leases of jobs. */
@Injectable()
export class ClaimRepository {
  private fenceTemplate?: Sql;

  constructor(private readonly database: DatabaseService) {}

  private get db(): Database {
    return this.database.worker;
  }

  /**
   * One atomic round trip. Returns the jobs that were still waiting. The unique indexes on `held_key` and on permits
   * are the locks, so it rejects with a unique violation if another process took one of them first.
   */
  async claimJobs(request: ClaimRequest): Promise<ClaimedJob[]> {
    const { jobs, keyHolders, visibleJobs, permits, moves, leaseMs } = request;
    const { dialect } = this.db;
    const lease = generateLease();
    const heldKey = keyHolders.length === 0 ? null : sql`CASE WHEN ${whereJobs(keyHolders)} THEN key_hash END`;
    const selectClaimed = (candidates: readonly JobId[]): Sql =>
      sql`SELECT event FROM ${dialect.table('jobs')} WHERE ${whereJobs(candidates)} AND lease = ${lease}`;

    const statements = [
      sql`UPDATE ${dialect.table('jobs')} SET state = 'running', lease = ${lease}, due_at = ${dialect.now(leaseMs)},
          claims = claims + 1, list_key = NULL, queued_key = NULL, held_key = ${heldKey}
        WHERE ${whereJobs(jobs)} AND ${unindexed(sql`state IN ('ready', 'queued')`)}`,
      ...buildMoves(this.db, moves),
      ...buildPermitWrites(dialect, permits, lease),
    ];
    if (request.locksEventKeys && keyHolders.length > 0) {
      statements.push(sql`UPDATE ${dialect.table('events')} SET held_key = key_hash
        WHERE id IN (${list(keyHolders.map(({ event }) => event))}) AND ${unindexed(sql`id IN (${selectClaimed(keyHolders)})`)}`);
    }
    if (visibleJobs.length > 0) {
      const claimed = visibleJobs.map((job) => ({ ...job, claims: job.claims + 1 }));
      statements.push(this.buildProcessingUpdate(claimed, sql`id IN (${selectClaimed(claimed)})`));
    }
    statements.push(this.selectWithEvents(sql`${whereJobs(jobs)} AND job.lease = ${lease}`));
    const rows = await this.db.runScript<Record<string, unknown>>(statements);
    return rows.map(toClaimedJob);
  }

  /** Reads jobs with their events, without a claim. */
  async readWithEvents(jobs: readonly JobId[]): Promise<ClaimedJob[]> {
    return (await this.db.rows<Record<string, unknown>>(this.selectWithEvents(whereJobs(jobs)))).map(toClaimedJob);
  }

  /** Shows on the events' rows that these jobs are running. Jobs that finish within moments skip this write. */
  async markProcessing(claimed: readonly ClaimedJob[]): Promise<void> {
    const revision = createCaseBuilder(sql`id`, claimed, ({ event }) => event.id)(({ event }) => event.revision);
    await this.db.run(
      this.buildProcessingUpdate(
        claimed.map(({ job }) => job),
        sql`revision = ${revision}`,
      ),
    );
  }

  /** Lets the rescuer take the lease's jobs at once. */
  async expireLease(lease: number): Promise<void> {
    const { dialect } = this.db;
    await this.db.run(sql`UPDATE ${dialect.tableByIndex('jobs', 'state')} SET due_at = ${dialect.now()}
      WHERE state = 'running' AND lease = ${lease}`);
  }

  /** False if the lease is lost. */
  async saveProbe(jobs: readonly LeasedJob[], probe: number): Promise<boolean> {
    const { affected } = await this.db.run(
      sql`UPDATE ${this.db.dialect.table('jobs')} SET probe = ${probe} WHERE ${whereLeased(jobs)}`,
    );
    return affected === jobs.length;
  }

  /** The last write of a handler's transaction. It changes one row for each job whose lease is still held. */
  buildFence(jobs: readonly LeasedJob[]): Fence {
    const buildUpdate = (isLeased: Sql): Sql =>
      sql`UPDATE ${this.db.dialect.tableByPrimaryKey('jobs')} SET committed = 1 WHERE ${isLeased} AND committed = 0`;
    if (jobs.length > 1) return { statement: buildUpdate(whereLeased(jobs)), rowCount: jobs.length };
    const [{ event, ordinal, lease }] = jobs as [LeasedJob];
    const values = [event, ordinal, lease];
    this.fenceTemplate ??= buildUpdate(whereJobLeased([sql`$1`, sql`$2`, sql`$3`]));
    return {
      statement: buildUpdate(whereJobLeased(values)),
      rowCount: 1,
      template: { statement: this.fenceTemplate, values },
    };
  }

  /**
   * Extends the leases, and returns the jobs that still run under them. Extensions have a table of their own, because
   * a write to the job's row would make the fence fail under snapshot isolation.
   */
  async extendLeases(jobs: readonly LeasedJob[], leaseMs: number): Promise<LeasedJob[]> {
    const db = this.database.heartbeat;
    const { dialect } = db;
    const leases = dialect.table('leases');
    const values = [...new Set(jobs.map(({ lease }) => lease))].map(
      (lease) => sql`(${lease}, ${dialect.now(leaseMs)})`,
    );
    const rows = await db.runScript<LeasedJob>([
      sql`INSERT INTO ${leases} (lease, expires_at) VALUES ${list(values)}
        ${dialect.onConflict(leases, sql`lease`, sql`expires_at`, (_stored, added) => added)}`,
      sql`SELECT event, ordinal, lease FROM ${dialect.table('jobs')}
        WHERE event IN (${list(jobs.map(({ event }) => event))}) AND ${IS_RUNNING}`,
    ]);
    await db.run(sql`DELETE FROM ${leases} WHERE expires_at < ${dialect.now()}`);
    return rows.map(toLeasedJob);
  }

  /**
   * Skips locked rows: a worker that froze after its fence holds its row until the server ends the transaction. The job
   * that holds an ordering key is returned only with the key's other expired jobs, or a later event could overtake them.
   */
  async findExpiredJobs(limit: number): Promise<LeasedJob[]> {
    const { dialect } = this.db;
    const isExpired = whereLeaseExpired(this.db, 'job', sql`job.state IN ('running', 'cancelled')`);
    const expired = await this.db.rows<LeasedJob & { key_hash: string | null; held_key: string | null }>(sql`
      SELECT event, ordinal, lease, key_hash, held_key FROM ${dialect.tableByIndex('jobs', 'state', 'job')}
      WHERE ${isExpired} ORDER BY CASE WHEN held_key IS NULL THEN 0 ELSE 1 END LIMIT ${limit}`);
    if (expired.length === 0) return [];
    const unlocked = await this.db.rows<JobId>(
      sql`SELECT event, ordinal FROM ${dialect.tableByPrimaryKey('jobs')}
        WHERE ${whereJobs(expired.map(toLeasedJob))} ${dialect.skipLocked}`,
    );
    const unlockedJobKeys = new Set(unlocked.map(getJobKey));
    const isUnlocked = (job: JobId): boolean => unlockedJobKeys.has(getJobKey(job));
    const lockedOrderingKeys = new Set(expired.flatMap((job) => (isUnlocked(job) ? [] : (job.key_hash ?? []))));
    return expired
      .filter((job) => isUnlocked(job) && (job.held_key === null || !lockedOrderingKeys.has(job.held_key)))
      .map(toLeasedJob);
  }

  private selectWithEvents(condition: Sql): Sql {
    const { dialect } = this.db;
    return sql`SELECT ${EVENT_COLUMNS}, ${HAS_STALE_JOBS}, ${selectJobColumns(dialect)} FROM ${dialect.table('jobs')} job
      JOIN ${dialect.table('events')} stored_event ON stored_event.id = job.event WHERE ${condition}`;
  }

  private buildProcessingUpdate(jobs: readonly Job[], condition: Sql): Sql {
    const claims = createCaseBuilder(sql`id`, jobs, ({ event }) => event)((job) => job.claims);
    return sql`UPDATE ${this.db.dialect.table('events')}
      SET status = 'processing', runs = CASE WHEN runs < ${claims} THEN ${claims} ELSE runs END
      WHERE id IN (${list(jobs.map(({ event }) => event))})
        AND ${unindexed(sql`status IN ('pending', 'processing') AND ${condition}`)}`;
  }
}

/** `alias` names a table with the columns `due_at` and `lease`. */
export function whereLeaseExpired({ dialect }: Database, alias: string, isLeased: Sql): Sql {
  const row = new Sql(alias);
  return sql`${isLeased} AND ${row}.due_at <= ${dialect.now()} AND (SELECT 1 FROM ${dialect.table('leases')} extension
    WHERE extension.lease = ${row}.lease AND extension.expires_at > ${dialect.now()}) IS NULL`;
}
