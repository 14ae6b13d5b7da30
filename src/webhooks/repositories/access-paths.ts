import { getIndexKeys } from '../common/index-keys.js';
import { SECOND, toDate } from '../common/time.js';
import type { Database } from '../database/database.js';
import type { Dialect } from '../database/dialects/dialect.js';
import { list, sql, Sql, unindexed } from '../database/sql.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';

/** The values of the `cleared` column. */
export const CLEARED = { no: 0, pruned: 1, erased: 2 } as const;

/** Search conditions. Each string is the sender's original, or an index key copied from a listing. */
export interface Criteria {
  ids?: readonly number[];
  eventId?: string;
  orderingKey?: string;
  /** Either of the two above, or a search key. */
  search?: string;
  /** The digests under which `search` may be indexed as a search key. */
  searchDigests?: readonly string[];
  /** No index covers it. */
  payload?: string;
  source?: string;
  tenant?: string;
  type?: string;
  statuses?: readonly WebhookStatus[];
  from?: Date;
  to?: Date;
}

/** A position in the order of arrival. */
export interface Position {
  at: number;
  id: number;
}

export interface Search extends Criteria {
  oldestFirst?: boolean;
  after?: Position;
}

export interface SummaryRow {
  id: number;
  source: string;
  tenant: string;
  event_id: string;
  id_scope: string;
  type: string;
  ordering_key: string | null;
  key_hash: string | null;
  status: WebhookStatus;
  occurred_at: Date | string | null;
  received_at: Date | string;
  processed_at: Date | string | null;
  due_at: Date | string | null;
  runs: number;
  last_error: string | null;
  cleared: number;
}

/** The stored text, which `decryptErrorColumns` makes readable. */
export const SELECT_LAST_ERROR = sql`COALESCE(encrypted_error, last_error) AS last_error`;

/** An event that has jobs is due when the first of them is. */
export function selectSummaryColumns(dialect: Dialect): Sql {
  const firstDueAt = sql`(SELECT MIN(job.due_at) FROM ${dialect.table('jobs')} job
    WHERE job.event = ${dialect.table('events')}.id AND ${unindexed(sql`job.state IN ('ready', 'delayed')`)})`;
  return sql`id, source, tenant, event_id, id_scope, type, ordering_key, key_hash, status, occurred_at, received_at, processed_at,
    CASE WHEN status = 'pending' THEN COALESCE(due_at, ${firstDueAt}) END AS due_at, runs, ${SELECT_LAST_ERROR}, cleared`;
}

/** A contiguous range of one index. */
export interface IndexRange {
  table: Sql;
  where: Sql;
  /** The index's columns that `where` fixes, ahead of the time. */
  leading?: readonly string[];
  /** The columns that give the order of arrival, where the first equals `received_at` in this range. */
  times?: readonly [string, ...string[]];
  /** The column that holds the event's row id. Default: `id`. */
  idColumn?: string;
}

/** Ranges that together hold every event which meets one criterion. */
export type AccessPath = readonly IndexRange[];

/** Returns false if `text` is undefined, for a list of optional conditions. */
export function whereTextEquals(column: Sql, text: string | undefined): Sql | false {
  return text !== undefined && sql`${column} IN (${list(getIndexKeys(text))})`;
}

export function getPosition(row: Pick<SummaryRow, 'id' | 'received_at'>): Position {
  return { at: toDate(row.received_at).getTime(), id: Number(row.id) };
}

export function comparePositions(left: Position, right: Position, oldestFirst = false): number {
  return (left.at - right.at || left.id - right.id) * (oldestFirst ? 1 : -1);
}

/**
 * PostgreSQL takes no index hints. It drops a column that equals a constant from ORDER BY, and may then scan the
 * `received_at` index and filter. An IN list keeps the column there, which leaves it only the index that starts with it.
 */
export function whereIndexPrefix(dialect: Dialect, column: string, value: string): Sql {
  const name = new Sql(column);
  return dialect.name === 'postgres' ? sql`${name} IN (${value}, ${value})` : sql`${name} = ${value}`;
}

