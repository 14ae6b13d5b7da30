import { setTimeout as sleep } from 'node:timers/promises';
import * as fc from 'fast-check';
import { createHandler, Effect } from '../support/app.js';
import { createBatchHandler } from '../support/handler.js';
import { startWorker } from '../support/scheduling.js';

const getAccount = ({ payload }) => payload.account;
const HANDLER_OPTIONS = {
  plain: {},
  limited: { concurrency: { limit: 2, key: getAccount } },
  throttled: { throttle: { limit: 20, periodMs: 30 }, priority: 1 },
  strict: { strictOrder: true },
  batched: { maxSize: 5, maxWaitMs: 5 },
};
const NAMES = Object.keys(HANDLER_OPTIONS);

const eventArbitrary = fc.record({
  key: fc.constantFrom(undefined, 'a', 'b', 'c', 'd'),
  tenant: fc.constantFrom(undefined, 't'),
  account: fc.nat(1),
  failure: fc.constantFrom('none', 'none', 'none', 'before commit', 'after commit'),
});
const scopeArbitrary = fc.oneof(
  fc.record({ handler: fc.constantFrom(...NAMES) }),
  fc.constant({ source: 'payments', tenant: 't' }),
);
const commandArbitrary = fc.oneof(
  {
    weight: 10,
    arbitrary: fc.record({ send: fc.array(eventArbitrary, { minLength: 1, maxLength: 4 }), appIndex: fc.nat(1) }),
  },
  { weight: 1, arbitrary: fc.record({ pause: scopeArbitrary }) },
  { weight: 1, arbitrary: fc.record({ restartIndex: fc.nat(1) }) },
);

/** Observes every handler call, and records the invariants that it breaks. */
class Model {
  readonly violations: string[] = [];
  private readonly heldKeys = new Set<string>();
  private readonly limitedCounts = [0, 0];
  private readonly lastStrictTimes = new Map<string, number>();
  private readonly failedJobs = new Set<string>();

  async run(name: string, events, ctx) {
    const keys = new Set<string>(
      events.flatMap(({ tenant, orderingKey }) => (orderingKey ? `${tenant} ${orderingKey}` : [])),
    );
    const [{ payload }] = events;
    for (const key of keys) {
      if (this.heldKeys.has(key)) this.violations.push(`${name} overlaps on the key ${key}`);
      this.heldKeys.add(key);
    }
    if (name === 'limited' && ++this.limitedCounts[payload.account] > 2) this.violations.push('concurrency exceeded');
    try {
      for (const key of name === 'strict' ? keys : []) {
        if (payload.time < (this.lastStrictTimes.get(key) ?? 0)) this.violations.push(`strictOrder broken on ${key}`);
        this.lastStrictTimes.set(key, payload.time);
      }
      await sleep(2);
      this.failOnce(name, events, 'before commit');
      await ctx.transaction((manager) =>
        manager.insert(
          Effect,
          events.map(({ id }) => ({ name: `${name} ${id}` })),
        ),
      );
      this.failOnce(name, events, 'after commit');
    } finally {
      for (const key of keys) this.heldKeys.delete(key);
      if (name === 'limited') this.limitedCounts[payload.account]--;
    }
  }

  private failOnce(name: string, events, failure: string) {
    const failing = events.find(
      ({ id, payload }) => payload.failure === failure && !this.failedJobs.has(`${name} ${id}`),
    );
    if (failing && this.failedJobs.add(`${name} ${failing.id}`)) throw new Error(`Failed ${failure}.`);
  }
}

test.each([1, 2])('random sends, failures, pauses and restarts keep every invariant (seed %i)', async (seed) => {
  const model = new Model();
  const providers = Object.entries(HANDLER_OPTIONS).map(([name, options]) =>
    (name === 'batched' ? createBatchHandler : createHandler)(
      name,
      '*',
      (events, ctx) => model.run(name, [events].flat(), ctx),
      options,
    ),
  );
  const apps = [await startWorker(providers)];
  const { database } = apps[0];
  apps.push(await startWorker(providers, { database }));

  let eventCount = 0;
  for (const { send, appIndex, pause, restartIndex } of await fc.sample(commandArbitrary, { seed, numRuns: 24 })) {
    if (send)
      await apps[appIndex].sendAll(send.map((fields) => ({ ...fields, id: `e${eventCount}`, time: ++eventCount })));
    else if (pause) await apps[0].service.pause(pause);
    else apps[restartIndex] = await apps[restartIndex].close().then(() => startWorker(providers, { database }));
  }
  for (const paused of (await apps[0].service.listHandlers()).pauses) await apps[0].service.resume(paused);
  await apps[0].waitForCount('succeeded', eventCount);

  const expected = NAMES.flatMap((name) => Array.from({ length: eventCount }, (_, index) => `${name} e${index}`));
  expect(model.violations).toEqual([]);
  expect((await apps[0].readEffects()).sort()).toEqual(expected.sort());
  expect(await apps[0].query('SELECT event FROM webhook_jobs')).toEqual([]);
});
