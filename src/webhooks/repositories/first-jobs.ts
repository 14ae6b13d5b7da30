import type { Database } from '../database/database.js';
import { buildUnion } from '../database/dialects/standard.js';
import { list, NOTHING, sql, Sql } from '../database/sql.js';
import { compareJobOrder, type Job } from '../events/job.js';
import { selectJobColumns, toJob } from './job-sql.js';

/** Each index orders the jobs that have one value in `column`. `field` has that value in a `Job`. */
const INDEXES = {
  list: { column: sql`list_key`, field: 'list_key' },
  queued: { column: sql`queued_key`, field: 'key_hash' },
  chain: { column: sql`chain_key`, field: 'chain_key' },
} as const;

/** For fewer values, a SELECT for each costs less than the round trip that a range scan may add. */
const MIN_VALUES_PER_SCAN = 8;
const MAX_SCANNED_JOBS_PER_VALUE = 2;

/** The first `limit` jobs of each of `values`, which are distinct. */
export interface FirstJobsRead {
  index: keyof typeof INDEXES;
  values: readonly string[];
  limit: number;
  /** Applies before `limit`, and starts with `AND`. */
  condition?: Sql;
  /** Applies after `limit`. */
  filter?: Sql;
  direction?: 'ASC' | 'DESC';
}

const sortJobs = (jobs: Job[]): Job[] =>
  jobs.sort((left, right) => compareJobOrder(left, right) || left.ordinal - right.ordinal);

/** Returns the jobs of all `selects` in their order. Each has the columns of `selectJobColumns`. */
export async function readJobs(db: Database, selects: readonly Sql[]): Promise<Job[]> {
  if (selects.length === 0) return [];
  return sortJobs((await db.readInIndexOrder<Record<string, unknown>>(buildUnion(selects))).map(toJob));
}

/** Its cost is bounded by the number of values and their limits, whatever the backlog. */
export async function readFirstJobs(db: Database, reads: readonly FirstJobsRead[]): Promise<Job[]> {
  const scans = await Promise.all(reads.map((read) => scanRange(db, read)));
  const selects = scans.flatMap(({ remaining }) => (remaining.values.length > 0 ? selectEach(db, remaining) : []));
  return sortJobs([...scans.flatMap(({ jobs }) => jobs), ...(await readJobs(db, selects))]);
}

/**
 * Most values have a job or none, and one range scan over them costs MySQL far less than a SELECT for each. The scan is
 * bounded, so it returns the values that it did not finish in `remaining`.
 */
async function scanRange(db: Database, read: FirstJobsRead): Promise<{ jobs: Job[]; remaining: FirstJobsRead }> {
  const { index, values, limit, condition = NOTHING, filter = sql`1 = 1`, direction } = read;
  if (values.length < MIN_VALUES_PER_SCAN || direction === 'DESC') return { jobs: [], remaining: read };
  const { column, field } = INDEXES[index];
  const maxRowCount = values.length * MAX_SCANNED_JOBS_PER_VALUE;
  const rows = await db.readInIndexOrder<Record<string, unknown>>(sql`
    SELECT ${selectJobColumns(db.dialect)}, CASE WHEN ${filter} THEN 1 ELSE 0 END AS is_included
    FROM ${db.dialect.tableByIndex('jobs', index, 'job')} WHERE ${column} IN (${list(values)}) ${condition}
    ORDER BY ${column}, sort_key, event LIMIT ${maxRowCount}`);
  const getValue = (row: Record<string, unknown>): string => row[`job_${field}`] as string;
  const lastRow = rows[maxRowCount - 1];
  const isFinished = (value: string): boolean => !lastRow || value < getValue(lastRow);
  const jobs = [...Map.groupBy(rows, getValue)]
    .flatMap(([value, group]) => (isFinished(value) ? group.slice(0, limit) : []))
    .filter((row) => Number(row.is_included) === 1)
    .map(toJob);
  return { jobs, remaining: { ...read, values: values.filter((value) => !isFinished(value)) } };
}

function selectEach({ dialect }: Database, read: FirstJobsRead): Sql {
  const { index, values, limit, condition = NOTHING, filter, direction = 'ASC' } = read;
  const order = new Sql(direction);
  // MySQL parses the inner SELECT once for each value, so it is kept short.
  const firstJobs = dialect.selectForEach(
    values,
    (value) => sql`SELECT * FROM ${dialect.tableByIndex('jobs', index, 'job')}
      WHERE ${INDEXES[index].column} = ${value} ${condition} ORDER BY sort_key ${order}, event ${order} LIMIT ${limit}`,
  );
  return sql`SELECT ${selectJobColumns(dialect)} FROM (${firstJobs}) job ${filter ? sql`WHERE ${filter}` : NOTHING}`;
}
