// The workloads that have a target.
import { timeAdminCalls } from './admin.js';
import type { BenchmarkApp } from './app-process.js';
import { ADMIN_TOKEN } from './apps/work.js';
import type { AppSpec, Harness, Scenario } from './benchmark-harness.js';
import {
  compareDurations,
  compareThroughputs,
  compareWithApps,
  formatMs,
  formatRate,
  type ResultRow,
} from './comparisons.js';
import { createRequests } from './events.js';
import { multiplyEvents, seedEvents } from './seed.js';

const LOAD = { eventCount: 15_000 };
const TRANSACTION_LOAD = { eventCount: 10_000 };
const PEERS = ['pg-boss', 'graphile-worker'] satisfies AppSpec['app'][];
const TENANT_COUNT = 10_000;

async function compareDrains(
  harness: Harness,
  workload: string,
  ...subjects: [reference: [AppSpec['app'], number], inbox: [AppSpec['app'], number]]
): Promise<ResultRow[]> {
  const [reference, inbox] = await harness.measureMedians(subjects, async ([appName, eventCount]) => {
    const app = await harness.startApp({ app: appName, isReceiveOnly: true });
    // Registers the handlers, as a worker that has run before would have.
    await app.startProcess({ isReceiveOnly: false });
    await app.stopProcess();
    const figures = await app.measureDrain(harness.scaleCount(eventCount));
    await harness.stopApps();
    return figures;
  });
  return [
    compareThroughputs(workload, reference, inbox),
    [
      'Peak memory of that worker',
      `${Math.round(reference.peakMemoryMb)} MB`,
      `${Math.round(inbox.peakMemoryMb)} MB`,
      '',
    ],
  ];
}

/** Sends one event for each tenant, so that the module creates the jobs, and copies those rows by SQL. */
async function seedPausedJobs(app: BenchmarkApp, jobCount: number): Promise<void> {
  const response = await fetch(`${app.url}/webhook-admin/api/pause?handler=paused`, {
    method: 'POST',
    headers: { authorization: `Bearer ${ADMIN_TOKEN}` },
  });
  if (!response.ok) throw new Error(`Pausing the handler returned ${response.status}: ${await response.text()}`);
  const load = { eventCount: TENANT_COUNT, keyCount: TENANT_COUNT, type: 'payment.paused', bytes: 200 };
  await app.sendRequests(createRequests(0, TENANT_COUNT, load), load);
  await multiplyEvents(app.dataSource, jobCount / TENANT_COUNT);
  await app.excludeSeededRows();
  const seededCount = await app.countRows('webhook_jobs');
  if (seededCount !== jobCount) throw new Error(`Expected ${jobCount} waiting jobs, found ${seededCount}.`);
}

