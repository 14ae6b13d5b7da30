import { MIGRATIONS } from '../../migrations/index.js';
import { PollerService } from '../../src/webhooks/dispatch/poller.service.js';
import { WebhooksService } from '../../src/webhooks/index.js';
import { sendRedisCommand, startServer } from '../support/servers.js';
import {
  registerCleanup,
  backend,
  waitUntil,
  createTestDatabase,
  createLatch,
  createHandler,
  logs,
  describeOnDatabaseServers,
  redisUrl,
  startApp,
  writeEffect,
} from '../support/app.js';
import { startProxy } from '../support/proxy.js';

const createProviders = () => [createHandler('apply', '*', writeEffect)];
const createIds = (prefix) => Array.from({ length: 10 }, (_, index) => `${prefix}-${index}`);

/** Sends ten events, which must all be accepted and then applied once. */
async function expectEventsToApply(inbox, prefix) {
  const responses = await Promise.all(createIds(prefix).map((id) => inbox.send({ id })));
  expect(responses).toMatchObject(Array(10).fill({ status: 200 }));
  await inbox.waitUntilProcessed();
  expect((await inbox.readEffects()).filter((name) => name.startsWith(prefix)).sort()).toEqual(createIds(prefix));
}

/** Sends events to a process without a worker until Redis holds a job. */
async function enqueueWithoutWorker(redis) {
  const receiver = await startApp({ options: { worker: false, redis } });
  const [{ content }] = await receiver.query("SELECT content FROM webhook_state WHERE name = 'inbox'");
  const countJobs = () => sendRedisCommand(redis, 'LLEN', `bull:webhook-inbox-${JSON.parse(content)}:wait`);
  await waitUntil(async () => {
    await receiver.send();
    expect(await countJobs()).toBeGreaterThan(0);
  });
  await receiver.close();
  return { receiver, countJobs };
}

test('G4: a row whose job was lost runs, although its redelivery is a duplicate', async () => {
  const receiver = await startApp({ options: { worker: false, redis: undefined } });
  await receiver.send({ id: 'evt_1' });
  const inbox = await startApp({ database: receiver.database, providers: createProviders() });
  expect(await inbox.send({ id: 'evt_1' })).toMatchObject({ status: 200 });
  await inbox.waitUntilProcessed();
  expect(await inbox.readEffects()).toEqual(['evt_1']);
});

test('G11: without retention, nothing is deleted, however old', async () => {
  const first = await startApp({ providers: [createHandler('apply', 'known', writeEffect)] });
  for (const type of ['known', 'unknown']) await first.send({ id: 'evt_1', type });
  await first.waitUntilProcessed();
  await first.query(
    "UPDATE webhook_events SET received_at = '2001-01-01 00:00:00', processed_at = '2001-01-01 00:00:00'",
  );
  const before = await first.readRows('*');
  await first.close();

  const inbox = await startApp({ database: first.database, providers: createProviders() });
  await inbox.send({ id: 'evt_1', type: 'known' });
  await expectEventsToApply(inbox, 'later');
  await inbox.app.get(WebhooksService).prune();
  expect((await inbox.readRows('*')).slice(0, 2)).toEqual(before);
  expect(await inbox.readEffects()).toHaveLength(11);
});

