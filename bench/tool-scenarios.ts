// The command line and the testing kit.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { Test } from '@nestjs/testing';
import { OnWebhook, WebhooksModule } from '../src/webhooks/index.js';
import { hmac } from '../src/webhooks/providers/index.js';
import { webhookTester } from '../src/webhooks/testing/index.js';
import { ADMIN_TOKEN, SECRET } from './apps/work.js';
import type { Harness, Scenario } from './benchmark-harness.js';
import { formatMs, type ResultRow } from './comparisons.js';
import { seedEvents } from './seed.js';

const CLI_PATH = fileURLToPath(new URL('../src/webhooks/cli/bin.js', import.meta.url));

async function timeWorkloads(
  harness: Harness,
  workloads: Record<string, () => Promise<unknown>>,
): Promise<ResultRow[]> {
  const medians = await harness.measureMedians(Object.values(workloads), async (runWorkload) => {
    const startedAt = performance.now();
    await runWorkload();
    return { durationMs: performance.now() - startedAt };
  });
  return Object.keys(workloads).map((name, index) => [name, '', formatMs(Number(medians[index]?.durationMs)), '']);
}

/** One test: starts an app on SQLite, sends the events one by one, drains them, and closes the app. */
async function runTest(eventCount: number): Promise<void> {
  class Handler {
    @OnWebhook('*')
    handle(): void {}
  }
  const inbox = WebhooksModule.forRoot({
    dataSource: { type: 'better-sqlite3', database: ':memory:' },
    sources: { payments: hmac({ secret: SECRET }) },
  });
  const testingModule = await Test.createTestingModule({ imports: [inbox], providers: [Handler] }).compile();
  const app = testingModule.createNestApplication();
  const tester = webhookTester(app);
  for (let index = 0; index < eventCount; index++) await tester.send('payments');
  const succeededCount = (await tester.drain()).filter(({ status }) => status === 'succeeded').length;
  if (succeededCount !== eventCount) throw new Error(`${succeededCount} of ${eventCount} events succeeded.`);
  await app.close();
}

export const TOOL_SCENARIOS: Record<string, Scenario> = {
  async cli(harness) {
    const { url, dataSource } = await harness.startApp({ app: 'inbox', database: 'postgres' });
    await seedEvents(dataSource, 100_000);
    const env = { WEBHOOK_SECRET: SECRET, WEBHOOK_ADMIN_URL: `${url}/webhook-admin`, WEBHOOK_ADMIN_TOKEN: ADMIN_TOKEN };
    const runNode = (...args: string[]): Promise<unknown> => promisify(execFile)(process.execPath, args, { env });
    return timeWorkloads(harness, {
      'An empty Node.js process': () => runNode('-e', ''),
      '`webhook-inbox send`': () => runNode(CLI_PATH, 'send', 'hmac', `${url}/webhooks/payments`),
      '`webhook-inbox events`, 100,000 stored': () => runNode(CLI_PATH, 'events'),
      '`webhook-inbox stats`, 100,000 stored': () => runNode(CLI_PATH, 'stats'),
    });
  },

  'testing-kit': (harness) =>
    timeWorkloads(harness, {
      'A test with one event, from start to close': () => runTest(1),
      'A test with 1,000 events': () => runTest(1000),
    }),
};
