import { Effect, waitUntil } from '../support/app.js';
import { createBatchHandler } from '../support/handler.js';
import { createEvents, startWorker } from '../support/scheduling.js';

const HOUR = 3_600_000;
const writeAll = (events, ctx) =>
  ctx.transaction((manager) =>
    manager.insert(
      Effect,
      events.map(({ id }) => ({ name: id })),
    ),
  );
const listIds = (events) => events.map(({ id }) => id);

test('a batch starts when it is full, keeps each ordering key in order, and has a key for each event', async () => {
  const batches = [];
  const idempotencyKeys = new Set();
  const run = (events, ctx) => {
    batches.push(events);
    for (const event of events) idempotencyKeys.add(ctx.getIdempotencyKey(event));
    return writeAll(events, ctx);
  };
  const app = await startWorker([createBatchHandler('import', '*', run, { maxSize: 10, maxWaitMs: HOUR })]);
  await app.sendAll(createEvents(9, (index) => ({ key: `k${index % 2}`, time: 100 - index })));
  await app.waitForEvent('e0', { waitingFor: 'batch' });
  await app.sendAll([{ id: 'tenth', tenant: 'other' }]);
  await app.waitForCount('succeeded', 10);
  expect([batches.length, idempotencyKeys.size]).toEqual([1, 10]);
  expect(listIds(batches[0].filter(({ orderingKey }) => orderingKey === 'k1'))).toEqual(['e7', 'e5', 'e3', 'e1']);
});

test('a failing batch is split until the failing event is isolated, and only that event uses attempts', async () => {
  const run = (events, ctx) =>
    ctx.transaction(async (manager) => {
      await manager.insert(
        Effect,
        events.map(({ id }) => ({ name: id })),
      );
      if (listIds(events).includes('e13')) throw new Error('Rejected.');
    });
  const app = await startWorker([createBatchHandler('import', '*', run, { maxSize: 20, retry: { attempts: 2 } })]);
  const events = createEvents(40, (index) => ({ key: index % 2 ? `k${index % 3}` : undefined, time: index }));
  await app.sendAll(events);
  await app.waitUntilProcessed();
  expect((await app.readEffects()).sort()).toEqual(
    listIds(events)
      .filter((id) => id !== 'e13')
      .sort(),
  );
  expect(await app.getEvent('e13')).toMatchObject({ status: 'dead', handlers: [{ attempts: 2 }] });
  expect(await app.getEvent('e12')).toMatchObject({ handlers: [{ attempts: 1, errors: [], commits: 1 }] });
});

test('events whose transaction has committed are never batched with new ones', async () => {
  let isFailing = true;
  const run = async (events, ctx) => {
    await writeAll(events, ctx);
    if (isFailing) throw new Error('Failed after the commit.');
  };
  const app = await startWorker([createBatchHandler('import', '*', run, { retry: { attempts: 1 } })]);
  await app.sendAll(createEvents(4));
  await app.waitForCount('dead', 4);
  isFailing = false;
  await app.service.pause({ handler: 'import' });
  await app.service.retry({ status: 'dead' });
  await app.sendAll(createEvents(4, undefined, 'new'));
  await app.service.resume({ handler: 'import' });
  await app.waitForCount('succeeded', 8);
  expect((await app.readEffects()).sort()).toEqual(listIds([...createEvents(4), ...createEvents(4, undefined, 'new')]));
});

test('a batch is bounded in bytes', async () => {
  const sizes = [];
  const app = await startWorker([createBatchHandler('import', '*', (events) => sizes.push(events.length))]);
  await app.service.pause({ handler: 'import' });
  for (const event of createEvents(24, () => ({ padding: 'x'.repeat(400_000) }))) await app.send(event);
  await app.service.resume({ handler: 'import' });
  await waitUntil(() => expect(sizes.reduce((sum, size) => sum + size, 0)).toBe(24));
  expect(Math.max(...sizes)).toBeLessThanOrEqual(20);
});
