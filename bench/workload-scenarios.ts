// Workloads without a target.
import { setTimeout as sleep } from 'node:timers/promises';
import type { BenchmarkApp } from './app-process.js';
import type { Scenario } from './benchmark-harness.js';
import {
  compareDurations,
  compareThroughputs,
  compareWithApps,
  compareWithDefaults,
  type ResultRow,
} from './comparisons.js';

const LOAD = { eventCount: 6000 };

async function measureIdleQueryRate({ dataSource }: BenchmarkApp): Promise<{ rate: number }> {
  const readQueryCount = async (): Promise<number> =>
    Number((await dataSource.query<[{ Value: string }]>("SHOW GLOBAL STATUS LIKE 'Questions'"))[0].Value);
  const countAtStart = await readQueryCount();
  await sleep(10_000);
  return { rate: ((await readQueryCount()) - countAtStart - 1) / 10 };
}

export const WORKLOAD_SCENARIOS: Record<string, Scenario> = {
  'small-bodies': compareWithApps('200 B bodies', ['baseline'], {}, { ...LOAD, bytes: 200 }),
  'large-bodies': compareWithApps('100 kB bodies', ['baseline'], {}, { eventCount: 600, bytes: 100_000 }),
  'huge-bodies': compareWithApps(
    '5 MB bodies, 4 connections',
    ['baseline'],
    {},
    { eventCount: 16, bytes: 5_000_000, connectionCount: 4 },
  ),
  'large-requests': compareWithApps(
    '2,000 events per request, 1 connection',
    [],
    {},
    { eventCount: 20_000, eventsPerRequest: 2000, connectionCount: 1 },
  ),
  'slow-handlers': compareWithApps('Handlers that wait 200 ms', ['baseline'], { handler: 'wait' }, { eventCount: 480 }),
  'mixed-handlers': compareWithApps('One handler in 100 waits 200 ms', ['baseline'], { handler: 'mixed' }, LOAD),
  mysql: compareWithApps('Empty handler, MySQL', ['baseline'], { database: 'mysql' }, LOAD),
  sqlite: compareWithApps('Empty handler, SQLite', [], { database: 'sqlite' }, LOAD),
  'three-handlers': compareWithDefaults('Three handlers per event', {}, { handlerCount: 3 }, LOAD),
  tenants: compareWithDefaults('10,000 tenants', {}, { hasTenants: true }, { eventCount: 10_000, keyCount: 10_000 }),
  concurrency: compareWithDefaults('`concurrency`', {}, { flowControl: 'concurrency' }, LOAD),
  'keyed-concurrency': compareWithDefaults(
    '`concurrency` with 1,000 keys',
    {},
    { flowControl: 'keyed concurrency' },
    LOAD,
  ),
  throttle: compareWithDefaults('`throttle`', {}, { flowControl: 'throttle' }, LOAD),
  debounce: compareWithDefaults('`debounce`, one key per event', {}, { flowControl: 'debounce' }, LOAD),
  'strict-order': compareWithDefaults(
    '`strictOrder`, 1,000 ordering keys',
    { hasOrderingKeys: true },
    { flowControl: 'strictOrder' },
    LOAD,
  ),
  priority: compareWithDefaults('`priority`', {}, { flowControl: 'priority' }, LOAD),

  async discarded(harness) {
    const apps = [
      await harness.startWarmApp({ app: 'baseline' }),
      await harness.startWarmApp({ app: 'inbox' }),
    ] as const;
    const rows: ResultRow[] = [];
    for (const kind of ['duplicates', 'invalid signatures'] as const) {
      const medians = await harness.measureMedians(apps, (app) =>
        app.measureDiscardedRequests(kind, harness.scaleLoad(LOAD)),
      );
      rows.push(compareThroughputs(`All ${kind}, against baseline`, ...medians));
    }
    return rows;
  },

  async workers(harness) {
    const load = harness.scaleLoad(LOAD);
    const apps = [await harness.startApp({ app: 'baseline' }), await harness.startApp({ app: 'inbox' })] as const;
    for (const app of apps) {
      await app.startProcess();
      await app.measureThroughput(load);
    }
    const medians = await harness.measureMedians(apps, (app) => app.measureThroughput(load));
    return [compareThroughputs('Two worker processes, against baseline', ...medians)];
  },

  async 'start-up'(harness) {
    const apps = [await harness.startApp({ app: 'baseline' }), await harness.startApp({ app: 'inbox' })] as const;
    const [baseline, inbox] = await harness.measureMedians(apps, async (app) => {
      await app.stopProcess();
      return { durationMs: await app.startProcess() };
    });
    return [compareDurations('Start-up, until it listens', baseline.durationMs, inbox.durationMs)];
  },

  async idle(harness) {
    const app = await harness.startApp({ app: 'inbox', database: 'mariadb' });
    await sleep(1000);
    const [{ rate }] = await harness.measureMedians([app] as const, measureIdleQueryRate);
    return [['Database queries when idle', '', `${rate.toFixed(1)}/s`, '']];
  },
};
