import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  registerCleanup,
  Effect,
  waitUntil,
  createLatch,
  createHandler,
  describeOnDatabaseServers,
  redisUrl,
  startApp,
  writeEffect,
} from '../support/app.js';

const worker = { leaseMs: 1000 };
const receiveOnly = { options: { worker: false as const } };

/** Runs test/support/instance.ts, whose handler blocks in the phase that the event's type names. */
function startInstance(database, settings = {}) {
  const child = fork('test/support/instance.ts', [JSON.stringify({ database, redis: redisUrl, worker, ...settings })], {
    execArgv: ['--import', './test/support/register-swc.js'],
  });
  const messages = [];
  child.on('message', (message) => messages.push(message));
  const exited = once(child, 'exit');
  registerCleanup(() => child.kill('SIGKILL') && exited);
  const waitForMessage = (message) =>
    waitUntil(() => expect(messages).toContainEqual(expect.objectContaining(message)));
  return { child, messages, exited, waitForMessage };
}

test.each(['during', 'after'])('G5: a worker killed %s its transaction leaves one effect', async (phase) => {
  const receiver = await startApp(receiveOnly);
  await receiver.send({ id: 'evt_1', type: phase });
  const killedWorker = startInstance(receiver.database);
  await killedWorker.waitForMessage({ reached: 'evt_1' });
  killedWorker.child.kill('SIGKILL');
  await killedWorker.exited;

  const idempotencyKeys = [];
  const apply = (event, ctx) => idempotencyKeys.push(ctx.idempotencyKey) && writeEffect(event, ctx);
  const replacementWorker = await startApp({
    database: receiver.database,
    providers: [createHandler('apply', '*', apply)],
  });
  expect(await replacementWorker.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 2 }]);
  expect(await replacementWorker.readEffects()).toEqual(['evt_1']);
  expect(idempotencyKeys).toEqual([killedWorker.messages[0].idempotencyKey]);
});

test('a heartbeat keeps the lease of a handler that outlasts it', async () => {
  const writeSlowly = (event, ctx) => sleep(4500).then(() => writeEffect(event, ctx));
  const inbox = await startApp({
    options: { worker: { leaseMs: 3000 } },
    providers: [createHandler('slow', '*', writeSlowly)],
  });
  await inbox.send({ id: 'evt_1' });
  expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 1 }]);
  expect(await inbox.readEffects()).toEqual(['evt_1']);
});

test('G5: an execution that has lost its lease cannot commit, even before the heartbeat detects the loss', async () => {
  const [started, leaseLost] = [createLatch(), createLatch()];
  const outcomes = [];
  const apply = async (event, ctx) => {
    started.open();
    await leaseLost.opened;
    outcomes.push(await writeEffect(event, ctx).catch(({ name }) => name));
  };
  const inbox = await startApp({ providers: [createHandler('apply', '*', apply)] });
  await inbox.send();
  await started.opened;
  await inbox.query('UPDATE webhook_jobs SET lease = 1');
  leaseLost.open();
  await waitUntil(() => expect(outcomes).toEqual(['LeaseLostError']));
  await inbox.close();
  const observer = await startApp({ ...receiveOnly, database: inbox.database });
  expect([await observer.readEffects(), await observer.readRows()]).toMatchObject([[], [{ status: 'processing' }]]);
});

test('an event that crashes the process every time ends dead, and the concurrent events succeed', async () => {
  const receiver = await startApp(receiveOnly);
  for (const type of ['normal', 'normal', 'crash', 'normal']) await receiver.send({ type });
  const settings = { retry: { attempts: 1 }, worker: { leaseMs: 3000 } };
  await startInstance(receiver.database, settings).exited;
  await startInstance(receiver.database, settings).exited;
  startInstance(receiver.database, settings);
  expect(await receiver.waitUntilProcessed()).toMatchObject([
    { status: 'succeeded' },
    { status: 'succeeded' },
    { status: 'dead', last_error: expect.stringContaining('crashed or froze') },
    { status: 'succeeded' },
  ]);
  expect(await receiver.readEffects()).toHaveLength(3);
});

test('G15: the events of a killed process are executed concurrently again, with no attempt used', async () => {
  const receiver = await startApp(receiveOnly);
  const ids = Array.from({ length: 8 }, (_, index) => `evt_${index}`);
  for (const id of ids) await receiver.send({ id, type: 'before' });
  const killedWorker = startInstance(receiver.database);
  for (const id of ids) await killedWorker.waitForMessage({ reached: id });
  killedWorker.child.kill('SIGKILL');

  const allStarted = createLatch();
  const attempts = [];
  const apply = (_event, { attempt }) =>
    attempts.push(attempt) === ids.length ? allStarted.open() : allStarted.opened;
  await startApp({ database: receiver.database, providers: [createHandler('apply', '*', apply)] });
  await receiver.waitUntilProcessed();
  expect(attempts).toEqual(Array(8).fill(1));
});

