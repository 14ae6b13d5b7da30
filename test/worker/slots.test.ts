import { jest } from '@jest/globals';
import * as fc from 'fast-check';
import { PROBE } from '../../src/webhooks/events/job.js';
import { assessCrash } from '../../src/webhooks/worker/crash-isolation.js';
import { parseSubscription } from '../../src/webhooks/worker/handler-limits.js';
import { Scheduler } from '../../src/webhooks/worker/scheduler.js';

const TENANT_IDS = ['a', 'b', 'c'].map((letter) => letter.repeat(11));

/** Starts a task in every slot that is granted, as if each lane's backlog were endless. */
function createScheduler(concurrency: number) {
  const runningLanes = [];
  const handlers = ['first', 'second'].map((name) => ({
    name,
    names: [name],
    sources: ['one', 'two'],
    types: ['*'],
    limits: {},
  }));
  const hasTenants = new Map([
    ['one', true],
    ['two', true],
  ]);
  const scheduler = new Scheduler({
    concurrency,
    handlers,
    hasTenants,
    now: () => 0,
    onDemand: () => {},
    onStart: (_task, lane) => runningLanes.push(lane),
  });
  const laneIds = [...scheduler.queues.keys()].flatMap((queueId) => TENANT_IDS.map((tenantId) => queueId + tenantId));
  const fillSlots = () => {
    scheduler.assignSlots();
    const demands = scheduler.takeDemands();
    for (const demand of demands) scheduler.returnSlots(demand);
    for (const { lane, slotCount } of demands)
      for (let count = 0; count < slotCount; count++) scheduler.startTask({ laneId: lane.id });
  };
  return { scheduler, laneIds, runningLanes, fillSlots };
}

test('no sequence of backlogs and completions holds more slots than worker.concurrency', async () => {
  const property = fc.property(
    fc.integer({ min: 1, max: 64 }),
    fc.array(fc.tuple(fc.boolean(), fc.nat())),
    (concurrency, steps) => {
      const { scheduler, laneIds, runningLanes, fillSlots } = createScheduler(concurrency);
      for (const [isBacklog, index] of steps) {
        if (isBacklog || runningLanes.length === 0) scheduler.addBacklog(laneIds[index % laneIds.length]);
        else scheduler.releaseSlot(runningLanes.splice(index % runningLanes.length, 1)[0], 1);
        fillSlots();
        expect(runningLanes.length).toBeGreaterThan(0);
        expect(runningLanes.length).toBeLessThanOrEqual(concurrency);
      }
    },
  );
  await fc.assert(property, { seed: 12 });
});

test('G14: whichever lane hangs, any other lane gets a slot', async () => {
  const laneIndexes = fc.uniqueArray(fc.nat(11), { minLength: 2, maxLength: 2 });
  const property = fc.property(fc.integer({ min: 8, max: 200 }), laneIndexes, (concurrency, indexes) => {
    const { scheduler, laneIds, runningLanes, fillSlots } = createScheduler(concurrency);
    for (const index of indexes) {
      scheduler.addBacklog(laneIds[index]);
      fillSlots();
      expect(runningLanes.map(({ id }) => id)).toContain(laneIds[index]);
    }
  });
  await fc.assert(property, { seed: 12, numRuns: 300 });
});

test("G14: a source whose every tenant hangs leaves slots for the same handler's other source", () => {
  const { scheduler, laneIds, runningLanes, fillSlots } = createScheduler(32);
  for (const index of [0, 1, 2, 6]) {
    scheduler.addBacklog(laneIds[index]);
    fillSlots();
  }
  expect(runningLanes.at(-1).queue).toMatchObject({ source: 'two', handler: { name: 'first' } });
});

test('G15: a crash is attributed only to a job that ran alone', () => {
  const probes = [PROBE.none, PROBE.started, PROBE.startedLast, PROBE.runningAlone];
  expect(probes.map((probe) => assessCrash({ crashes: 1, probe }).isCause)).toEqual([false, false, false, true]);
});

