import * as fc from 'fast-check';
import { TransactionLimiter } from '../src/webhooks/transactions/transaction-limiter.js';

const flushMicrotasks = () => new Promise(setImmediate);

function createHarness(limit: number, handlerCount: number) {
  const limiter = new TransactionLimiter(limit, handlerCount);
  const running: { name: string; finish: () => void }[] = [];
  return {
    limiter,
    listRunning: () => running.map(({ name }) => name).join(''),
    start: async (names: string) => {
      for (const name of names) {
        void limiter.run(name, () => new Promise<void>((finish) => running.push({ name, finish })));
      }
      await flushMicrotasks();
    },
    finish: async (index: number) => {
      running.splice(index, 1)[0]?.finish();
      await flushMicrotasks();
    },
  };
}

test.each([
  [1, 'aaaaaaaa'],
  [2, 'aaaaaaa'],
  [9, 'aaaaaa'],
])('with %i handlers, one of them gets %s of 8 slots', async (handlerCount, expected) => {
  const { start, listRunning } = createHarness(8, handlerCount);
  await start('a'.repeat(20));
  expect(listRunning()).toBe(expected);
});

test('two handlers that hang leave a slot for a third, and a free slot goes to the handler with the fewest', async () => {
  const { start, finish, listRunning } = createHarness(8, 3);
  await start('a'.repeat(20) + 'b'.repeat(20));
  await start('c');
  expect(listRunning()).toBe('aaaaaabc');
  await finish(0);
  expect(listRunning()).toBe('aaaaabcb');
});

test('the limit holds, a handler without a slot waits only while none is free, and every task runs', async () => {
  const steps = fc.array(fc.oneof(fc.constantFrom('a', 'b', 'c', 'd'), fc.nat(7)), { maxLength: 60, size: 'max' });
  const property = fc.asyncProperty(fc.integer({ min: 1, max: 8 }), steps, async (limit, sequence) => {
    const { limiter, start, finish, listRunning } = createHarness(limit, 4);
    for (const step of sequence) {
      const before = listRunning();
      await (typeof step === 'string' ? start(step) : finish(step));
      expect(listRunning().length).toBeLessThanOrEqual(limit);
      if (typeof step === 'string' && before.length < limit) expect(listRunning()).toContain(step);
    }
    while (listRunning()) await finish(0);
    expect(limiter.taskCount).toBe(0);
  });
  await fc.assert(property, { seed: 1, numRuns: 100 });
});
