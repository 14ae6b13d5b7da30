import * as fc from 'fast-check';
import { DatabaseService } from '../../src/webhooks/database/database.service.js';
import { list, sql } from '../../src/webhooks/database/sql.js';
import { ClaimRepository } from '../../src/webhooks/repositories/claim.repository.js';
import { readFirstJobs } from '../../src/webhooks/repositories/first-jobs.js';
import { describeOnDatabaseServers, startApp } from '../support/app.js';

/** With the characters of a digest whose order differs between collations. */
const KEYS = ['-', '0', '9', 'A', 'Z', '_', 'a', 'z'].flatMap((character) => [`${character}a`, `${character}Z`]);

async function startJobTable() {
  const { app, dataSource } = await startApp({ options: { worker: false, redis: undefined } });
  const db = app.get(DatabaseService).worker;
  const table = db.dialect.table('jobs');
  const replaceJobs = async (jobs) => {
    const rows = jobs.map(
      ({ event, key, sortKey = 0, state = 'ready', heldKey }) => sql`(${event}, ${key}, ${key}, ${heldKey}, ${sortKey},
        ${state}, ${db.dialect.now()}, ${db.dialect.now(-1000)}, 0, 'h', 'l', 'p', 0, 1, 0, 0, 0, 0, 0)`,
    );
    await db.run(sql`DELETE FROM ${table}`);
    await db.run(sql`INSERT INTO ${table} (event, list_key, key_hash, held_key, sort_key, state, received_at, due_at, ordinal,
      handler, lane, plan, has_key_functions, lease, claims, committed, crashes, batch_limit, bytes) VALUES ${list(rows)}`);
  };
  return { db, dataSource, replaceJobs, claims: app.get(ClaimRepository) };
}

test('readFirstJobs returns the first jobs of each value, however long the other lists are', async () => {
  const { db, replaceJobs } = await startJobTable();
  const property = fc.asyncProperty(
    fc.array(fc.record({ key: fc.constantFrom(...KEYS), sortKey: fc.nat(5) }), {
      minLength: 1,
      maxLength: 80,
      size: 'max',
    }),
    fc.shuffledSubarray(KEYS),
    fc.integer({ min: 1, max: 4 }),
    async (generated, values, limit) => {
      const jobs = generated.map((job, event) => ({ ...job, event }));
      await replaceJobs(jobs);

      const condition = sql`AND job.sort_key >= 1`;
      const found = await readFirstJobs(db, [
        { index: 'list', values, limit, condition, filter: sql`job.sort_key <> 2` },
      ]);

      const sorted = jobs.filter(({ sortKey }) => sortKey >= 1).sort((left, right) => left.sortKey - right.sortKey);
      const first = values.flatMap((value) => sorted.filter(({ key }) => key === value).slice(0, limit));
      const expected = sorted.filter((job) => first.includes(job) && job.sortKey !== 2);
      expect(found.map(({ event }) => event)).toEqual(expected.map(({ event }) => event));
    },
  );
  await fc.assert(property, { seed: 16 });
});

describe('G7: the expired job that holds an ordering key', () => {
  async function startWithExpiredJobs() {
    const { replaceJobs, claims, dataSource } = await startJobTable();
    await replaceJobs([
      { event: 1, key: 'a', state: 'running', heldKey: 'a' },
      { event: 2, key: 'a', state: 'running' },
      { event: 3, key: 'a', state: 'running' },
      { event: 4, key: 'b', state: 'running', heldKey: 'b' },
    ]);
    const findEvents = async (limit: number) =>
      new Set((await claims.findExpiredJobs(limit)).map(({ event }) => event));
    return { dataSource, findEvents };
  }

  test("is not on an earlier page than the key's other jobs", async () => {
    const { findEvents } = await startWithExpiredJobs();
    expect(await findEvents(2)).toEqual(new Set([2, 3]));
    expect(await findEvents(4)).toEqual(new Set([1, 2, 3, 4]));
  });

  describeOnDatabaseServers(() => {
    test("waits while a frozen transaction locks one of the key's other jobs", async () => {
      const { dataSource, findEvents } = await startWithExpiredJobs();
      await dataSource.transaction(async (manager) => {
        await manager.query('UPDATE webhook_jobs SET committed = 1 WHERE event = 2 AND ordinal = 0');
        expect(await findEvents(4)).toEqual(new Set([3, 4]));
      });
    });
  });
});