describeOnDatabaseServers(() => {
  test.each(['down', 'silent'] as const)(
    'G1: with the database %s the response is 503, and it recovers',
    async (state) => {
      const proxy = await startProxy(await createTestDatabase());
      const inbox = await startApp({ database: proxy.url, providers: createProviders() });
      await expectEventsToApply(inbox, 'before');
      proxy.set(state);
      const { status, headers, text } = await inbox.send({ id: 'during' });
      expect([status, headers.get('retry-after')]).toEqual([503, '5']);
      expect(JSON.parse(text)).toEqual({ statusCode: 503, message: 'Service Unavailable' });
      expect(logs.join('\n')).toContain('storing the event failed');
      proxy.set('up');
      await waitUntil(async () => expect(await inbox.send({ id: 'during' })).toMatchObject({ status: 200 }));
      await waitUntil(async () => expect(await inbox.readEffects()).toContain('during'));
      await expectEventsToApply(inbox, 'after');
    },
  );

  test('G1: an insert whose response is lost gets a 503, and its retry produces one effect', async () => {
    const proxy = await startProxy(await createTestDatabase());
    const inbox = await startApp({ database: proxy.url, providers: createProviders() });
    proxy.dropResponseTo(/INTO webhook_events/);
    expect(await inbox.send({ id: 'evt_1' })).toMatchObject({ status: 503 });
    expect(await inbox.send({ id: 'evt_1' })).toMatchObject({ status: 200 });
    await inbox.waitUntilProcessed();
    expect(await inbox.readEffects()).toEqual(['evt_1']);
  });

  test('G3: a duplicate delivery is not acknowledged until the first insert has committed', async () => {
    const inbox = await startApp({ providers: createProviders() });
    const inserted = createLatch();
    const commitAllowed = createLatch();
    const firstInsert = inbox.dataSource.transaction(async (manager) => {
      await manager.query(`INSERT INTO webhook_events (source, tenant, event_id, id_scope, type, status, received_at)
        VALUES ('payments', '', 'evt_1', 'a', 'a', 'discarded', CURRENT_TIMESTAMP)`);
      inserted.open();
      await commitAllowed.opened;
    });
    await inserted.opened;
    const duplicateResponse = inbox.send({ id: 'evt_1', type: 'a' });
    await waitUntil(async () => expect(await inbox.send({ id: 'unrelated' })).toMatchObject({ status: 200 }));
    expect(await duplicateResponse).toMatchObject({ status: 503 });
    commitAllowed.open();
    await firstInsert;
    expect(await inbox.send({ id: 'evt_1', type: 'a' })).toMatchObject({ status: 200 });
  });

  test('several instances start at once on an empty database', async () => {
    const setup = { database: await createTestDatabase(), typeorm: { synchronize: false } };
    const [inbox] = await Promise.all(Array.from({ length: 4 }, () => startApp(setup)));
    expect(await inbox.query('SELECT version FROM webhook_migrations ORDER BY version')).toEqual(
      MIGRATIONS.map(({ version }) => ({ version })),
    );
    expect(await inbox.send()).toMatchObject({ status: 200 });
  });

  test('BullMQ passes an event from a receive-only process to a worker', async () => {
    const { receiver } = await enqueueWithoutWorker(redisUrl);
    // Without the database poller, only the job can start the event.
    const pollSpy = import.meta.jest.spyOn(PollerService.prototype, 'poll').mockResolvedValue(undefined);
    registerCleanup(() => pollSpy.mockRestore());
    const worker = await startApp({ database: receiver.database, providers: createProviders() });
    await waitUntil(async () => expect(await worker.readEffects()).not.toEqual([]));
    expect(pollSpy).toHaveBeenCalled();
  });

  test.each(['down', 'silent'] as const)(
    'G4: with Redis %s the app starts, responds, runs handlers and shuts down',
    async (state) => {
      const proxy = await startProxy(redisUrl);
      proxy.set(state);
      const inbox = await startApp({ options: { redis: proxy.url }, providers: createProviders() });
      await expectEventsToApply(inbox, 'start');
      await waitUntil(() => expect(logs.join('\n')).toContain('Redis is not available'));

      proxy.set('up');
      const [{ content }] = await inbox.query("SELECT content FROM webhook_state WHERE name = 'inbox'");
      await waitUntil(async () => {
        await inbox.send();
        expect(await sendRedisCommand(redisUrl, 'GET', `bull:webhook-inbox-${JSON.parse(content)}:id`)).not.toBeNull();
      });
      proxy.set(state);
      await expectEventsToApply(inbox, 'again');
      await inbox.close();
    },
  );
});

// This test flushes and reconfigures Redis, so it starts its own server. One back end is enough.
if (backend === 'mysql') {
  test('G4: with Redis flushed, or full, every event still runs', async () => {
    const redis = await startServer('redis');
    registerCleanup(() => redis.stop());
    const { receiver, countJobs } = await enqueueWithoutWorker(redis.url);
    await sendRedisCommand(redis.url, 'FLUSHALL');
    expect(await countJobs()).toBe(0);
    const inbox = await startApp({
      database: receiver.database,
      options: { redis: redis.url },
      providers: createProviders(),
    });
    const { length: eventCount } = await inbox.waitUntilProcessed();
    expect(await inbox.readEffects()).toHaveLength(eventCount);
    await sendRedisCommand(redis.url, 'CONFIG', 'SET', 'maxmemory', '1');
    await expectEventsToApply(inbox, 'full');
  });
}