export const TARGET_SCENARIOS: Record<string, Scenario> = {
  'postgres-empty': compareWithApps('PostgreSQL, empty handler', PEERS, { database: 'postgres' }, LOAD),
  'postgres-transaction': compareWithApps(
    'PostgreSQL, one transaction per event',
    PEERS,
    { database: 'postgres', handler: 'transaction' },
    TRANSACTION_LOAD,
  ),
  'postgres-batch': compareWithApps(
    'PostgreSQL, batch handler with a transaction',
    ['pg-boss'],
    { database: 'postgres', handler: 'batch' },
    LOAD,
  ),
  'postgres-delay': compareWithApps(
    'PostgreSQL, 2 ms per round trip, one transaction per event',
    PEERS,
    { database: 'postgres', handler: 'transaction', databaseDelayMs: 2 },
    TRANSACTION_LOAD,
  ),
  empty: compareWithApps('Empty handler', ['baseline'], {}, LOAD),
  transaction: compareWithApps('One transaction per event', ['baseline'], { handler: 'transaction' }, TRANSACTION_LOAD),
  ordering: compareWithApps('1,000 ordering keys', ['baseline'], { hasOrderingKeys: true }, LOAD),
  fastify: compareWithApps('Empty handler, Fastify', ['baseline'], { platform: 'fastify' }, LOAD),
  'hot-key': compareWithApps(
    'One hot ordering key',
    ['release'],
    { hasOrderingKeys: true },
    { eventCount: 2000, keyCount: 1 },
  ),
  backlog: (harness) =>
    compareDrains(harness, 'Draining a backlog, against release', ['release', 50_000], ['inbox', 50_000]),
  'large-backlog': (harness) =>
    compareDrains(harness, 'Draining a backlog, against a tenth of it', ['inbox', 50_000], ['inbox', 500_000]),
  responses: compareWithApps('Durable responses', ['baseline', 'verify-only'], { isReceiveOnly: true }, LOAD),

  async p99(harness) {
    const apps = [
      await harness.startWarmApp({ app: 'baseline' }),
      await harness.startWarmApp({ app: 'inbox' }),
    ] as const;
    const rate = 0.7 * (await apps[0].measureThroughput(harness.scaleLoad(TRANSACTION_LOAD))).rate;
    const [baseline, inbox] = await harness.measureMedians(apps, async (app) => ({
      p99Ms: await app.measureP99(rate, harness.scaleCount(15)),
    }));
    return [compareDurations(`p99 response time at ${formatRate(rate)}`, baseline.p99Ms, inbox.p99Ms)];
  },

  async latency(harness) {
    const apps = [
      await harness.startWarmApp({ app: 'baseline', recordsStartTimes: true }),
      await harness.startWarmApp({ app: 'inbox', recordsStartTimes: true }),
    ] as const;
    const [baseline, inbox] = await harness.measureMedians(apps, (app) =>
      app.measureIdleLatency(harness.scaleCount(200)),
    );
    return [
      compareDurations('One request at a time: response time', baseline.responseMs, inbox.responseMs),
      compareDurations(
        'One request at a time: time until the handler starts',
        baseline.handlerStartMs,
        inbox.handlerStartMs,
      ),
    ];
  },

  async million(harness) {
    const apps = [await harness.startWarmApp({ app: 'inbox' }), await harness.startWarmApp({ app: 'inbox' })] as const;
    const rowCount = harness.scaleCount(1_000_000);
    await seedEvents(apps[1].dataSource, rowCount);
    await apps[1].excludeSeededRows();
    const [empty, full] = await harness.measureMedians(apps, (app) => app.measureThroughput(harness.scaleLoad(LOAD)));
    const calls = await timeAdminCalls(apps[1].url, ADMIN_TOKEN);
    for (const { name, medianMs, slowestMs } of calls)
      console.error(`  ${name}: ${formatMs(medianMs)}, at most ${formatMs(slowestMs)}`);
    const formatMax = (figure: 'medianMs' | 'slowestMs' | 'completeMs'): string =>
      formatMs(Math.max(...calls.map((call) => call[figure])));
    return [
      compareThroughputs(`${rowCount.toLocaleString('en')} rows stored, against an empty table`, empty, full),
      [
        `The slowest of ${calls.length} admin calls on those rows`,
        '',
        formatMax('medianMs'),
        `at most ${formatMax('slowestMs')}`,
      ],
      ['The longest search, over all of its calls', '', formatMax('completeMs'), ''],
    ];
  },

  async 'waiting-jobs'(harness) {
    // An insert never claims an event that has an ordering key, so each measured event costs a claim.
    const spec: AppSpec = { app: 'inbox', hasOrderingKeys: true, hasTenants: true, hasPausedHandler: true };
    const apps = [await harness.startApp(spec), await harness.startApp(spec)] as const;
    const jobCount = harness.scaleCount(500_000, TENANT_COUNT);
    await seedPausedJobs(apps[1], jobCount);
    const load = harness.scaleLoad(TRANSACTION_LOAD);
    for (const app of apps) await app.measureThroughput(load);
    const medians = await harness.measureMedians(apps, (app) => app.measureThroughput(load));
    const workload = `${jobCount.toLocaleString('en')} waiting jobs of a paused handler and 10,000 tenants, against none`;
    return [compareThroughputs(workload, ...medians)];
  },
};
