import { describeOnDatabaseServers, createLatch, waitUntil } from '../support/app.js';
import { describeWithRelease, startRelease } from '../upgrade/release.js';
import { createUpgradeDatabase, startCurrent } from '../upgrade/upgrade-database.js';

/** Returns unfinished events to the scheduling columns of storage format 1. */
const ROLLBACK_STATEMENTS = [
  `UPDATE webhook_events SET ready_key = key_hash, due_at = CASE WHEN key_hash IS NULL THEN received_at END
    WHERE status = 'pending' AND id IN (SELECT event FROM webhook_jobs)`,
  'DELETE FROM webhook_jobs',
  "DELETE FROM webhook_state WHERE name = 'format-1-workers'",
];

const getStartedIds = ({ calls }) => calls.filter(({ phase }) => phase === 'start').map(({ id }) => id);

const waitUntilJobCount = (database, count, condition = '1 = 1') =>
  waitUntil(async () =>
    expect(await database.query(`SELECT event FROM webhook_jobs WHERE ${condition}`)).toHaveLength(count),
  );

/** The calls that started while another event of their ordering key was running. */
function findOverlaps(calls) {
  const runningByKey = new Map();
  return calls
    .filter(({ key }) => key !== undefined)
    .toSorted((left, right) => left.at - right.at)
    .filter(({ phase, key, id, handler }) => {
      const running = runningByKey.getOrInsert(key, new Map());
      if (phase === 'end') return !running.delete(`${handler} ${id}`);
      return running
        .set(`${handler} ${id}`, id)
        .values()
        .some((other) => other !== id);
    });
}

