import { AsyncLocalStorage } from 'node:async_hooks';
import * as fc from 'fast-check';
import { EventLoopBarrier } from '../../src/webhooks/common/event-loop-barrier.js';

test('callers resume in FIFO order, and each group of maxCallers runs its steps together', async () => {
  const property = fc.asyncProperty(fc.integer({ min: 1, max: 5 }), fc.nat(20), async (maxCallers, callerCount) => {
    const barrier = new EventLoopBarrier(maxCallers);
    const callers = Array.from({ length: callerCount }, (_, index) => index);
    const groups = [...Map.groupBy(callers, (index) => Math.floor(index / maxCallers)).values()];
    const expected = groups.flatMap((group) => ['a', 'b'].flatMap((step) => group.map((index) => step + index)));
    // The second round shows that the barrier is reusable.
    for (let round = 0; round < 2; round++) {
      const steps = [];
      const runSteps = async (index: number) => {
        await barrier.wait();
        steps.push(`a${index}`);
        await Promise.resolve();
        steps.push(`b${index}`);
      };
      await Promise.all(callers.map(runSteps));
      expect(steps).toEqual(expected);
    }
  });
  await fc.assert(property, { seed: 16 });
});

test('a caller that waits again does not block the event loop', async () => {
  const barrier = new EventLoopBarrier();
  const timer = { hasFired: false };
  setTimeout(() => (timer.hasFired = true), 1);
  for (let count = 0; count < 1_000_000 && !timer.hasFired; count++) await barrier.wait();
  expect(timer.hasFired).toBe(true);
});

test('each caller keeps its own async context', async () => {
  const barrier = new EventLoopBarrier(2);
  const context = new AsyncLocalStorage<number>();
  const readAfterWait = () => barrier.wait().then(() => context.getStore());
  expect(await Promise.all([1, 2, 3].map((value) => context.run(value, readAfterWait)))).toEqual([1, 2, 3]);
});
