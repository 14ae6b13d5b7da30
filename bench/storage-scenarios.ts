// Search keys, encryption, retention and the quarantine, on PostgreSQL.
import { Pool } from 'undici';
import { ADMIN_TOKEN } from './apps/work.js';
import type { Scenario } from './benchmark-harness.js';
import {
  compareDurations,
  compareThroughputs,
  compareWithDefaults,
  formatMs,
  formatRate,
  type ResultRow,
} from './comparisons.js';
import { signRequest } from './events.js';
import { sendAtFixedRate, getPercentile } from './load.js';
import { seedEvents } from './seed.js';

const INBOX = { app: 'inbox', database: 'postgres' } as const;
const EVENT_COUNT = 1_000_000;
const CUSTOMER_COUNT = 50_000;
const SAMPLE_COUNT = 20;

/** `computeDigest` of one ASCII string, in SQL. */
const buildDigestSql = (text: string): string =>
  `LEFT(TRANSLATE(ENCODE(SHA256(CONVERT_TO('["' || ${text} || '"]', 'UTF8')), 'base64'), '+/', '-_'), 22)`;

export const STORAGE_SCENARIOS: Record<string, Scenario> = {
  encryption: compareWithDefaults('Encryption', INBOX, { hasEncryption: true }),
  'search-keys': compareWithDefaults('Two search keys', INBOX, { hasSearchKeys: true }),

  async retention(harness) {
    const app = await harness.startApp(INBOX);
    await seedEvents(app.dataSource, harness.scaleCount(400_000));
    await app.excludeSeededRows();
    const load = harness.scaleLoad({ eventCount: 10_000 });
    const [reference, measured] = await harness.measureMedians([false, true] as const, async (hasRetention) => {
      await app.stopProcess();
      // Makes the task due.
      await app.dataSource.query("DELETE FROM webhook_state WHERE name = 'task:retention'");
      await app.startProcess({ hasRetention });
      await app.measureThroughput(load);
      const rowCount = await app.countRows('webhook_events');
      const throughput = await app.measureThroughput(load);
      const deletedCount = rowCount + load.eventCount - (await app.countRows('webhook_events'));
      if (hasRetention && deletedCount === 0) throw new Error('Retention deleted no row during the round.');
      return { ...throughput, deletionRate: (deletedCount / load.eventCount) * throughput.rate };
    });
    const workload = `While retention deletes ${formatRate(measured.deletionRate)}, against no retention`;
    return [compareThroughputs(workload, reference, measured)];
  },

  async quarantine(harness) {
    const apps = [
      await harness.startWarmApp(INBOX),
      await harness.startWarmApp({ ...INBOX, hasQuarantine: true }),
    ] as const;
    const invalidRequest = signRequest('/webhooks/payments', 'x'.repeat(1400), 'a-wrong-secret');
    const [reference, measured] = await harness.measureMedians(apps, async (app) => {
      const pool = new Pool(app.url, { connections: 256 });
      const rejections = sendAtFixedRate(
        pool,
        Array.from({ length: 6000 }, () => invalidRequest),
        1000,
        401,
      );
      const [p99Ms] = await Promise.all([app.measureP99(100, 5), rejections]);
      await pool.close();
      return { p99Ms };
    });
    const work = 'p99 response time beside 1,000 rejected requests a second, with quarantine against without';
    return [compareDurations(work, reference.p99Ms, measured.p99Ms)];
  },

  async search(harness) {
    const { dataSource, url } = await harness.startApp(INBOX);
    await seedEvents(dataSource, EVENT_COUNT);
    // Each event has a customer with 20 events, and an account that all events share.
    for (const key of [`'cus_' || id % ${CUSTOMER_COUNT}`, `'acct_1'`]) {
      await dataSource.query(`INSERT INTO webhook_search_keys (event, digest, received_at)
        SELECT id, ${buildDigestSql(`(${key})`)}, received_at FROM webhook_events`);
    }
    await dataSource.query('VACUUM ANALYZE webhook_search_keys');

    async function listEvents(query: string): Promise<{ events: unknown[]; next?: string }> {
      const headers = { authorization: `Bearer ${ADMIN_TOKEN}` };
      const response = await fetch(`${url}/webhook-admin/api/events?${query}`, { headers });
      if (!response.ok) throw new Error(`${query} returned ${response.status}: ${await response.text()}`);
      return (await response.json()) as { events: unknown[]; next?: string };
    }

    async function timeSearch(
      work: string,
      getQuery: (sample: number) => string,
      expectedCount: number,
    ): Promise<ResultRow> {
      const durationsMs: number[] = [];
      for (let sample = 0; sample < SAMPLE_COUNT; sample++) {
        const startedAt = performance.now();
        const { events } = await listEvents(getQuery(sample));
        durationsMs.push(performance.now() - startedAt);
        if (events.length !== expectedCount) throw new Error(`${work}: found ${events.length} of ${expectedCount}.`);
      }
      return [work, '', formatMs(getPercentile(durationsMs, 0.5)), `at most ${formatMs(Math.max(...durationsMs))}`];
    }
    const lines = [
      await timeSearch('A search key with 20 of 1,000,000 events', (sample) => `search=cus_${sample * 2003}`, 20),
      await timeSearch('A search key that every event has, first page', () => 'search=acct_1', 50),
      await timeSearch('A search key that no event has', (sample) => `search=absent_${sample}`, 0),
    ];

    // The seed has four events for each order.
    const scannedCount = 20_000;
    const order = `order_${1_000_000 + (EVENT_COUNT - scannedCount) / 4}`;
    const startedAt = performance.now();
    for (let cursor = '', foundCount = 0; foundCount < 3;) {
      const { events, next } = await listEvents(`payload=${order}&limit=3${cursor}`);
      if (!next) throw new Error(`The payload search did not find ${order}.`);
      foundCount += events.length;
      cursor = `&cursor=${next}`;
    }
    const scanRate = (scannedCount / (performance.now() - startedAt)) * 1000;
    return [...lines, ['Events read by a payload search', '', formatRate(scanRate), '']];
  },
};
