import { Injectable } from '@nestjs/common';
import { toDate } from '../common/time.js';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import type { ColumnValues, Dialect } from '../database/dialects/dialect.js';
import { list, sql, Sql, type Result } from '../database/sql.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getRowContext } from '../encryption/contexts.js';
import { encryptLastError, toErrorColumns } from '../encryption/error-texts.js';
import { NO_CONTENT, toChunks, type Content } from '../events/content.js';
import type { NewJob } from '../events/job.js';
import { buildChunkInserts } from './chunks.js';
import { buildJobInserts, createJobSource } from './job-sql.js';
import { buildSearchKeyInserts, selectSearchKeySource } from './search-key-sql.js';

/** The unique key, as index keys. */
export interface Identity {
  source: string;
  tenant: string;
  event_id: string;
  id_scope: string;
}

export interface NewRow extends Identity, Content {
  type: string;
  ordering_key: string | null;
  key_hash: string | null;
  occurred_at: Date | null;
  status: 'pending' | 'succeeded' | 'dead' | 'discarded';
  event_rank: number;
  content_hash: string;
  search_digests: string | null;
  /** Not stored. The unique key that the event had in storage format 1, if that differs. */
  formerIdentity?: Identity;
  last_error: string | null;
}

type KeyedRow = Identity & { id: number | string };

const KEY_COLUMNS = sql`id, event_id, source, tenant, id_scope`;

// Index keys never hold a NUL.
export const getIdentityKey = (row: Identity): string =>
  `${row.event_id}\0${row.source}\0${row.tenant}\0${row.id_scope}`;

export const whereIdentity = (row: Identity): Sql =>
  sql`(event_id = ${row.event_id} AND source = ${row.source} AND tenant = ${row.tenant} AND id_scope = ${row.id_scope})`;

/** The jobs that are inserted with an event. Rows with equal jobs share one route. */
export interface InsertRoute {
  /** Unique to this route in this statement, so that the rows which were not duplicates can be found by it. */
  revision: number;
  progress: string;
  jobs: readonly NewJob[];
  /** Whether one of its jobs is leased already. */
  isClaimed: boolean;
}

interface RoutedRow {
  row: NewRow;
  route?: InsertRoute;
}

/** Revision 0 marks the rows that a process of storage format 1 inserted. */
const UNROUTED_REVISION = 1;

/** InnoDB repacks a whole page for each row that grows, so a new row reserves the space that its completion needs. */
const MYSQL_PADDING = ' '.repeat(56);

const isUnrouted = ({ row, route }: RoutedRow): boolean => row.status === 'pending' && !route;

function buildInsert({ dialect }: Database, rows: readonly RoutedRow[], chunks = 0, returning = KEY_COLUMNS): Sql {
  const padding = dialect.name === 'mysql' ? MYSQL_PADDING : '';
  const getContent = ({ row }: RoutedRow): Content => (chunks > 0 ? NO_CONTENT : row);
  const toColumn = (type: ColumnValues['type'], getValue: (routed: RoutedRow) => unknown): ColumnValues => ({
    type,
    values: rows.map(getValue),
  });
  const columns = Object.entries({
    source: toColumn('key', ({ row }) => row.source),
    tenant: toColumn('key', ({ row }) => row.tenant),
    event_id: toColumn('key', ({ row }) => row.event_id),
    id_scope: toColumn('key', ({ row }) => row.id_scope),
    type: toColumn('key', ({ row }) => row.type),
    ordering_key: toColumn('key', ({ row }) => row.ordering_key),
    key_hash: toColumn('key', ({ row }) => row.key_hash),
    status: toColumn('key', ({ row, route }) => (route?.isClaimed ? 'processing' : row.status)),
    runs: toColumn('integer', ({ route }) => (route?.isClaimed ? 1 : 0)),
    occurred_at: toColumn('time', ({ row }) => row.occurred_at),
    event_rank: toColumn('integer', ({ row }) => row.event_rank),
    received_at: toColumn('time', () => 'now'),
    processed_at: toColumn('time', ({ row }) => (row.status === 'pending' ? null : 'now')),
    due_at: toColumn('time', (routed) => (isUnrouted(routed) && !routed.row.key_hash ? 'now' : null)),
    ready_key: toColumn('key', (routed) => (isUnrouted(routed) ? routed.row.key_hash : null)),
    turn_at: toColumn('time', ({ row }) => row.key_hash && (row.occurred_at ?? 'now')),
    revision: toColumn('integer', ({ route }) => route?.revision ?? UNROUTED_REVISION),
    progress: toColumn('text', ({ route }) => (route ? route.progress + padding : null)),
    last_error: toColumn('key', ({ row }) => toErrorColumns(row.last_error).last_error),
    encrypted_error: toColumn('text', ({ row }) => toErrorColumns(row.last_error).encrypted_error),
    content_hash: toColumn('key', ({ row }) => row.content_hash),
    search_digests: toColumn('key', ({ row }) => row.search_digests),
    chunks: toColumn('integer', () => chunks),
    envelope: toColumn('text', (routed) => getContent(routed).envelope),
    payload: toColumn('text', (routed) => getContent(routed).payload),
    body: toColumn('bytes', (routed) => getContent(routed).body),
  }).filter(([, { values }]) => values.some((value) => value !== null));
  const target = sql`${dialect.table('events')} (${new Sql(columns.map(([name]) => name).join())})`;
  return dialect.insertNew(target, dialect.buildRows(columns.map(([, column]) => column)), returning);
}