describeWithRelease(() => {
  test('a new event of an ordering key runs after the backlog that the release stored for that key', async () => {
    const database = await createUpgradeDatabase();
    const release = await startRelease(database.url, { worker: false });
    const current = await startCurrent(database.url);
    const ids = Array.from({ length: 10 }, (_, index) => `evt_${index}`);
    for (const [index, id] of ids.entries()) {
      await (index % 2 === 0 ? release : current).send({ id, key: 'account', time: index * 1000 });
    }
    await current.waitUntilProcessed();
    expect(getStartedIds(current)).toEqual(ids);
  });

  test('an event that the release discards or erases does not run, although it has a job', async () => {
    const database = await createUpgradeDatabase();
    const release = await startRelease(database.url, { worker: false });
    const current = await startCurrent(database.url);
    await current.service.pause({ handler: 'credit' });
    for (const id of ['discarded', 'erased', 'kept']) await current.send({ id });
    await waitUntilJobCount(database, 3);
    await release.callService('discard', 1);
    await release.callService('erase', 2);
    await current.service.resume({ handler: 'credit' });
    await waitUntilJobCount(database, 0);
    expect(await current.readEffects()).toEqual(['credit kept']);
    expect(await current.readRows()).toMatchObject([
      { status: 'discarded' },
      { status: 'discarded', last_error: null },
      { status: 'succeeded' },
    ]);
  });

  test('an event that the release erases while its handler runs stores no error text', async () => {
    const database = await createUpgradeDatabase();
    const release = await startRelease(database.url, { worker: false });
    const latch = createLatch();
    const getFault = () => 'block and throw';
    const current = await startCurrent(database.url, {}, { getFault, unblocked: latch.opened });
    await current.send({ id: 'erased' });
    await waitUntil(() => expect(getStartedIds(current)).toEqual(['erased']));
    await release.callService('erase', 1);
    latch.open();
    await waitUntilJobCount(database, 0);
    expect(await current.service.get(1)).toMatchObject({ status: 'discarded', cleared: 'erased' });
    expect(await current.readRows('progress')).toEqual([{ progress: null }]);
  });

  test('an event that the release retries and runs commits once, although it has a job', async () => {
    const database = await createUpgradeDatabase();
    const getFault = ({ id }) => (id === 'dead' ? 'fail permanently' : 'throw');
    const failing = await startCurrent(database.url, {}, { getFault });
    await failing.send({ id: 'dead' });
    await failing.send({ id: 'finished' });
    await failing.send({ id: 'half-committed', faults: { credit: 'throw after commit' } });
    await waitUntilJobCount(database, 3, "state IN ('delayed', 'dead')");
    await failing.close();

    const release = await startRelease(database.url);
    await release.callService('retry', { id: [1, 2, 3] });
    await waitUntil(async () => expect(await database.query('SELECT name FROM effects')).toHaveLength(3));
    await release.stop('SIGTERM');

    const current = await startCurrent(database.url);
    await waitUntil(async () => {
      await database.query("UPDATE webhook_jobs SET due_at = received_at WHERE state = 'delayed'");
      expect(await database.query("SELECT event FROM webhook_jobs WHERE state <> 'dead'")).toEqual([]);
    });
    expect((await current.readEffects()).sort()).toEqual(['credit dead', 'credit finished', 'credit half-committed']);
    expect(getStartedIds(current)).toEqual(['half-committed']);
    await waitUntilJobCount(database, 0);
  });

  test('a finished event that is left in the format-1 queue of its ordering key does not block the key', async () => {
    const current = await startCurrent((await createUpgradeDatabase()).url);
    await current.send({ id: 'first', key: 'a' });
    await current.waitUntilProcessed();
    // The result of the release's `discard` and `retry` just before the event's running job completes.
    await current.query('UPDATE webhook_events SET ready_key = key_hash');
    await current.send({ id: 'second', key: 'a' });
    await waitUntil(async () => expect(await current.readEffects()).toEqual(['credit first', 'credit second']), 20_000);
  });

  test('after the rollback statements the release finishes every event, and commits none twice', async () => {
    const database = await createUpgradeDatabase();
    const current = await startCurrent(database.url, {}, { getFault: ({ fault }) => fault });
    await current.send({ id: 'succeeded' });
    await current.send({ id: 'retrying', fault: 'throw' });
    await current.send({ id: 'half-committed', key: 'a', fault: 'throw after commit' });
    await waitUntilJobCount(database, 2, "state = 'delayed'");
    await waitUntilJobCount(database, 2);
    await current.service.pause({ handler: 'credit' });
    await current.send({ id: 'waiting', key: 'a' });
    await current.close();

    expect(await database.query('SELECT event FROM webhook_jobs WHERE lease <> 0')).toEqual([]);
    for (const statement of ROLLBACK_STATEMENTS) await database.query(statement);
    const release = await startRelease(database.url);
    await waitUntil(async () => {
      expect(await database.query("SELECT id FROM webhook_events WHERE status <> 'succeeded'")).toEqual([]);
    });
    await release.stop('SIGTERM');
    const effects = await database.query('SELECT name FROM effects ORDER BY name');
    expect(effects.map(({ name }) => name)).toEqual(
      ['half-committed', 'retrying', 'succeeded', 'waiting'].map((id) => `credit ${id}`),
    );
  });

  describeOnDatabaseServers(() => {
    test('the release keeps serving during and after the migration, and each event is applied once', async () => {
      const database = await createUpgradeDatabase();
      const release = await startRelease(database.url);
      const receivers: { send }[] = [release];
      const [expectedEffects, statuses] = [[], new Set()];
      let [sentCount, maxSentCount] = [0, 1000];
      const sendEvents = async () => {
        while (sentCount < maxSentCount) {
          const index = sentCount++;
          const type = index % 5 === 0 ? 'payment.notified' : 'payment.succeeded';
          const event = { id: `evt_${index}`, type, key: index % 3 ? `key_${index % 7}` : undefined, durationMs: 10 };
          expectedEffects.push(`credit ${event.id}`, ...(index % 5 === 0 ? [`notify ${event.id}`] : []));
          // Every fourth event is delivered to all processes at once.
          const targets = index % 4 === 0 ? receivers : [receivers[(index >> 2) % receivers.length]];
          for (const { status } of await Promise.all(targets.map((target) => target.send(event)))) statuses.add(status);
        }
      };
      const sending = Promise.all([sendEvents(), sendEvents()]);
      await waitUntil(() => expect(release.calls.length).toBeGreaterThan(10));
      const current = await startCurrent(database.url);
      const releaseCallCount = release.calls.length;
      receivers.push(current);
      maxSentCount = sentCount + 150;
      await Promise.all([sending, sendEvents()]);
      await current.waitUntilProcessed();

      expect([...statuses]).toEqual([200]);
      expect((await current.readEffects()).sort()).toEqual(expectedEffects.sort());
      expect(await current.service.count({ status: 'succeeded' })).toMatchObject({ count: sentCount });
      expect(await current.service.listConflicts({})).toMatchObject({ conflicts: [] });
      expect(release.calls.length).toBeGreaterThan(releaseCallCount);
      expect(current.calls.length).toBeGreaterThan(0);
      expect(findOverlaps([...release.calls, ...current.calls])).toEqual([]);
    });

    test('an ordering key that either version holds blocks the other', async () => {
      const database = await createUpgradeDatabase();
      const release = await startRelease(database.url, { redis: undefined });
      await release.send({ id: 'a1', key: 'a', faults: { credit: 'block before commit' } });
      await waitUntil(() => expect(getStartedIds(release)).toEqual(['a1']));
      const latch = createLatch();
      const getFault = ({ id }) => (id === 'b1' ? 'block before commit' : undefined);
      const current = await startCurrent(database.url, {}, { getFault, unblocked: latch.opened });
      await current.send({ id: 'b1', key: 'b' });
      await waitUntil(() => expect(getStartedIds(current)).toEqual(['b1']));

      await current.send({ id: 'a2', key: 'a' });
      await release.send({ id: 'b2', key: 'b' });
      await waitUntilJobCount(database, 2, "state = 'queued'");
      release.unblockHandlers();
      latch.open();
      await current.waitUntilProcessed();
      expect((await current.readEffects()).sort()).toEqual(['credit a1', 'credit a2', 'credit b1', 'credit b2']);
      expect(findOverlaps([...release.calls, ...current.calls])).toEqual([]);
    });
  });
});
