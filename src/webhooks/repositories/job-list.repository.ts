import { Injectable } from '@nestjs/common';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { list, NOTHING, sql, Sql, unindexed } from '../database/sql.js';
import type { Job, JobId, JobOrder } from '../events/job.js';
import { END_OF_PREFIX, LIST_KIND, SHORT_ID_LENGTH, SUPERSEDED_LIST } from '../events/job-lists.js';
import { readFirstJobs, readJobs, type FirstJobsRead } from './first-jobs.js';
import { createCaseBuilder, selectJobColumns, selectMinSortKey, whereJobs } from './job-sql.js';

export interface ListRead {
  listKey: string;
  limit: number;
  /** Skips the index entries of jobs that are gone, which a server removes only later. */
  fromSortKey?: number;
}

/** Jobs with the keys that their handler's key functions returned, and the list that they enter. */
export interface ResolvedJob extends JobId, Pick<Job, 'concurrency_key' | 'throttle_key' | 'chain_key'> {
  listKey: string;
}

export interface DebounceSummary {
  newest: Job;
  firstReceivedAt: number;
  lastReceivedAt: number;
  /** Jobs of the key that have left the debounce list and are about to run, or running. */
  released: Job[];
}

const MAX_SORT_KEY = new Sql(String(2n ** 63n - 1n));

/** Reads the lists of waiting jobs, and moves jobs between them. Each read is bounded, whatever the backlog. */
@Injectable()
export class JobListRepository {
  constructor(private readonly database: DatabaseService) {}

  private get db(): Database {
    return this.database.worker;
  }

  /** The first jobs of each list, by list key. */
  async readLists(reads: readonly ListRead[]): Promise<Map<string | null, Job[]>> {
    const groups = Map.groupBy(reads, ({ limit, fromSortKey }) => `${limit} ${fromSortKey}`).values();
    const firstJobsReads = groups.toArray().map((group): FirstJobsRead => {
      const [{ limit, fromSortKey }] = group as [ListRead];
      const condition = fromSortKey === undefined ? NOTHING : sql`AND job.sort_key >= ${fromSortKey}`;
      return { index: 'list', values: group.map(({ listKey }) => listKey), limit, condition };
    });
    return Map.groupBy(await readFirstJobs(this.db, firstJobsReads), (job) => job.list_key);
  }

  /**
   * The first jobs of each ordering key that could run, among those of these queues. It ends before the key's first
   * unrouted event, which has no jobs yet and must not be overtaken.
   */
  async readKeyQueues(
    keys: readonly string[],
    queueIds: readonly string[],
    limit: number,
  ): Promise<Map<string | null, Job[]>> {
    if (keys.length === 0 || queueIds.length === 0) return new Map();
    const { dialect } = this.db;
    const isInQueues = sql`AND SUBSTR(job.lane, 1, ${SHORT_ID_LENGTH}) IN (${list(queueIds)})`;
    const precedesUnrouted = sql`job.sort_key < COALESCE(
      (SELECT ${selectMinSortKey(dialect, sql`turn_at`)} FROM ${dialect.tableByIndex('events', 'ready')}
        WHERE ready_key = job.key_hash ORDER BY ready_key, turn_at, id LIMIT 1), ${MAX_SORT_KEY})`;
    const read: FirstJobsRead = {
      index: 'queued',
      values: keys,
      limit,
      condition: isInQueues,
      filter: precedesUnrouted,
    };
    return Map.groupBy(await readFirstJobs(this.db, [read]), (job) => job.key_hash);
  }

  /** The first unfinished jobs of each `strictOrder` key. */
  async readChains(keys: readonly string[], limit: number): Promise<Map<string | null, Job[]>> {
    return Map.groupBy(await readFirstJobs(this.db, [{ index: 'chain', values: keys, limit }]), (job) => job.chain_key);
  }

  /** Those of `keys` that a job holds, or a process of storage format 1 on an event's row. */
  async findHeldKeys(keys: readonly string[], includeEvents: boolean): Promise<Set<string>> {
    if (keys.length === 0) return new Set();
    const { dialect } = this.db;
    const tables = [
      dialect.tableByIndex('jobs', 'held'),
      ...(includeEvents ? [dialect.tableByIndex('events', 'held')] : []),
    ];
    const selects = tables.map((table) => sql`SELECT held_key FROM ${table} WHERE held_key IN (${list(keys)})`);
    const rows = await this.db.rows<{ held_key: string }>(list(selects, ' UNION ALL '));
    return new Set(rows.map((row) => row.held_key));
  }