/** On MySQL and SQLite, a range of row ids that contains those of the previous INSERT. */
function whereJustInserted(dialect: Dialect, rowCount: number, idStep: number): Sql {
  if (dialect.name === 'sqlite') return sql`id > (SELECT MAX(id) FROM ${dialect.table('events')}) - ${rowCount}`;
  // An equality skips the range optimizer, which a single request would otherwise wait for.
  if (rowCount === 1) return sql`id = LAST_INSERT_ID()`;
  return sql`id BETWEEN LAST_INSERT_ID() AND LAST_INSERT_ID() + ${rowCount * idStep}`;
}

/** One round trip and one commit for the events, their jobs and their search keys. */
async function insertWithJobs(
  db: Database,
  rows: readonly RoutedRow[],
  idStep: number,
): Promise<{ result: Result<KeyedRow>; receivedAt?: Date | string }> {
  const { dialect } = db;
  const routes = [...new Set(rows.flatMap(({ route }) => route ?? []))];
  const newRows = rows.map(({ row }) => row);
  if (routes.length === 0 && !newRows.some((row) => row.search_digests))
    return { result: await db.run<KeyedRow>(buildInsert(db, rows)) };
  const jobs = routes.flatMap(({ revision, jobs: own }) => own.map((job) => ({ key: revision, job })));

  if (dialect.name === 'postgres') {
    const { condition, sortKey, bytes } = createJobSource(dialect);
    const returning = sql`${KEY_COLUMNS}, search_digests, revision, key_hash, received_at, ${sortKey} AS sort_key, ${bytes} AS bytes`;
    const insert = buildInsert(db, rows, 0, returning);
    const source = { table: sql`inserted`, condition, sortKey: sql`sort_key`, bytes: sql`bytes` };
    const followUps = [
      ...buildJobInserts(dialect, source, sql`revision`, jobs),
      ...buildSearchKeyInserts(dialect, source.table, newRows),
    ].map((statement, index) => sql`follow_up_${index} AS (${statement})`);
    const result = await db.run<KeyedRow & { received_at?: Date }>(sql`WITH inserted AS (${insert}), ${list(followUps)}
      SELECT ${KEY_COLUMNS}, CASE WHEN row_number() OVER () = 1 THEN received_at END AS received_at FROM inserted`);
    return { result, receivedAt: result.rows[0]?.received_at };
  }

  const events = dialect.table('events');
  const isInRange = whereJustInserted(dialect, rows.length, idStep);
  const revisions = routes.map(({ revision }) => revision);
  const hasOwnRevision = sql`revision IN (${list([UNROUTED_REVISION, ...revisions])})`;
  const jobInserts = buildJobInserts(dialect, createJobSource(dialect, isInRange), sql`revision`, jobs);
  if (routes.some(({ isClaimed }) => isClaimed)) {
    if (dialect.isMariadb) jobInserts[0] = sql`${jobInserts[0]} RETURNING received_at`;
    else
      jobInserts.push(
        sql`SELECT received_at FROM ${events} WHERE ${isInRange} AND revision IN (${list(revisions)}) LIMIT 1`,
      );
  }
  const results = await db.sendScript<KeyedRow & { received_at: Date | string }>([
    buildInsert(db, rows),
    ...jobInserts,
    ...buildSearchKeyInserts(dialect, selectSearchKeySource(dialect, sql`${isInRange} AND ${hasOwnRevision}`), newRows),
  ]);
  const receivedAt = results.slice(1).find((result) => result.rows.length > 0)?.rows[0]?.received_at;
  return { result: results[0] as Result<KeyedRow>, receivedAt };
}

export interface InsertResult {
  insertions: Insertion[];
  /** The same for all rows. Set if a row with a claimed job was inserted. */
  receivedAt?: Date;
}

/** A new row's id, `undefined` for a duplicate, or why the row is not stored. */
export type Insertion = number | undefined | Error;

const indexIdsByKey = (rows: readonly KeyedRow[]): Map<string, number> =>
  new Map(rows.map((row) => [getIdentityKey(row), Number(row.id)]));

