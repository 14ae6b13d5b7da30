import { Batcher } from '../../src/webhooks/common/batcher.js';
import { PagedTask } from '../../src/webhooks/common/paged-task.js';

function createBatcher(options = {}) {
  const batches: number[][] = [];
  const flush = async (items: number[]) => {
    batches.push(items);
    return items.map((item) => (item < 0 ? Promise.reject(new Error('negative')) : item * 2));
  };
  const batcher = new Batcher<number, number>({ flush, maxItems: 3, ...options });
  return { batches, addAll: (items: number[]) => Promise.allSettled(items.map((item) => batcher.add(item))) };
}

test('items share batches of at most maxItems, and each gets its own result', async () => {
  const { batches, addAll } = createBatcher();
  expect(await addAll([1, -2, 3, 4])).toMatchObject([{ value: 2 }, { status: 'rejected' }, { value: 6 }, { value: 8 }]);
  expect(batches).toEqual([[1, -2, 3], [4]]);
});

test('a batch is bounded by maxBytes, and a larger item is its own batch', async () => {
  const { batches, addAll } = createBatcher({ maxBytes: 10, getBytes: (item) => item });
  await addAll([4, 6, 1, 50, 2]);
  expect(batches).toEqual([[4, 6], [1], [50], [2]]);
});

test('an item that fails its check is rejected without being flushed', async () => {
  const { batches, addAll } = createBatcher({ check: (item) => expect(item).not.toBe(2) });
  expect((await addAll([1, 2, 3]))[1].status).toBe('rejected');
  expect(batches).toEqual([[1, 3]]);
});

test('a paged task runs again for a further page, and once for the requests made meanwhile', async () => {
  const finished = Promise.withResolvers<void>();
  let stepCount = 0;
  const task = new PagedTask(async () => {
    await Promise.resolve();
    if (++stepCount === 2) for (let count = 0; count < 3; count++) task.request();
    if (stepCount === 3) finished.resolve();
    return stepCount === 1;
  }, finished.reject);
  task.request();
  await finished.promise;
  await new Promise(setImmediate);
  expect([stepCount, task.isIdle]).toEqual([3, true]);
});

test.each([true, false])('a request with isBacklog %s during a step sets isBehind for the next', async (isBacklog) => {
  const observed: boolean[] = [];
  const runStep = async () => {
    await Promise.resolve();
    if (observed.push(task.isBehind) === 1) task.request(isBacklog);
    return false;
  };
  const task = new PagedTask(runStep, () => {});
  task.request();
  await new Promise(setImmediate);
  expect([...observed, task.isBehind]).toEqual([true, isBacklog, false]);
});
