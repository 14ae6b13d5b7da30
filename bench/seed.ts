import type { DataSource } from 'typeorm';

const ROWS_PER_STATEMENT = 10_000;
const SPAN_MS = 30 * 24 * 3_600_000;
const BODY_BYTES = 1400;

export interface SeedOptions {
  /** The first gets 80% of the events, and the second the rest. Default: `payments` and `shop`. */
  sources?: readonly [string, string];
  /** How many are `dead`. They are the oldest, so that a search from the newest finds them last. */
  dead?: number;
  /** How many wait for a retry that is days away. They come after the dead ones. */
  waiting?: number;
  /** At least 110. Default: 1,400. */
  bodyBytes?: number;
}

interface SqlSyntax {
  concat: (...parts: string[]) => string;
  divide: string;
  time: (epochMs: string) => string;
  bytes: (text: string) => string;
  analyze: string;
}

const concatWithPipes = (...parts: string[]): string => `(${parts.join(' || ')})`;
const MYSQL: SqlSyntax = {
  concat: (...parts) => `CONCAT(${parts.join(', ')})`,
  divide: 'DIV',
  time: (ms) => `TIMESTAMP '1970-01-01 00:00:00' + INTERVAL (${ms}) * 1000 MICROSECOND`,
  bytes: (text) => text,
  analyze: 'ANALYZE TABLE webhook_events',
};
const SYNTAX_BY_DRIVER: Record<string, SqlSyntax> = {
  mysql: MYSQL,
  mariadb: MYSQL,
  postgres: {
    concat: concatWithPipes,
    divide: '/',
    time: (ms) => `to_timestamp((${ms}) / 1000.0)`,
    bytes: (text) => `convert_to(${text}, 'UTF8')`,
    // What autovacuum would have done to a table that grew over a month.
    analyze: 'VACUUM ANALYZE webhook_events',
  },
  'better-sqlite3': {
    concat: concatWithPipes,
    divide: '/',
    time: (ms) => `strftime('%Y-%m-%d %H:%M:%f', (${ms}) / 1000.0, 'unixepoch')`,
    bytes: (text) => `CAST(${text} AS BLOB)`,
    analyze: 'SELECT 1',
  },
};

/** Each column as an expression of `n`, the event's index in the order of arrival. */
function buildColumns(
  { concat, divide, time, bytes }: SqlSyntax,
  count: number,
  options: SeedOptions,
): Record<string, string> {
  const { sources = ['payments', 'shop'], dead = 0, waiting = 0, bodyBytes = BODY_BYTES } = options;
  const now = Date.now();
  const arrival = `${now - SPAN_MS} + n * ${Math.floor(SPAN_MS / count)}`;
  const selectByStatus = (ifDead: string, ifWaiting: string, otherwise: string): string =>
    `CASE WHEN n < ${dead} THEN ${ifDead} WHEN n < ${dead + waiting} THEN ${ifWaiting} ELSE ${otherwise} END`;
  // Distinct, and scattered over the index as providers' ids are.
  const id = concat(`'evt_seed_'`, '(n * 2654435761) % 4294967296');
  const order = concat(`'order_'`, `1000000 + n ${divide} 4`);
  const type = `CASE WHEN n % 5 = 4 THEN 'order.created' WHEN n % 1000 = 1 THEN 'payment.disputed'
    WHEN n % 10 = 3 THEN 'payment.failed' ELSE 'payment.succeeded' END`;
  const message = `CASE WHEN n % 7 = 0 THEN 'connect ECONNREFUSED' ELSE ${concat(`'No such order: '`, order)} END`;
  const buildProgress = (state: string, rest: string[]): string =>
    concat(`'{"handlers":[{"name":"Seeded.handle","state":"${state}","attempts":1'`, ...rest, `'}]}'`);
  const errors = [`',"errors":[{"attempt":1,"at":${now},"message":"'`, message, `'"}]'`];
  const error = concat(`'Seeded.handle: '`, message);
  const padding = `'","note":"${'lorem ipsum '.repeat((bodyBytes - 110) / 12)}"}}'`;
  return {
    source: `CASE WHEN n % 5 = 4 THEN '${sources[1]}' ELSE '${sources[0]}' END`,
    // One large tenant and a thousand small ones.
    tenant: concat(`'tenant_'`, `CASE WHEN n % 3 = 0 THEN 0 ELSE 1 + (n ${divide} 4) % 1000 END`),
    event_id: id,
    id_scope: type,
    type,
    ordering_key: order,
    status: selectByStatus(`'dead'`, `'pending'`, `CASE WHEN n % 200 = 9 THEN 'unhandled' ELSE 'succeeded' END`),
    occurred_at: time(`${arrival} - 900`),
    received_at: time(arrival),
    processed_at: selectByStatus(time(`${arrival} + 20`), 'NULL', time(`${arrival} + 20`)),
    due_at: selectByStatus('NULL', time(`${now + SPAN_MS / 10} + (n * 7919) % 86400000`), 'NULL'),
    runs: '1',
    last_error: selectByStatus(error, error, 'NULL'),
    progress: selectByStatus(
      buildProgress('dead', errors),
      buildProgress('waiting', errors),
      buildProgress('succeeded', []),
    ),
    envelope: `'{"headers":{"content-type":"application/json","user-agent":"seed/1.0"}}'`,
    body: bytes(concat(`'{"id":"'`, id, `'","type":"'`, type, `'","data":{"orderId":"'`, order, padding)),
  };
}

