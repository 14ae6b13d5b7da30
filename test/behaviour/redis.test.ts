import { Cluster, Redis } from 'ioredis';
import { MAX_WAITING_JOBS } from '../../src/webhooks/dispatch/bull-transport.js';
import { createHandler, logs, registerCleanup, startApp, waitUntil, writeEffect } from '../support/app.js';
import { getFreePort, isInstalled, sendRedisCommand, startServer } from '../support/servers.js';

const providers = [createHandler('apply', '*', writeEffect)];
const getAddress = (url: string) => ({ host: '127.0.0.1', port: Number(new URL(url).port) });

async function startRedis(extraFlags: string[] = []) {
  const server = await startServer('redis', { extraFlags });
  registerCleanup(() => server.stop());
  return server;
}

async function startClusterNode() {
  const busPort = await getFreePort();
  const flags = `--cluster-enabled yes --cluster-port ${busPort} --cluster-announce-ip 127.0.0.1`;
  return { url: (await startRedis(flags.split(' '))).url, busPort };
}

function trackClient(client) {
  registerCleanup(() => client.disconnect());
  return client;
}

/** Polling would also run the events, so this waits until a job was added to `url` and then consumed. */
async function expectJobsToBeConsumed(redis, url: string) {
  await sendRedisCommand(url, 'FLUSHALL');
  const app = await startApp({ options: { redis }, providers });
  const receiver = await startApp({ options: { redis, worker: false }, database: app.database });
  await waitUntil(async () => {
    await receiver.send();
    const [stream] = await sendRedisCommand(url, 'KEYS', '*:events');
    expect((await sendRedisCommand(url, 'XRANGE', stream, '-', '+')).flat(2)).toContain('completed');
  });
  const rows = await app.waitUntilProcessed();
  expect(await app.readEffects()).toHaveLength(rows.length);
  await Promise.all([app.close(), receiver.close()]);
  expect(logs.filter((line) => /CROSSSLOT|MOVED/.test(line))).toEqual([]);
}

(isInstalled('redis') ? describe : describe.skip)('redis', () => {
  test.each([{}, { keyPrefix: 'app:', lazyConnect: true, commandTimeout: 500 }])(
    'may be an ioredis client with the options %j, which stays open',
    async (options) => {
      const { url } = await startRedis();
      const client = trackClient(new Redis(url, options));
      await expectJobsToBeConsumed(client, url);
      expect(await client.ping()).toBe('PONG');
      await waitUntil(async () => expect(await client.info('clients')).toContain('connected_clients:1\r'));
    },
  );

  describe('may be a cluster', () => {
    let nodes;
    beforeAll(async () => {
      nodes = await Promise.all([startClusterNode(), startClusterNode()]);
      await sendRedisCommand(nodes[0].url, 'CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
      await sendRedisCommand(
        nodes[1].url,
        'CLUSTER',
        'MEET',
        '127.0.0.1',
        getAddress(nodes[0].url).port,
        nodes[0].busPort,
      );
      for (const { url } of nodes) {
        await waitUntil(async () =>
          expect(await sendRedisCommand(url, 'CLUSTER', 'INFO')).toContain('cluster_state:ok'),
        );
      }
    });

    test.each([
      ['a cluster client', () => trackClient(new Cluster([getAddress(nodes[0].url)]))],
      ['the options of the node that has every slot', () => getAddress(nodes[0].url)],
      ['the URL of a node that has no slot', () => nodes[1].url],
    ])('given as %s', (_description, createOption) => expectJobsToBeConsumed(createOption(), nodes[0].url));
  });

  test.each(['SIGKILL', 'SIGSTOP'])('does not block shutdown after %s', async (signal) => {
    const server = await startRedis();
    const app = await startApp({
      options: { redis: trackClient(new Redis(server.url).on('error', () => {})) },
      providers,
    });
    await waitUntil(async () => expect(await sendRedisCommand(server.url, 'CLIENT', 'LIST')).toContain('bzpopmin'));
    server.signal(signal);
    await app.send({ id: 'a' });
    await app.waitUntilProcessed();
    expect(await app.readEffects()).toEqual(['a']);
    await expect(app.close()).resolves.toBeUndefined();
  });

  test('holds a bounded queue while no worker runs, and every event runs afterwards', async () => {
    const { url } = await startRedis();
    const receiver = await startApp({ options: { redis: url, worker: false } });
    const [waitKey] = await waitUntil(async () => {
      await receiver.send();
      const keys = await sendRedisCommand(url, 'KEYS', '*:wait');
      expect(keys).toHaveLength(1);
      return keys;
    });
    await sendRedisCommand(
      url,
      'LPUSH',
      waitKey,
      ...Array.from({ length: MAX_WAITING_JOBS }, (_, index) => `filler-${index}`),
    );
    await sendRedisCommand(url, 'CONFIG', 'RESETSTAT');
    // Two reads of the length are a cooldown apart, so the jobs that were in flight have been added by then.
    const sendUntilLengthIsRead = (count: number) =>
      waitUntil(async () => {
        await receiver.send();
        expect(
          Number(/cmdstat_llen:calls=(\d+)/.exec(await sendRedisCommand(url, 'INFO', 'commandstats'))?.[1]),
        ).toBeGreaterThanOrEqual(count);
      });
    await sendUntilLengthIsRead(3);
    expect(await sendRedisCommand(url, 'LLEN', waitKey)).toBeLessThan(MAX_WAITING_JOBS + 10);
    const length = await sendRedisCommand(url, 'LLEN', waitKey);
    await sendUntilLengthIsRead(5);
    expect(await sendRedisCommand(url, 'LLEN', waitKey)).toBe(length);

    await startApp({ options: { redis: undefined }, providers, database: receiver.database });
    const rows = await receiver.waitUntilProcessed();
    expect(await receiver.readEffects()).toHaveLength(rows.length);
  });
});
