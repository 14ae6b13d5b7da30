import { queryOnce } from '../support/databases.js';
import { KEY_COUNT } from './sender.js';

/** No table has a unique key on `event`, which could hide a duplicate write. */
export async function createAuditTables(database: string): Promise<void> {
  for (const statement of [
    'CREATE TABLE accounts (id INTEGER PRIMARY KEY, credit_count INTEGER, state_time INTEGER)',
    'CREATE TABLE credits (event INTEGER, account INTEGER, sequence_number INTEGER)',
    'CREATE TABLE state_writes (event INTEGER, time_before INTEGER, time_after INTEGER)',
    'CREATE TABLE records (handler_name VARCHAR(16), event INTEGER)',
    `INSERT INTO accounts VALUES ${Array.from({ length: KEY_COUNT }, (_, id) => `(${id}, 0, 0)`).join()}`,
  ]) {
    await queryOnce(database, statement);
  }
}

export const countRows = async (database: string, fromClause: string): Promise<number> =>
  Number((await queryOnce(database, `SELECT COUNT(*) AS amount FROM ${fromClause}`))[0].amount);

const countDuplicates = (values: unknown[]) => values.length - new Set(values).size;

/** Returns a count for each kind of violation. Every count must be 0. */
export async function countViolations(
  database: string,
  acknowledged: { id: number; type: string; key?: number; time: number }[],
) {
  const [accounts, credits, writes, records] = await Promise.all(
    ['accounts', 'credits', 'state_writes', 'records'].map((table) => queryOnce(database, `SELECT * FROM ${table}`)),
  );
  const credited = new Set(credits.map(({ event }) => event));
  const newestTimes = Array(KEY_COUNT).fill(0);
  for (const { type, key, time } of acknowledged)
    if (type === 'state') newestTimes[key] = Math.max(newestTimes[key], time);
  const recordKeys = records.map(({ handler_name: handlerName, event }) => `${handlerName} ${event}`);
  const recorded = new Set(recordKeys);
  const debouncedKeys = new Set(
    acknowledged
      .filter(({ id, key, time }) => time === newestTimes[key] && recorded.has(`debounced ${id}`))
      .map(({ key }) => key),
  );
  for (const { id } of acknowledged.filter((event) => !credited.has(event.id)).slice(0, 5)) {
    const rows = await queryOnce(
      database,
      `SELECT status, progress, commits FROM webhook_events WHERE event_id = '${id}'`,
    );
    console.log(`Event ${id} was never credited: ${JSON.stringify(rows)}`);
  }
  return {
    'batched or limited events never applied': acknowledged.filter(
      ({ id, type }) => ['batched', 'limited'].includes(type) && !recorded.has(`${type} ${id}`),
    ).length,
    'debounced keys whose newest event never ran': newestTimes.filter(
      (time, key) => time > 0 && !debouncedKeys.has(key),
    ).length,
    'acknowledged but never applied':
      acknowledged.filter(({ id }) => !credited.has(id)).length +
      accounts.filter(({ id, state_time: time }) => time < newestTimes[id]).length,
    'applied twice':
      countDuplicates(recordKeys) +
      countDuplicates(credits.map(({ event }) => event)) +
      countDuplicates(writes.map(({ event }) => event)),
    'overlaps of committed work on a key': countDuplicates(
      credits.filter(({ account }) => account !== null).map((row) => `${row.account}:${row.sequence_number}`),
    ),
    'stale overwrites': writes.filter((write) => write.time_after < write.time_before).length,
    'events left unfinished': await countRows(database, "webhook_events WHERE status <> 'succeeded'"),
  };
}