  /** The list key of each of the first `limit` jobs after `after`, for each range. */
  async scanListKeys(ranges: readonly { after: string; prefix: string }[], limit: number): Promise<string[]> {
    const selects = ranges.map(
      ({ after, prefix }) => sql`SELECT * FROM (SELECT list_key FROM ${this.db.dialect.tableByIndex('jobs', 'list')}
        WHERE list_key > ${after} AND list_key < ${prefix + END_OF_PREFIX} ORDER BY list_key LIMIT ${limit}) page`,
    );
    const rows = await this.db.readInIndexOrder<{ list_key: string }>(list(selects, ' UNION ALL '));
    return rows.map((row) => row.list_key).sort();
  }

  /** The first jobs of the lists whose keys start with `prefix`. */
  readByPrefix(prefix: string, limit: number): Promise<Job[]> {
    const { dialect } = this.db;
    return readJobs(this.db, [
      sql`SELECT ${selectJobColumns(dialect)} FROM ${dialect.tableByIndex('jobs', 'list', 'job')}
        WHERE job.list_key >= ${prefix} AND job.list_key < ${prefix + END_OF_PREFIX}
        ORDER BY job.list_key, job.sort_key, job.event LIMIT ${limit}`,
    ]);
  }

  /** By list key. A list without jobs is left out. */
  async summarizeDebounceLists(listKeys: readonly string[]): Promise<Map<string, DebounceSummary>> {
    const { dialect } = this.db;
    const newestJobs = await readFirstJobs(this.db, [{ index: 'list', values: listKeys, limit: 1, direction: 'DESC' }]);
    if (newestJobs.length === 0) return new Map();
    const chainKeys = list(newestJobs.map((job) => job.chain_key));
    const [spans, released] = await Promise.all([
      this.db.rows<{ list_key: string; first_ms: unknown; last_ms: unknown }>(sql`SELECT list_key,
          ${dialect.epochMs(sql`MIN(received_at)`)} AS first_ms, ${dialect.epochMs(sql`MAX(received_at)`)} AS last_ms
        FROM ${dialect.tableByIndex('jobs', 'list')} WHERE list_key IN (${list(listKeys)}) GROUP BY list_key`),
      readJobs(this.db, [
        sql`SELECT ${selectJobColumns(dialect)} FROM ${dialect.tableByIndex('jobs', 'chain', 'job')}
          WHERE job.chain_key IN (${chainKeys}) AND ${unindexed(sql`job.state IN ('ready', 'queued', 'blocked', 'delayed', 'running')
            AND SUBSTR(COALESCE(job.list_key, ''), 1, 1) NOT IN (${LIST_KIND.debounce}, ${LIST_KIND.superseded})`)}`,
      ]),
    ]);
    const newestByList = new Map(newestJobs.map((job) => [job.list_key, job]));
    const releasedByKey = Map.groupBy(released, (job) => job.chain_key);
    const summaries = new Map<string, DebounceSummary>();
    for (const { list_key: listKey, first_ms: first, last_ms: last } of spans) {
      const newest = newestByList.get(listKey);
      if (!newest) continue;
      const others = releasedByKey.get(newest.chain_key) ?? [];
      summaries.set(listKey, {
        newest,
        firstReceivedAt: Number(first),
        lastReceivedAt: Number(last),
        released: others,
      });
    }
    return summaries;
  }

  /** Moves each job to its list, unless it has been claimed or has left its list meanwhile. */
  async moveJobs(moves: readonly { job: Job; listKey: string }[]): Promise<void> {
    if (moves.length > 0) await this.db.runScript(buildMoves(this.db, moves));
  }

