import type { Dialect } from '../database/dialects/dialect.js';
import { list, sql, Sql } from '../database/sql.js';
import type { Job, JobId, JobState, NewJob } from '../events/job.js';
import { getEntryListKey } from '../events/job-lists.js';

const TEXT_COLUMNS = ['lane', 'plan', 'state', 'list_key', 'key_hash', 'chain_key', 'concurrency_key', 'throttle_key'];
const TIME_COLUMNS = ['received_at', 'due_at'];
const INTEGER_COLUMNS = [
  'event',
  'ordinal',
  'sort_key',
  'lease',
  'claims',
  'committed',
  'crashes',
  'probe',
  'batch_limit',
  'bytes',
];

/** The columns of a `Job`, from a table with the alias `job`. Their prefix keeps them apart from a joined table's. */
export function selectJobColumns(dialect: Dialect): Sql {
  const plain = [...TEXT_COLUMNS, ...INTEGER_COLUMNS].map((name) => `job.${name} AS job_${name}`);
  const times = TIME_COLUMNS.map((name) => `${dialect.epochMs(new Sql(`job.${name}`)).text} AS job_${name}`);
  return new Sql([...plain, ...times].join(', '));
}

/** Drivers return 64-bit integers as strings. It is a literal because computed keys are slow, and each claim calls it twice per job. */
export function toJob(row: Record<string, unknown>): Job {
  return {
    event: Number(row.job_event),
    ordinal: Number(row.job_ordinal),
    lane: row.job_lane as string,
    plan: row.job_plan as string,
    lease: Number(row.job_lease),
    state: row.job_state as JobState,
    claims: Number(row.job_claims),
    committed: Number(row.job_committed),
    crashes: Number(row.job_crashes),
    probe: Number(row.job_probe),
    batch_limit: Number(row.job_batch_limit),
    bytes: Number(row.job_bytes),
    sort_key: Number(row.job_sort_key),
    received_at: Number(row.job_received_at),
    due_at: row.job_due_at === null ? null : Number(row.job_due_at),
    list_key: row.job_list_key as string | null,
    key_hash: row.job_key_hash as string | null,
    chain_key: row.job_chain_key as string | null,
    concurrency_key: row.job_concurrency_key as string | null,
    throttle_key: row.job_throttle_key as string | null,
  };
}

/** Whole primary keys only, so that no statement reads or locks another handler's job. */
export function whereJobs(ids: readonly JobId[]): Sql {
  const conditions = [...Map.groupBy(ids, ({ ordinal }) => ordinal)].map(
    ([ordinal, group]) => sql`(ordinal = ${ordinal} AND event IN (${list(group.map(({ event }) => event))}))`,
  );
  return sql`(${list(conditions, ' OR ')})`;
}

/**
 * An expression that has `getValue(item)` in the rows where `column` equals `getKey(item)`, so that one statement can
 * write many rows. Items with equal values share a branch.
 */
export function createCaseBuilder<Item>(column: Sql, items: readonly Item[], getKey: (item: Item) => number) {
  return <Value>(getValue: (item: Item) => Value, toSql: (value: Value) => unknown = (value) => value): Sql => {
    const groups = Map.groupBy(items, getValue);
    if (groups.size === 1) return list([...groups.keys()].map(toSql));
    const branches = [...groups].map(
      ([value, group]) => sql`WHEN ${column} IN (${list(group.map(getKey))}) THEN ${toSql(value)}`,
    );
    return sql`CASE ${list(branches, ' ')} END`;
  };
}

/** The lowest `sort_key` of an event with this time. Three ranks fit between two milliseconds. */
export function selectMinSortKey(dialect: Dialect, time: Sql): Sql {
  return sql`${dialect.epochMs(time)} * 4`;
}

/** The events that get jobs: a relation with their `id`, `key_hash` and `received_at`, and two derived values. */
export interface JobSource {
  table: Sql;
  condition: Sql;
  sortKey: Sql;
  bytes: Sql;
}

/** The rows of `webhook_events` that meet `condition`. */
export function createJobSource(dialect: Dialect, condition = sql`1 = 1`): JobSource {
  return {
    table: dialect.table('events'),
    condition,
    sortKey: sql`${selectMinSortKey(dialect, sql`COALESCE(occurred_at, received_at)`)} + event_rank + 1`,
    bytes: sql`COALESCE(LENGTH(body), 0) + COALESCE(LENGTH(payload), 0) + chunks * 1048576`,
  };
}

export interface KeyedNewJob {
  /** The value of `keyColumn` in the events that get this job. */
  key: number;
  job: NewJob;
}

/** One statement for each ordinal. */
export function buildJobInserts(
  dialect: Dialect,
  source: JobSource,
  keyColumn: Sql,
  jobs: readonly KeyedNewJob[],
): Sql[] {
  return [...Map.groupBy(jobs, ({ job }) => job.ordinal)].map(([ordinal, group]) => {
    const buildCase = createCaseBuilder(keyColumn, group, ({ key }) => key);
    const select = <Value>(getValue: (job: NewJob) => Value, toSql?: (value: Value) => unknown): Sql =>
      buildCase(({ job }) => getValue(job), toSql);
    const isUnresolved = (job: NewJob): boolean => job.state === 'ready' && job.hasKeyFunctions;
    const columns = {
      event: sql`id`,
      ordinal,
      handler: select((job) => job.handler),
      lane: select((job) => job.lane),
      plan: select((job) => job.plan),
      state: select((job) => (isUnresolved(job) ? 'blocked' : job.state)),
      list_key: select((job) => (job.state === 'ready' ? getEntryListKey(job.lane, job.hasKeyFunctions) : null)),
      sort_key: source.sortKey,
      received_at: sql`received_at`,
      due_at: select(
        (job) => job.dueInMs,
        (delayMs) => (delayMs === null ? null : dialect.now(delayMs)),
      ),
      key_hash: sql`key_hash`,
      queued_key: select(
        (job) => job.state === 'ready' && !job.hasKeyFunctions,
        (isQueued) => (isQueued ? sql`key_hash` : null),
      ),
      chain_key: select(
        (job) => job.isStrict || job.chainKey,
        (chainKey) => (chainKey === true ? sql`key_hash` : chainKey),
      ),
      has_key_functions: select((job) => Number(job.hasKeyFunctions)),
      lease: select((job) => job.lease),
      claims: select((job) => job.claims),
      committed: select((job) => job.committed),
      crashes: select((job) => job.crashes),
      batch_limit: select((job) => job.batchLimit),
      bytes: source.bytes,
    };
    return sql`INSERT INTO ${dialect.table('jobs')} (${new Sql(Object.keys(columns).join())})
      SELECT ${list(Object.values(columns))} FROM ${source.table}
      WHERE ${source.condition} AND ${keyColumn} IN (${list(group.map(({ key }) => key))})`;
  });
}
