import { setTimeout as sleep } from 'node:timers/promises';
import * as fc from 'fast-check';
import { defineProvider, RetryLater, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { waitUntil, createLatch, createHandler, SECRET, startApp, writeEffect } from '../support/app.js';

/** The request body may be an array of events, which are then stored together. */
const orderedProvider = defineProvider(() => ({
  ...hmac({ secret: SECRET }).definition,
  events: (request) => [request.json()].flat().map((payload) => ({ payload: { type: 'update', ...payload } })),
  orderingKey: ({ payload }) => payload.key,
  rank: ({ payload }) => payload.rank,
  occurredAt: ({ payload }) => (payload.time === undefined ? undefined : new Date(payload.time * 1000)),
}));
const options = { sources: { payments: orderedProvider({ secret: SECRET }) }, retry: { backoff: () => 5 } };

async function sendSequentially(inbox, events) {
  for (const event of events) {
    await inbox.send({ key: 'sub_1', ...event });
    await inbox.waitUntilProcessed();
  }
}

test('G7: one event of a key runs at a time, on any host, and different keys run concurrently', async () => {
  const running = new Set();
  const stats = { overlaps: 0, maxConcurrency: 0, runs: 0 };
  const twoKeysRunning = createLatch();
  const recordOverlaps = async ({ orderingKey }) => {
    if (running.has(orderingKey)) stats.overlaps++;
    stats.maxConcurrency = Math.max(stats.maxConcurrency, running.add(orderingKey).size);
    if (running.size > 1) twoKeysRunning.open();
    await twoKeysRunning.opened;
    // A slow handler, so that a second execution for the same key would overlap it.
    await sleep(10);
    running.delete(orderingKey);
    stats.runs++;
  };
  const first = await startApp({ options, providers: [createHandler('watch', '*', recordOverlaps)] });
  const second = await startApp({
    options,
    providers: [createHandler('watch', '*', recordOverlaps)],
    database: first.database,
  });
  await Promise.all(
    Array.from({ length: 120 }, (_, index) => [first, second][index % 2].send({ key: `sub_${index % 5}`, time: 1 })),
  );
  await first.waitUntilProcessed();
  expect(stats).toMatchObject({ overlaps: 0, runs: 120 });
  expect(stats.maxConcurrency).toBeGreaterThan(1);
});

test('G7: ready events run oldest first by event time, then by arrival', async () => {
  const executed = new Map();
  const recordEvent = ({ orderingKey, id }) => executed.set(orderingKey, [...(executed.get(orderingKey) ?? []), id]);
  const inbox = await startApp({ options, providers: [createHandler('note', '*', recordEvent)] });
  const timeSequences = await fc.sample(fc.array(fc.integer({ min: 1, max: 4 }), { minLength: 2 }), {
    seed: 3,
    numRuns: 20,
  });
  const eventsByKey = timeSequences.map((times, key) =>
    times.map((time, index) => ({ id: `${key}-${99 - index}`, key, time })),
  );
  await inbox.send(JSON.stringify(eventsByKey.flat()));
  await inbox.waitUntilProcessed();
  expect(eventsByKey.map((_events, key) => executed.get(String(key)))).toEqual(
    eventsByKey.map((events) => events.toSorted((left, right) => left.time - right.time).map(({ id }) => id)),
  );
});

test('G7: an event that waits for a retry, or is dead, does not hold its key', async () => {
  const apply = (event, ctx) => {
    if (event.id === 'deferred') throw new RetryLater(3_600_000);
    if (event.id === 'dead') throw new Error('No.');
    return writeEffect(event, ctx);
  };
  const inbox = await startApp({
    options,
    providers: [createHandler('apply', '*', apply, { retry: { attempts: 1 } })],
  });
  await inbox.send(JSON.stringify(['deferred', 'dead', 'later'].map((id, time) => ({ id, key: 'sub_1', time }))));
  await waitUntil(async () =>
    expect((await inbox.readRows()).map(({ status }) => status)).toEqual(['pending', 'dead', 'succeeded']),
  );
});

test('G7: a retry that becomes due waits for whichever event holds its key', async () => {
  const { open, opened } = createLatch();
  const executed = [];
  const apply = async ({ id }) => {
    if (executed.push(id) === 1) throw new RetryLater(3_600_000);
    if (id === 'holder') await opened;
  };
  const inbox = await startApp({ options, providers: [createHandler('apply', '*', apply)] });
  await inbox.send(JSON.stringify(['retried', 'holder'].map((id, time) => ({ id, key: 'sub_1', time }))));
  await waitUntil(() => expect(executed).toContain('holder'));
  await inbox.query("UPDATE webhook_jobs SET due_at = received_at WHERE state = 'delayed'");
  await waitUntil(async () =>
    expect(await inbox.app.get(WebhooksService).get(1)).toMatchObject({
      status: 'pending',
      waitingFor: 'ordering-key',
    }),
  );
  expect((await inbox.readRows())[1].status).toBe('processing');
  expect(executed).toEqual(['retried', 'holder']);
  open();
  await inbox.waitUntilProcessed();
  expect(executed).toEqual(['retried', 'holder', 'retried']);
});

test('G7: an event that a shutdown releases keeps its queue position ahead of newer ones', async () => {
  const started = createLatch();
  const hangForever = () => new Promise(() => started.open());
  const oldApp = await startApp({
    options: { ...options, worker: { shutdownMs: 20 } },
    providers: [createHandler('apply', '*', hangForever)],
  });
  await oldApp.send(JSON.stringify(['older', 'newer'].map((id, time) => ({ id, key: 'sub_1', time }))));
  await started.opened;
  await oldApp.close();
  const observer = await startApp({ options: { ...options, worker: false }, database: oldApp.database });
  expect(await observer.query('SELECT state FROM webhook_jobs')).toEqual(
    Array(2).fill({ state: expect.stringMatching(/ready|queued/) }),
  );
  const replacementWorker = await startApp({
    options,
    providers: [createHandler('apply', '*', writeEffect)],
    database: oldApp.database,
  });
  await replacementWorker.waitUntilProcessed();
  expect(await replacementWorker.readEffects()).toEqual(['older', 'newer']);
});

test('G7: a key with 10,000 waiting events starves no other, even if their Redis jobs are lost', async () => {
  const receiver = await startApp({ options: { ...options, worker: false, redis: undefined } });
  const createEvents = (count, getKey) =>
    Array.from({ length: count }, (_, index) => ({ id: `${count}-${index}`, key: getKey(index) }));
  const allEvents = [...createEvents(10_000, () => 'hot'), ...createEvents(50, (index) => `cold-${index}`)];
  for (let start = 0; start < allEvents.length; start += 500) {
    const body = JSON.stringify(allEvents.slice(start, start + 500));
    await waitUntil(async () => expect(await receiver.send(body)).toMatchObject({ status: 200 }));
  }
  const executed = { hot: 0, cold: 0 };
  // A handler that takes no time would race the creation of the jobs, which proceeds in order of arrival.
  const countEvent = ({ orderingKey }) => sleep(5).then(() => executed[orderingKey.split('-')[0]]++);
  const providers = [createHandler('count', '*', countEvent)];
  await startApp({ options: { ...options, worker: { concurrency: 2 } }, providers, database: receiver.database });
  await waitUntil(() => expect(executed.cold).toBe(50));
  expect(executed.hot).toBeLessThan(5000);
});

describe('G8: an older event that arrives after a newer one', () => {
  const skipStale = { skipStale: 'subscription' };

  test('still runs, unless the handler sets skipStale', async () => {
    const plainIds = [];
    const inbox = await startApp({
      options,
      providers: [
        createHandler('plain', '*', ({ id }) => plainIds.push(id)),
        createHandler('created', 'created', writeEffect, skipStale),
        createHandler('updated', 'updated', writeEffect, skipStale),
      ],
    });
    const events = [
      { id: 'newer', type: 'updated', time: 20 },
      { id: 'older', type: 'created', time: 10 },
      { id: 'same second', type: 'updated', time: 20 },
      { id: 'no time', type: 'updated' },
      { id: 'other key', type: 'created', time: 10, key: 'sub_2' },
    ];
    await sendSequentially(inbox, events);
    expect(plainIds).toEqual(events.map(({ id }) => id));
    expect(await inbox.readEffects()).toEqual(['newer', 'same second', 'no time', 'other key']);
  });

  test('is not stale if the newer one was rolled back', async () => {
    const apply = (event, ctx) =>
      event.id === 'newer' ? ctx.transaction((_manager) => Promise.reject(new Error('No.'))) : writeEffect(event, ctx);
    const providers = [createHandler('apply', '*', apply, { ...skipStale, retry: { attempts: 1 } })];
    const inbox = await startApp({ options, providers });
    await sendSequentially(inbox, [
      { id: 'newer', time: 20 },
      { id: 'older', time: 10 },
    ]);
    expect(await inbox.readEffects()).toEqual(['older']);
  });

  test('is not skipped once its handler has committed', async () => {
    const finished = [];
    const apply = async (event, ctx) => {
      await writeEffect(event, ctx);
      if (event.id === 'older' && finished.length === 0) throw new RetryLater(20);
      finished.push(event.id);
    };
    const inbox = await startApp({ options, providers: [createHandler('apply', '*', apply, skipStale)] });
    await inbox.send(JSON.stringify(['older', 'newer'].map((id, time) => ({ id, key: 'sub_1', time }))));
    await inbox.waitUntilProcessed();
    expect([finished, await inbox.readEffects()]).toEqual([
      ['newer', 'older'],
      ['older', 'newer'],
    ]);
  });

  test('never overwrites newer state, in any order of arrival and without a transaction', async () => {
    const stateByKey = new Map();
    const providers = [
      createHandler('set', '*', ({ orderingKey, payload }) => stateByKey.set(orderingKey, payload.time), skipStale),
    ];
    const inbox = await startApp({ options, providers });
    const timeSequences = await fc.sample(fc.shuffledSubarray([1, 2, 3, 4, 5], { minLength: 5 }), {
      seed: 5,
      numRuns: 20,
    });
    for (let step = 0; step < 5; step++) {
      await Promise.all(timeSequences.map((times, key) => inbox.send({ key, time: times[step] })));
      await inbox.waitUntilProcessed();
    }
    expect([...stateByKey.values()]).toEqual(Array(20).fill(5));
  });
});

describe('events with equal times', () => {
  const skipStale = { skipStale: 'subscription' };

  test('G7: run by time, then rank, then arrival', async () => {
    const inbox = await startApp({ options, providers: [createHandler('apply', '*', writeEffect, skipStale)] });
    const events = [
      { id: 'next second', time: 2, rank: 'created' },
      { id: 'deleted', time: 1, rank: 'deleted' },
      { id: 'updated b', time: 1 },
      { id: 'updated a', time: 1, rank: 'updated' },
      { id: 'created', time: 1, rank: 'created' },
    ];
    await inbox.send(JSON.stringify(events.map((event) => ({ key: 'sub_1', ...event }))));
    await inbox.waitUntilProcessed();
    expect(await inbox.readEffects()).toEqual(['created', 'updated b', 'updated a', 'deleted', 'next second']);
  });

  test('G8: a lower rank that arrives later is stale', async () => {
    const inbox = await startApp({ options, providers: [createHandler('apply', '*', writeEffect, skipStale)] });
    const ranks = ['updated', 'created', 'deleted', undefined];
    await sendSequentially(
      inbox,
      ranks.map((rank) => ({ id: rank ?? 'no rank', time: -5, rank })),
    );
    expect(await inbox.readEffects()).toEqual(['updated', 'deleted']);
  });

  test('G8: a retry of the earlier event is stale, and a replay of the later one is not', async () => {
    let isFailing = true;
    const apply = (event, ctx) =>
      isFailing && event.id === 'first' ? Promise.reject(new Error('No.')) : writeEffect(event, ctx);
    const providers = [createHandler('apply', '*', apply, { ...skipStale, retry: { attempts: 1 } })];
    const inbox = await startApp({ options, providers });
    const service = inbox.app.get(WebhooksService);
    await sendSequentially(
      inbox,
      ['first', 'second'].map((id) => ({ id, time: 1 })),
    );
    isFailing = false;
    expect((await service.retry({ eventId: 'first' })).count).toBe(1);
    await inbox.waitUntilProcessed();
    expect(await inbox.readEffects()).toEqual(['second']);
    await service.replay('apply', { eventId: 'second' });
    await inbox.waitUntilProcessed();
    expect(await inbox.readEffects()).toEqual(['second', 'second']);
  });

  test.each([
    ['was written in format 1', 'newest_ms = 2000, newest_position = NULL, key_hash = NULL, ordering_key = NULL'],
    ['a format-1 process has advanced', 'newest_ms = 2000'],
  ])('G8: a watermark that %s makes no tie stale', async (_description, assignments) => {
    const inbox = await startApp({ options, providers: [createHandler('apply', '*', writeEffect, skipStale)] });
    await sendSequentially(inbox, [{ id: 'initial', time: 1, rank: 'deleted' }]);
    await inbox.query(`UPDATE webhook_marks SET ${assignments}`);
    await sendSequentially(inbox, [
      { id: 'older', time: 1.5 },
      { id: 'tie', time: 2 },
      { id: 'before the tie', time: 2, rank: 'created' },
    ]);
    expect(await inbox.readEffects()).toEqual(['initial', 'tie']);
  });
});