  /** Stores the keys of unresolved jobs of one handler, and moves each to its next list. */
  async saveKeys(jobs: readonly ResolvedJob[]): Promise<void> {
    const statements = [...Map.groupBy(jobs, ({ ordinal }) => ordinal).values()].map((group) => {
      const buildCase = createCaseBuilder(sql`event`, group, ({ event }) => event);
      return sql`UPDATE ${this.db.dialect.table('jobs')} SET ${assignList(group)},
          concurrency_key = ${buildCase((job) => job.concurrency_key)}, throttle_key = ${buildCase((job) => job.throttle_key)},
          chain_key = ${buildCase((job) => job.chain_key)}
        WHERE ${whereJobs(group)} AND ${unindexed(sql`SUBSTR(list_key, 1, 1) = ${LIST_KIND.unresolved}`)}`;
    });
    await this.db.runScript(statements);
  }

  /** Moves the idle jobs of each debounce key that precede its job to the `superseded` list. Returns their count. */
  async supersedeOlderJobs(newestJobs: readonly (JobOrder & { chain_key: string | null })[]): Promise<number> {
    const conditions = newestJobs.map(
      ({ chain_key: key, sort_key: sortKey, event }) =>
        sql`(chain_key = ${key} AND sort_key <= ${sortKey} AND (sort_key < ${sortKey} OR event < ${event}))`,
    );
    const { affected } = await this.db.run(sql`UPDATE ${this.db.dialect.table('jobs')}
      SET state = 'blocked', list_key = ${SUPERSEDED_LIST}, queued_key = NULL
      WHERE (${list(conditions, ' OR ')}) AND lease = 0 AND committed = 0`);
    return affected;
  }

  /** Moves up to `limit` delayed jobs that are due into their lists. Returns a list key for each. */
  async promoteDueJobs(limit: number): Promise<string[]> {
    const { dialect } = this.db;
    const isDue = sql`state = 'delayed' AND due_at <= ${dialect.now()}`;
    const kind = sql`CASE WHEN has_key_functions = 1 THEN 'n' ELSE 'r' END`;
    const rows = await this.db.readInIndexOrder<JobId & { next_list: string }>(sql`
      SELECT event, ordinal, ${dialect.concat(kind, sql`lane`)} AS next_list
      FROM ${dialect.tableByIndex('jobs', 'state')} WHERE ${isDue} ORDER BY state, due_at LIMIT ${limit}`);
    if (rows.length === 0) return [];
    await this.db.run(sql`UPDATE ${dialect.table('jobs')} SET list_key = ${dialect.concat(kind, sql`lane`)},
        queued_key = CASE WHEN has_key_functions = 0 THEN key_hash END,
        state = CASE WHEN has_key_functions = 1 THEN 'blocked' ELSE 'ready' END
      WHERE ${whereJobs(rows.map(({ event, ordinal }) => ({ event: Number(event), ordinal: Number(ordinal) })))} AND ${unindexed(isDue)}`);
    return rows.map((row) => row.next_list);
  }
}

/** A job stays in its ordering key's queue only while nothing but that key or a worker slot blocks it. */
function assignList(jobs: readonly (JobId & { listKey: string })[]): Sql {
  const buildCase = createCaseBuilder(sql`event`, jobs, ({ event }) => event);
  const getState = ({ listKey }: { listKey: string }): string =>
    listKey.startsWith(LIST_KIND.ready) ? 'ready' : listKey.startsWith(LIST_KIND.orderingKey) ? 'queued' : 'blocked';
  const queuedKey = buildCase(
    (job) => getState(job) !== 'blocked',
    (isQueued) => (isQueued ? sql`key_hash` : null),
  );
  return sql`state = ${buildCase(getState)}, list_key = ${buildCase((job) => job.listKey)}, queued_key = ${queuedKey}`;
}

export function buildMoves({ dialect }: Database, moves: readonly { job: Job; listKey: string }[]): Sql[] {
  return [...Map.groupBy(moves, ({ job }) => job.ordinal).values()].map((group) => {
    const jobs = group.map(({ job, listKey }) => ({ ...job, listKey }));
    const previousList = createCaseBuilder(sql`event`, jobs, ({ event }) => event)((job) => job.list_key);
    return sql`UPDATE ${dialect.table('jobs')} SET ${assignList(jobs)}
      WHERE ${whereJobs(jobs)} AND ${unindexed(sql`list_key = ${previousList}`)}`;
  });
}