test('on SIGTERM a running handler finishes, and unstarted work stays for others', async () => {
  const receiver = await startApp(receiveOnly);
  for (const id of ['running', 'unstarted']) await receiver.send({ id, type: 'before' });
  const instance = startInstance(receiver.database, { worker: { concurrency: 1 } });
  await instance.waitForMessage({ reached: 'running' });
  instance.child.kill('SIGTERM');
  await instance.waitForMessage({ stopping: true });
  instance.child.send('continue');
  await instance.exited;
  expect(await receiver.readRows()).toMatchObject([{ status: 'succeeded' }, { status: 'pending', runs: 0 }]);
  expect(await receiver.readEffects()).toEqual(['running']);
});

test('a handler that outlasts the shutdown is rolled back and requeued, with no attempt used', async () => {
  const started = createLatch();
  const hangInTransaction = (_event, ctx) =>
    ctx.transaction(async (manager) => {
      await manager.insert(Effect, { name: 'rolled back' });
      started.open();
      await new Promise(() => {});
    });
  const oldApp = await startApp({
    options: { worker: { shutdownMs: 50 } },
    providers: [createHandler('apply', '*', hangInTransaction)],
  });
  await oldApp.send();
  await started.opened;
  await oldApp.close();

  const apply = (_event, ctx) => writeEffect({ id: `attempt ${ctx.attempt}` }, ctx);
  const replacementWorker = await startApp({
    database: oldApp.database,
    providers: [createHandler('apply', '*', apply)],
  });
  expect(await replacementWorker.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 2 }]);
  expect(await replacementWorker.readEffects()).toEqual(['attempt 1']);
});

describeOnDatabaseServers(() => {
  test('G5: a worker frozen with row locks held loses them and its lease, and cannot commit when it resumes', async () => {
    const receiver = await startApp(receiveOnly);
    await receiver.query("INSERT INTO effects (name) VALUES ('shared')");
    await receiver.send({ id: 'evt_1', type: 'during' });
    const frozenWorker = startInstance(receiver.database, { worker: { leaseMs: 2000 } });
    await frozenWorker.waitForMessage({ reached: 'evt_1' });
    frozenWorker.child.kill('SIGSTOP');

    const apply = ({ id }, ctx) =>
      ctx.transaction(async (manager) => {
        await manager.update(Effect, 1, { name: 'shared' });
        await manager.insert(Effect, { name: id });
      });
    const replacementWorker = await startApp({
      database: receiver.database,
      providers: [createHandler('apply', '*', apply)],
    });
    await replacementWorker.waitUntilProcessed();
    frozenWorker.child.send('continue');
    frozenWorker.child.kill('SIGCONT');
    await frozenWorker.waitForMessage({ failed: 'evt_1' });
    expect(await replacementWorker.readEffects()).toEqual(['shared', 'evt_1']);

    await replacementWorker.close();
    await receiver.send({ id: 'evt_2' });
    await waitUntil(async () => expect(await receiver.readEffects()).toEqual(['shared', 'evt_1', 'evt_2']));
  });

  test('a heartbeat keeps a transaction that is idle for longer than the lease', async () => {
    const writeSlowly = ({ id }, ctx) =>
      ctx.transaction((manager) => sleep(4500).then(() => manager.insert(Effect, { name: id })));
    const inbox = await startApp({
      options: { worker: { leaseMs: 3000 } },
      providers: [createHandler('slow', '*', writeSlowly)],
    });
    await inbox.send();
    expect(await inbox.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 1 }]);
  });

  test('a host in another time zone, with its clock a minute ahead, respects leases and due times', async () => {
    const { open, opened } = createLatch();
    const blockOrFail = ({ id }) => (id === 'held' ? opened : Promise.reject(new Error('Not yet.')));
    const options = { retry: { backoff: () => 55_000 }, worker: { concurrency: 1 } };
    const inbox = await startApp({ options, providers: [createHandler('apply', '*', blockOrFail)] });
    for (const id of ['retried', 'held']) await inbox.send({ id });
    const expectedRows = [
      { status: 'pending', runs: 1 },
      { status: 'processing', runs: 1 },
    ];
    await waitUntil(async () => expect(await inbox.readRows()).toMatchObject(expectedRows));

    const skewedWorker = startInstance(inbox.database, {
      clockSkewMs: 60_000,
      timeZone: 'Pacific/Kiritimati',
      reportsPolls: true,
    });
    const receiver = await startApp({ ...receiveOnly, database: inbox.database });
    await skewedWorker.waitForMessage({ pollCount: 1 });
    await waitUntil(async () => {
      await receiver.send({ type: 'before' });
      expect(skewedWorker.messages).toContainEqual(expect.objectContaining({ reached: expect.any(String) }));
    });
    // The poller is what requeues due jobs and expired leases.
    await skewedWorker.waitForMessage({
      pollCount: skewedWorker.messages.findLast(({ pollCount }) => pollCount).pollCount + 3,
    });
    expect((await inbox.readRows()).slice(0, 2)).toMatchObject(expectedRows);
    open();
  });
});