function getKeyRanges(dialect: Dialect, index: string, column: string, text: string): IndexRange[] {
  return getIndexKeys(text).map((indexKey) => ({
    table: dialect.tableByIndex('events', index),
    where: whereIndexPrefix(dialect, column, indexKey),
    leading: [column],
  }));
}

/** The events of this status that have no due time, in the order of arrival. */
export function getStatusRange(dialect: Dialect, status: WebhookStatus, cleared: number): IndexRange {
  return {
    table: dialect.tableByIndex('events', 'status'),
    where: sql`${whereIndexPrefix(dialect, 'status', status)} AND due_at IS NULL AND cleared = ${cleared}`,
    leading: ['status', 'due_at', 'cleared'],
  };
}

/** The status index has waiting events by due time, which is their order of arrival only until they are delayed. */
function getPendingRanges(dialect: Dialect): IndexRange[] {
  const queued = getStatusRange(dialect, 'pending', CLEARED.no);
  const isNew = sql`${whereIndexPrefix(dialect, 'status', 'pending')} AND due_at <= ${dialect.now(SECOND)} AND due_at = received_at`;
  return [
    queued,
    { table: queued.table, where: isNew, leading: ['status'], times: ['due_at', 'cleared', 'received_at'] },
    {
      table: dialect.tableByIndex('events', 'delayed'),
      where: sql`delayed_since IS NOT NULL`,
      times: ['delayed_since'],
    },
  ];
}

export function getStatusPath(dialect: Dialect, statuses: readonly WebhookStatus[]): AccessPath {
  return statuses.flatMap((status): IndexRange[] => {
    if (status === 'pending') return getPendingRanges(dialect);
    if (status === 'dead') return [getStatusRange(dialect, status, CLEARED.no)];
    if (status !== 'processing')
      return Object.values(CLEARED).map((cleared) => getStatusRange(dialect, status, cleared));
    // These have to be sorted, but there are no more of them than the workers have slots.
    return [
      {
        table: dialect.tableByIndex('events', 'status'),
        where: whereIndexPrefix(dialect, 'status', status),
        leading: ['status'],
      },
    ];
  });
}

function getSearchKeyRanges(dialect: Dialect, digests: readonly string[] = []): IndexRange[] {
  return digests.map((digest) => ({
    table: dialect.table('search_keys'),
    where: whereIndexPrefix(dialect, 'digest', digest),
    leading: ['digest'],
    idColumn: 'event',
  }));
}

/** One path for each criterion. */
export function getAccessPaths(dialect: Dialect, criteria: Criteria): AccessPath[] {
  const { ids, eventId, orderingKey, search, source, tenant, type, statuses } = criteria;
  const getEventIdRanges = (text: string): IndexRange[] => getKeyRanges(dialect, 'identity', 'event_id', text);
  const getOrderingKeyRanges = (text: string): IndexRange[] => getKeyRanges(dialect, 'key', 'ordering_key', text);
  // Ordering by an expression keeps a planner from scanning the `received_at` index for the listed ids.
  if (ids) return [[{ table: dialect.table('events'), where: sql`id IN (${list(ids)})`, leading: ['runs * 0'] }]];
  if (eventId) return [getEventIdRanges(eventId)];
  const paths = [
    orderingKey && getOrderingKeyRanges(orderingKey),
    search && [
      ...getEventIdRanges(search),
      ...getOrderingKeyRanges(search),
      ...getSearchKeyRanges(dialect, criteria.searchDigests),
    ],
    tenant && getKeyRanges(dialect, 'tenant', 'tenant', tenant),
    type && getKeyRanges(dialect, 'type', 'type', type),
    source && getKeyRanges(dialect, 'source', 'source', source),
    statuses && getStatusPath(dialect, statuses),
  ].filter((path) => typeof path === 'object');
  return paths.length > 0 ? paths : [[{ table: dialect.tableByIndex('events', 'received'), where: sql`1 = 1` }]];
}