/** The result for each row, by its key. MySQL returns only a count and the first id, and the ids are consecutive. */
async function getInsertions(
  db: Database,
  rows: readonly Identity[],
  result: Result<KeyedRow>,
  step: number,
): Promise<Map<string, Insertion>> {
  const { dialect } = db;
  if (dialect.name !== 'mysql') return indexIdsByKey(result.rows);
  const first = result.insertId ?? 0;
  if (result.affected === rows.length)
    return new Map(rows.map((row, index) => [getIdentityKey(row), first + index * step]));

  const [stored] = await Promise.all([
    db.rows<KeyedRow>(
      sql`SELECT ${KEY_COLUMNS} FROM ${dialect.tableByIndex('events', 'identity')} WHERE ${list(rows.map(whereIdentity), ' OR ')}`,
    ),
    // InnoDB shows a commit to others just before it is on disk. This write waits until the log is flushed past it.
    result.affected === 0 && db.run(sql`UPDATE ${dialect.table('state')} SET lease = lease + 1 WHERE name = 'inbox'`),
  ]);
  const ids = indexIdsByKey(stored);
  const getInsertion = (id: number | undefined): Insertion => {
    // IGNORE also skips rows for reasons other than the unique key.
    if (id === undefined) return new Error('the database skipped an event that was not a duplicate');
    return id >= first && id < first + result.affected * step ? id : undefined;
  };
  return new Map(rows.map(getIdentityKey).map((key) => [key, getInsertion(ids.get(key))]));
}

/**
 * PostgreSQL takes a second to detect a deadlock, so overlapping batches must take their locks in one order. The
 * events of an ordering key stay in their order of arrival, which their ids record.
 */
function sortInLockOrder(rows: RoutedRow[]): RoutedRow[] {
  return rows
    .map((routed) => ({ routed, sortKey: routed.row.key_hash ?? getIdentityKey(routed.row) }))
    .sort((left, right) => Number(left.sortKey > right.sortKey) - Number(left.sortKey < right.sortKey))
    .map(({ routed }) => routed);
}

/** Inserts events. The unique key drops duplicates. */
@Injectable()
export class EventInsertRepository {
  /** The distance between the ids of one INSERT, which clusters set above 1. */
  private idStep = 1;

  constructor(
    private readonly database: DatabaseService,
    private readonly cipher: CipherService,
  ) {}

  /** Commits the rows, each with the jobs of the route at its index. */
  async insertEvents(rows: readonly NewRow[], routes: readonly (InsertRoute | undefined)[]): Promise<InsertResult> {
    const db = this.database.ingestion;
    const keys = rows.map(getIdentityKey);
    const firstRows = new Map<string, RoutedRow & { index: number }>();
    rows.forEach((row, index) =>
      firstRows.getOrInsert(keys[index] as string, { row: this.encryptRow(row), route: routes[index], index }),
    );
    const firstSeenRows = [...firstRows.values()];
    const distinct = db.dialect.name === 'postgres' ? sortInLockOrder(firstSeenRows) : firstSeenRows;
    const { result, receivedAt } = await insertWithJobs(db, distinct, this.idStep);
    const byKey = await getInsertions(
      db,
      distinct.map(({ row }) => row),
      result,
      this.idStep,
    );
    const insertions = keys.map((key, index) => {
      const insertion = byKey.get(key);
      return firstRows.get(key)?.index === index || insertion instanceof Error ? insertion : undefined;
    });
    return { insertions, receivedAt: receivedAt === undefined ? undefined : toDate(receivedAt) };
  }

  /** Commits one event whose content may be larger than a packet, together with its chunks. */
  async insertLargeEvent(plaintextRow: NewRow): Promise<Insertion> {
    const row = this.encryptRow(plaintextRow);
    const db = this.database.ingestion;
    const { dialect } = db;
    const chunks = toChunks(row);
    const event = sql`(SELECT id FROM ${dialect.table('events')} WHERE ${whereIdentity(row)})`;
    const result = await db.transact<KeyedRow>([
      buildInsert(db, [{ row }], chunks.length),
      ...buildChunkInserts(db, event, chunks),
      ...buildSearchKeyInserts(dialect, selectSearchKeySource(dialect, whereIdentity(row)), [row]),
    ]);
    return (await getInsertions(db, [row], result, 1)).get(getIdentityKey(row));
  }

  async initialize(): Promise<void> {
    const db = this.database.ingestion;
    if (db.dialect.name !== 'mysql') return;
    const [row] = await db.rows<{ step: number }>(sql`SELECT @@auto_increment_increment AS step`);
    this.idStep = Number(row?.step);
  }

  /** Whether part of the rows might succeed, because the server rejected the statement and is not itself failing. */
  isStatementError(error: unknown): boolean {
    return this.database.ingestion.dialect.isStatementError(error);
  }

  private encryptRow(row: NewRow): NewRow {
    const { cipher } = this;
    if (!cipher.isEnabled) return row;
    const content = cipher.encryptContent(row, getRowContext('events', row));
    return { ...row, ...content, last_error: encryptLastError(cipher, row, row.last_error) };
  }
}
