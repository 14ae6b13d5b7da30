import assert from 'node:assert/strict';
import { once } from 'node:events';
import type { EventDetail } from '../interfaces/management.interface.js';
import { waitUntil, type ConformanceApp, type Scenario } from './conformance-app.js';

type Check = (app: ConformanceApp) => Promise<void>;

const ignoreError = (): void => undefined;

function assertSucceeded(event: EventDetail): void {
  assert.equal(event.status, 'succeeded', `The event is ${event.status}: ${JSON.stringify(event.handlers)}`);
}

/** Two transactions lock two counters in opposite order. Returns the attempt in which each committed. */
async function runDeadlock(app: ConformanceApp, catchesError: boolean): Promise<number[]> {
  const [left, right, third] = [await app.createCounter(), await app.createCounter(), await app.createCounter()];
  const lockedNames = new Set<string>();
  const attempts: number[] = [];
  let callCount = 0;
  const createScenario =
    (first: string, second: string): Scenario =>
    async (context) => {
      await context.transaction(async (transaction) => {
        callCount++;
        await app.increment(transaction, first);
        lockedNames.add(first);
        await waitUntil('the other transaction did not start', () => lockedNames.has(second));
        await app.increment(transaction, second).catch(catchesError ? ignoreError : undefined);
        await app.increment(transaction, third).catch(catchesError ? ignoreError : undefined);
      });
      attempts.push(context.attempt);
    };
  const events = await Promise.all([
    app.runEvent(createScenario(left, right)),
    app.runEvent(createScenario(right, left)),
  ]);
  events.forEach(assertSucceeded);
  assert.ok(callCount > 2, 'No callback ran again, so there was no deadlock.');
  assert.deepEqual(await Promise.all([left, right, third].map((name) => app.readCounter(name))), [2, 2, 2]);
  return attempts;
}