function buildRangeSelect(
  dialect: Dialect,
  range: IndexRange,
  { from, to, after, oldestFirst }: Search,
  count: number,
): Sql {
  const { table, where, leading = [], times = ['received_at'], idColumn = 'id' } = range;
  const id = new Sql(idColumn);
  const time = new Sql(times[0]);
  const [operator, direction] = oldestFirst ? [sql`>`, 'ASC'] : [sql`<`, 'DESC'];
  const conditions = [where];
  if (from) conditions.push(sql`${time} >= ${from}`);
  if (to) conditions.push(sql`${time} < ${to}`);
  if (after) {
    const at = new Date(after.at);
    conditions.push(sql`${time} ${operator}= ${at} AND (${time} ${operator} ${at} OR ${id} ${operator} ${after.id})`);
  }
  // PostgreSQL needs the fixed columns here to use the index's order. MySQL sorts if it finds one that IS NULL.
  const columns = [...(dialect.name === 'postgres' ? leading : []), ...times, idColumn];
  return sql`SELECT * FROM (SELECT ${id} AS id, ${time} AS arrival FROM ${table} WHERE ${list(conditions, ' AND ')}
    ORDER BY ${list(columns.map((column) => new Sql(`${column} ${direction}`)))} LIMIT ${count}) part`;
}

/** Returns the next `count` entries of `path`, by an index-only scan. */
export async function readPositions(
  db: Database,
  path: AccessPath,
  search: Search,
  count: number,
): Promise<Position[]> {
  const selects = path.map((range) => buildRangeSelect(db.dialect, range, search, count));
  const rows = await db.rows<{ id: number; arrival: Date | string }>(list(selects, ' UNION ALL '));
  return rows
    .map(({ id, arrival }) => getPosition({ id, received_at: arrival }))
    .sort((left, right) => comparePositions(left, right, search.oldestFirst))
    .filter(({ id }, index, sorted) => id !== sorted[index - 1]?.id)
    .slice(0, count);
}

/** Returns the events at `positions` that meet every criterion, in input order. */
export async function readMatching(
  db: Database,
  positions: readonly Position[],
  criteria: Criteria,
): Promise<SummaryRow[]> {
  if (positions.length === 0) return [];
  const { eventId, orderingKey, search, source, tenant, type, statuses, searchDigests = [] } = criteria;
  const listKeys = (text: string): Sql => list(getIndexKeys(text));
  // PostgreSQL could evaluate EXISTS by reading every entry of a common digest.
  const hasSearchKey = sql`(SELECT COUNT(*) FROM ${db.dialect.table('search_keys')}
    WHERE event = ${db.dialect.table('events')}.id AND ${unindexed(sql`digest IN (${list(searchDigests)})`)}) > 0`;
  const conditions = [
    sql`1 = 1`,
    eventId && sql`event_id IN (${listKeys(eventId)})`,
    orderingKey && sql`ordering_key IN (${listKeys(orderingKey)})`,
    search && sql`(event_id IN (${listKeys(search)}) OR ordering_key IN (${listKeys(search)}) OR ${hasSearchKey})`,
    tenant && sql`tenant IN (${listKeys(tenant)})`,
    type && sql`type IN (${listKeys(type)})`,
    source && sql`source IN (${listKeys(source)})`,
    statuses && sql`status IN (${list(statuses)})`,
  ].filter((condition) => condition instanceof Sql);
  const rows =
    await db.rows<SummaryRow>(sql`SELECT ${selectSummaryColumns(db.dialect)} FROM ${db.dialect.table('events')}
    WHERE id IN (${list(positions.map(({ id }) => id))}) AND ${unindexed(list(conditions, ' AND '))}`);
  const rowsById = new Map(rows.map((row) => [(row.id = Number(row.id)), row]));
  return positions.flatMap(({ id }) => rowsById.get(id) ?? []);
}