/** Adds `count` events of the last 30 days to an inbox whose tables exist, by SQL alone. */
export async function seedEvents(dataSource: DataSource, count: number, options: SeedOptions = {}): Promise<void> {
  const syntax = SYNTAX_BY_DRIVER[dataSource.options.type] as SqlSyntax;
  const columns = buildColumns(syntax, count, options);
  const hundredRows = `(${Array.from({ length: 100 }, (_, digit) => `SELECT ${digit} AS digit`).join(' UNION ALL ')})`;
  const bigintCast = dataSource.options.type === 'postgres' ? '::bigint' : '';
  for (let first = 0; first < count; first += ROWS_PER_STATEMENT) {
    await dataSource.query(`INSERT INTO webhook_events (${Object.keys(columns).join(', ')})
      SELECT ${Object.values(columns).join(', ')}
      FROM (SELECT ${first}${bigintCast} + high.digit * 100 + low.digit AS n FROM ${hundredRows} high CROSS JOIN ${hundredRows} low) numbers
      WHERE n < ${count} ORDER BY n`);
  }
  await dataSource.query(syntax.analyze);
}

/** Appends copies of all events and their jobs, with new row ids and event ids, until there are `copyCount` of each. */
export async function multiplyEvents(dataSource: DataSource, copyCount: number): Promise<void> {
  const { concat, analyze } = SYNTAX_BY_DRIVER[dataSource.options.type] as SqlSyntax;
  const isPostgres = dataSource.options.type === 'postgres';
  const [{ id }] = await dataSource.query<[{ id: string }]>('SELECT MAX(id) AS id FROM webhook_events');
  for (const [table, idColumn] of [
    ['webhook_events', 'id'],
    ['webhook_jobs', 'event'],
  ] as const) {
    const rows = await dataSource.query<{ name: string }[]>(`SELECT DISTINCT column_name AS name
      FROM information_schema.columns WHERE table_name = '${table}' AND COALESCE(generation_expression, '') = ''`);
    const columns = rows.map(({ name }) => name);
    for (let copyIndex = 1; copyIndex < copyCount; copyIndex++) {
      const overrides: Record<string, string> = {
        [idColumn]: `${idColumn} + ${copyIndex * Number(id)}`,
        event_id: concat('event_id', `'_${copyIndex}'`),
      };
      await dataSource.query(`INSERT INTO ${table} (${columns.join()})
        SELECT ${columns.map((column) => overrides[column] ?? column).join()} FROM ${table} WHERE ${idColumn} <= ${id}`);
    }
    await dataSource.query(analyze.replace('webhook_events', table));
  }
  if (isPostgres)
    await dataSource.query(`SELECT setval(pg_get_serial_sequence('webhook_events', 'id'), ${copyCount * Number(id)})`);
}