const getKey = () => 'key';

test.each([
  [{ concurrency: 0 }, false, 'concurrency.limit must be an integer'],
  [{ throttle: { limit: 1 } }, false, 'throttle.periodMs must be an integer'],
  [{ throttle: { limit: 1, periodMs: 1, key: 'id' } }, false, 'throttle.key must be a function'],
  [{ debounce: { periodMs: 10, maxWaitMs: 5 } }, false, 'at least debounce.periodMs'],
  [{ debounce: { periodMs: 10 }, strictOrder: true }, false, 'debounce cannot be combined with strictOrder'],
  [{ priority: NaN }, false, 'priority must be a finite number'],
  [{ debounce: { periodMs: 10 } }, true, 'a batch cannot have debounce'],
  [{ strictOrder: true }, true, 'a batch cannot have strictOrder'],
  [{ concurrency: { limit: 1, key: getKey } }, true, 'cannot have a key on a batch'],
  [{ maxSize: 1e6 }, true, 'maxSize must be an integer from 1 to 2000'],
])('the options %j are rejected with the reason', (options, isBatch, message) => {
  expect(() => parseSubscription({ types: ['*'], options, isBatch })).toThrow(message);
});

test('a task that arrives takes a slot that was held for the next claim', () => {
  const { scheduler, laneIds, runningLanes } = createScheduler(32);
  const lane = scheduler.addBacklog(laneIds[0]);
  scheduler.assignSlots();
  const { grantedCount } = lane;
  scheduler.bufferTask({ laneId: lane.id });
  scheduler.assignSlots();
  expect(runningLanes).toEqual([lane]);
  expect(scheduler.takeDemands()).toMatchObject([{ slotCount: grantedCount - 1 }]);
});

test.each([
  { suspension: { reason: 'batch', minDurationMs: 0 }, expectedMs: 0 },
  { suspension: { reason: 'batch', minDurationMs: 40 }, expectedMs: 40 },
  { suspension: { reason: 'throttle' }, expectedMs: 1000 },
])('with a new job, the suspension $suspension ends after $expectedMs ms', ({ suspension, expectedMs }) => {
  jest.useFakeTimers();
  const { scheduler, laneIds } = createScheduler(32);
  const { queue } = scheduler.addBacklog(laneIds[0]);
  scheduler.suspend(queue, { ...suspension, durationMs: 1000 });
  scheduler.addBacklog(laneIds[0]);
  const startedAt = jest.now();
  jest.runAllTimers();
  const elapsedMs = jest.now() - startedAt;
  jest.useRealTimers();
  expect([queue.isSuspended, elapsedMs]).toEqual([false, expectedMs]);
});

describe('prefetching', () => {
  function createLane() {
    const { scheduler, laneIds } = createScheduler(32);
    return scheduler.addBacklog(laneIds[0]);
  }

  test('an insert bypasses a ready list only just after a claim has drained it, and only under load', () => {
    const lane = createLane();
    lane.drainedAt = 1000;
    expect(lane.canBypassList(1010)).toBe(false);
    lane.queue.recordFinishedJobs(50, 1010);
    expect(lane.canBypassList(1020)).toBe(true);
    lane.queue.recordFinishedJobs(50, 1200);
    expect(lane.canBypassList(1201)).toBe(false);
  });

  test.each([
    { durationMs: 1, expectedLimit: 20 },
    { durationMs: 20, expectedLimit: 10 },
    { durationMs: 40, expectedLimit: 0 },
  ])(
    'jobs of one ordering key that take $durationMs ms, 50 ms apart, have a prefetch limit of $expectedLimit',
    (row) => {
      const { queue } = createLane();
      for (let index = 1; index <= 20; index++) queue.recordOrderedJobs(1, row.durationMs, index * 50);
      expect(queue.getPrefetchLimit(1000)).toBe(row.expectedLimit);
      expect(queue.getPrefetchLimit(2000)).toBe(0);
    },
  );
});