export const CONFORMANCE_CHECKS: Record<string, Check> = {
  async 'a handler that throws after its commit does not write again'(app) {
    const name = await app.createCounter();
    const event = await app.runEvent(async (context) => {
      await context.transaction((transaction) => app.increment(transaction, name));
      if (context.attempt === 1) throw new Error('After the commit.');
    });
    assertSucceeded(event);
    assert.equal(await app.readCounter(name), 1);
  },

  async 'a callback that throws is rolled back, and its error reaches the handler'(app) {
    const name = await app.createCounter();
    const thrown = new Error('Before the commit.');
    let caught: unknown;
    await app.runEvent((context) =>
      context
        .transaction((transaction) => app.increment(transaction, name).then(() => Promise.reject(thrown)))
        .catch((error: unknown) => (caught = error)),
    );
    assert.equal(caught, thrown);
    assert.equal(await app.readCounter(name), 0);
  },

  async 'an execution that has lost its lease cannot commit'(app) {
    const name = await app.createCounter();
    const leaseRevoked = Promise.withResolvers<void>();
    const outcome = Promise.withResolvers<unknown>();
    let hasWritten = false;
    const id = await app.startEvent((context) =>
      context
        .transaction(async (transaction) => {
          await app.increment(transaction, name);
          hasWritten = true;
          await leaseRevoked.promise;
        })
        .then(outcome.resolve, outcome.resolve),
    );
    await waitUntil('the callback did not run', () => hasWritten);
    await app.webhooks.discard(id).finally(leaseRevoked.resolve);
    assert.equal(((await outcome.promise) as Error | undefined)?.name, 'LeaseLostError');
    assert.equal(await app.readCounter(name), 0);
  },

  async 'a callback that continues after a timeout commits nothing'(app) {
    const name = await app.createCounter();
    let lateWrites: Promise<void> | undefined;
    const scenario: Scenario = async (context) => {
      if (lateWrites) return lateWrites;
      const ended = context.transaction((transaction) => {
        const writeLate = async (): Promise<void> => {
          await Promise.all([app.increment(transaction, name), once(context.signal, 'abort')]).catch(ignoreError);
          // Writes race with each step of the rollback, and one follows it.
          let hasEnded = false;
          ended.catch(() => (hasEnded = true));
          for (let isLast = false; !isLast; await new Promise(setImmediate)) {
            isLast = hasEnded;
            await app.increment(transaction, name).catch(ignoreError);
          }
        };
        return (lateWrites = writeLate());
      });
      await ended;
    };
    assertSucceeded(await app.runEvent(scenario, { type: 'timeout' }));
    assert.equal(await app.readCounter(name), 0);
  },

  async 'a timeout frees the locks of a callback that is blocked in a statement'(app) {
    const [lockedName, blockedName] = [await app.createCounter(), await app.createCounter()];
    const lockRow = (name: string): string =>
      `SELECT name FROM webhook_conformance WHERE name = '${name}' FOR UPDATE SKIP LOCKED`;
    await app.observer.transaction(async (blocker) => {
      await blocker.query(lockRow(blockedName));
      let hasBlocked = false;
      const scenario: Scenario = async (context) => {
        if (hasBlocked) return;
        await context.transaction(async (transaction) => {
          await app.increment(transaction, lockedName);
          hasBlocked = true;
          await app.increment(transaction, blockedName);
        });
      };
      assertSucceeded(await app.runEvent(scenario, { type: 'timeout' }));
      const isUnlocked = async (): Promise<boolean> => (await app.observer.query<[]>(lockRow(lockedName))).length > 0;
      await waitUntil('the timed-out transaction kept its row lock', isUnlocked);
    });
    assert.deepEqual([await app.readCounter(lockedName), await app.readCounter(blockedName)], [0, 0]);
  },

  async 'a deadlock is retried within the attempt'(app) {
    assert.deepEqual(await runDeadlock(app, false), [1, 1]);
  },

  async 'a deadlock whose error the callback catches is retried too'(app) {
    assert.deepEqual(await runDeadlock(app, true), [1, 1]);
  },

  async 'a ROLLBACK in the callback does not count as a commit'(app) {
    const name = await app.createCounter();
    const event = await app.runEvent((context) =>
      context.transaction(async (transaction) => {
        await app.increment(transaction, name);
        await app.subject.query(transaction, 'ROLLBACK');
      }),
    );
    assert.deepEqual([event.status, await app.readCounter(name)], ['dead', 0]);
  },

  async 'writes before a COMMIT in the callback are not repeated'(app) {
    const name = await app.createCounter();
    const event = await app.runEvent((context) =>
      context.transaction(async (transaction) => {
        await app.increment(transaction, name);
        await app.subject.query(transaction, 'COMMIT');
        throw new Error('After the manual commit.');
      }),
    );
    assert.equal(event.status, 'dead');
    assert.ok((await app.readCounter(name)) <= 1, 'The write was committed again on a retry.');
  },

  async 'a batch commits once for each of its events'(app) {
    const name = await app.createCounter();
    const batchSizes: number[] = [];
    const scenario: Scenario = async (context, eventCount) => {
      await context.transaction(async (transaction) => {
        for (let index = 0; index < eventCount; index++) await app.increment(transaction, name);
      });
      if (batchSizes.push(eventCount) === 1) throw new Error('After the commit.');
    };
    await app.webhooks.pause({ handler: 'batch' });
    const ids = await Promise.all(Array.from({ length: 5 }, () => app.startEvent(scenario, { type: 'batch' })));
    await app.webhooks.resume({ handler: 'batch' });
    for (const id of ids) assertSucceeded(await app.waitForEvent(id));
    assert.ok(Math.max(...batchSizes) > 1, 'No batch had more than one event.');
    assert.equal(await app.readCounter(name), ids.length);
  },

  async "skipStale's watermark commits with the handler's writes"(app) {
    const name = await app.createCounter();
    const scenario: Scenario = (context) => context.transaction((transaction) => app.increment(transaction, name));
    // Each ORM has its own placeholders and escaping, which must leave this key intact.
    const key = `${name} '"\\ ? $1 :key é😀`;
    for (const timeMs of [2000, 1000, 3000]) {
      await app.runEvent(scenario, { type: 'state', payload: { key, timeMs } });
    }
    assert.equal(await app.readCounter(name), 2);
  },

  async 'events are stored, and another handler commits, while one handler hangs in all its transactions'(app) {
    const name = await app.createCounter();
    const released = Promise.withResolvers<void>();
    let startedCount = 0;
    const hang: Scenario = (context) => {
      startedCount++;
      return context.transaction((transaction) => released.promise.then(() => app.increment(transaction, name)));
    };
    const hangingCount = 12;
    const ids = await Promise.all(Array.from({ length: hangingCount }, () => app.startEvent(hang)));
    try {
      await waitUntil('the handlers did not start', () => startedCount >= hangingCount);
      const commit: Scenario = (context) => context.transaction((transaction) => app.increment(transaction, name));
      assertSucceeded(await app.runEvent(commit, { type: 'state' }));
    } finally {
      released.resolve();
    }
    for (const id of ids) assertSucceeded(await app.waitForEvent(id));
    assert.equal(await app.readCounter(name), hangingCount + 1);
  },

  async 'a callback without a parameter runs only if transactions are ambient'(app) {
    const { transaction: option } = app.subject;
    const isAmbient = typeof option === 'function' || Boolean(option && 'isAmbient' in option && option.isAmbient);
    let callCount = 0;
    const event = await app.runEvent((context) => context.transaction(() => callCount++));
    assert.deepEqual([event.status, callCount], isAmbient ? ['succeeded', 1] : ['dead', 0]);
  },
};
