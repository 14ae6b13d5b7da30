import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataSource, type DataSourceOptions } from 'typeorm';
import { Client, Pool } from 'undici';
import { getConnectionOptions } from '../test/support/databases.js';
import { getTimeMs, SECRET, type AppReport, type AppSettings } from './apps/work.js';
import { createRequests, signRequest, type EventShape, type SignedRequest } from './events.js';
import { getPercentile, sendAtFixedRate, sendAtMaxRate, sendRequest } from './load.js';

const CONNECTION_COUNT = 64;
const STALL_TIMEOUT_MS = 60_000;

export interface Load extends EventShape {
  eventCount: number;
  connectionCount?: number;
}

/** Events per second, and microseconds of CPU time per event. `databaseCpu` includes Redis. */
export type Throughput = Record<'rate' | 'appCpu' | 'databaseCpu', number>;

/** The FROM clauses of the rows that count as stored, as succeeded, and as unfinished. */
type RowSets = Record<'stored' | 'succeeded' | 'unfinished', string>;

function getRowSets(app: AppSettings['app'], lastSeededRowId: number): RowSets {
  switch (app) {
    case 'baseline':
      return {
        stored: 'baseline_events',
        succeeded: "baseline_events WHERE status = 'succeeded'",
        // It has no index on `status`, and a full scan would be charged to the app.
        unfinished: "(SELECT status FROM baseline_events ORDER BY id DESC LIMIT 200) latest WHERE status = 'pending'",
      };
    case 'pg-boss':
      return {
        stored: "pgboss.job WHERE name = 'events'",
        succeeded: "pgboss.job WHERE name = 'events' AND state = 'completed'",
        unfinished: "pgboss.job WHERE name = 'events' AND state = 'active'",
      };
    case 'graphile-worker':
      return { stored: 'received_events', succeeded: 'received_events', unfinished: 'graphile_worker.jobs' };
    default: {
      const stored = `webhook_events WHERE id > ${lastSeededRowId}`;
      return {
        stored,
        succeeded: `${stored} AND status = 'succeeded'`,
        unfinished: `${stored} AND status IN ('pending', 'processing', 'dead')`,
      };
    }
  }
}

/** One app with its database. Each measurement checks that every event was stored once and handled once. */
export class BenchmarkApp {
  url = '';
  readonly dataSource: DataSource;
  private readonly processes: ChildProcess[] = [];
  private rowSets: RowSets;
  private sentCount = 0;
  private sentCountAtSeeding = 0;
  private stoppedProcessCallCount = 0;

  constructor(
    readonly settings: AppSettings,
    private readonly readDatabaseCpu: () => number,
  ) {
    this.dataSource = new DataSource(getConnectionOptions(settings.databaseUrl) as DataSourceOptions);
    this.rowSets = getRowSets(settings.app, 0);
  }

  /** Returns the milliseconds until the process listened. The first process receives the requests. */
  async startProcess(overrides: Partial<AppSettings> = {}): Promise<number> {
    const startedAt = getTimeMs();
    const child = fork(new URL('apps/main.js', import.meta.url), [JSON.stringify({ ...this.settings, ...overrides })]);
    const [url] = (await Promise.race([once(child, 'message'), once(child, 'exit')])) as unknown[];
    if (typeof url !== 'string') throw new Error(`The app ${this.settings.app} did not start.`);
    const durationMs = getTimeMs() - startedAt;
    if (this.processes.push(child) === 1) this.url = url;
    if (!this.dataSource.isInitialized) await this.dataSource.initialize();
    return durationMs;
  }

  async stopProcess(): Promise<AppReport> {
    const report = (await this.readReports()).at(-1) as AppReport;
    const child = this.processes.pop() as ChildProcess;
    this.stoppedProcessCallCount += report.callCount;
    child.disconnect();
    await once(child, 'exit');
    return report;
  }

  async stop(): Promise<void> {
    while (this.processes.length > 0) await this.stopProcess();
    if (this.dataSource.isInitialized) await this.dataSource.destroy();
  }

  /** Leaves the rows that exist now out of later checks. */
  async excludeSeededRows(): Promise<void> {
    const [{ id }] = await this.dataSource.query<[{ id: string }]>('SELECT MAX(id) AS id FROM webhook_events');
    this.rowSets = getRowSets(this.settings.app, Number(id));
    this.sentCountAtSeeding = this.sentCount;
  }

  /** Counts until the events are handled and recorded, or until the last response if the app has no worker. */
  async measureThroughput(load: Load): Promise<Throughput> {
    const requests = this.createNextRequests(load);
    return this.measure(load.eventCount, async () => {
      await this.sendRequests(requests, load);
      if (this.hasWorker) await this.waitUntilHandled();
    });
  }

  /** For requests that must store nothing. */
  async measureDiscardedRequests(kind: 'duplicates' | 'invalid signatures', load: Load): Promise<Throughput> {
    const originals = this.createNextRequests({ eventCount: 1000 });
    await this.sendRequests(originals, load);
    await this.waitUntilHandled();
    const secret = kind === 'duplicates' ? SECRET : 'a-wrong-secret';
    const copies = originals.map(({ path, body }) => signRequest(path, body.toString(), secret));
    const requests = Array.from(
      { length: load.eventCount },
      (_, index) => copies[index % copies.length] as SignedRequest,
    );
    return this.measure(load.eventCount, () => this.sendRequests(requests, load, kind === 'duplicates' ? 200 : 401));
  }

  async measureP99(rate: number, durationSeconds: number): Promise<number> {
    const pool = new Pool(this.url, { connections: CONNECTION_COUNT });
    const requests = this.createNextRequests({ eventCount: Math.round(rate * (durationSeconds + 1)) });
    const latenciesMs = await sendAtFixedRate(pool, requests, rate);
    await Promise.all([pool.close(), this.waitUntilHandled()]);
    await this.checkRowCounts();
    // The first second opens the connections.
    return getPercentile(latenciesMs.slice(rate), 0.99);
  }

  /** Median milliseconds to the response and to the handler's start, with the app idle before each request. */
  async measureIdleLatency(eventCount: number): Promise<Record<'responseMs' | 'handlerStartMs', number>> {
    const client = new Client(this.url);
    const firstSerial = this.sentCount;
    const [sendTimes, latenciesMs]: [number[], number[]] = [[], []];
    for (const request of this.createNextRequests({ eventCount })) {
      const startedAt = getTimeMs();
      await sendRequest(client, request);
      latenciesMs.push(getTimeMs() - startedAt);
      sendTimes.push(startedAt);
      await sleep(15);
    }
    await Promise.all([client.close(), this.waitUntilHandled()]);
    await this.checkRowCounts();
    const [{ startTimes }] = (await this.readReports()) as [AppReport];
    const delaysMs = sendTimes.map((time, index) => Number(startTimes[firstSerial + index]) - time);
    return { responseMs: getPercentile(latenciesMs, 0.5), handlerStartMs: getPercentile(delaysMs, 0.5) };
  }

  /** Stores `eventCount` events, rounded up to whole requests, in an app without a worker, and then starts one. */
  async measureDrain(eventCount: number): Promise<Throughput & { peakMemoryMb: number }> {
    const load = { eventCount: 2500, eventsPerRequest: 250, connectionCount: 2 };
    const firstSerial = this.sentCount;
    while (this.sentCount - firstSerial < eventCount) await this.sendRequests(this.createNextRequests(load), load);
    await this.startProcess({ isReceiveOnly: false });
    const throughput = await this.measure(this.sentCount - firstSerial, () => this.waitUntilHandled());
    return { ...throughput, peakMemoryMb: (await this.stopProcess()).peakMemoryMb };
  }

  async sendRequests(requests: SignedRequest[], load: Load, expectedStatus?: number): Promise<void> {
    const clients = Array.from({ length: load.connectionCount ?? CONNECTION_COUNT }, () => new Client(this.url));
    await sendAtMaxRate(clients, requests, expectedStatus);
    await Promise.all(clients.map((client) => client.close()));
  }

  private get hasWorker(): boolean {
    return this.settings.app !== 'verify-only' && !this.settings.isReceiveOnly;
  }

  private async measure(eventCount: number, runWorkload: () => Promise<void>): Promise<Throughput> {
    const readAppCpu = async (): Promise<number> =>
      (await this.readReports()).reduce((sum, report) => sum + report.cpuMicroseconds, 0);
    const [startedAt, appCpuAtStart, databaseCpuAtStart] = [getTimeMs(), await readAppCpu(), this.readDatabaseCpu()];
    await runWorkload();
    const throughput = {
      rate: (eventCount / (getTimeMs() - startedAt)) * 1000,
      appCpu: ((await readAppCpu()) - appCpuAtStart) / eventCount,
      databaseCpu: (this.readDatabaseCpu() - databaseCpuAtStart) / eventCount,
    };
    await this.checkRowCounts();
    return throughput;
  }

  private createNextRequests(load: Load): SignedRequest[] {
    this.sentCount += load.eventCount;
    return createRequests(this.sentCount - load.eventCount, load.eventCount, load);
  }

  private readReports(): Promise<AppReport[]> {
    return Promise.all(
      this.processes.map(async (child) => {
        child.send('report');
        return (await once(child, 'message'))[0] as AppReport;
      }),
    );
  }

  async countRows(rowSet: string): Promise<number> {
    const [{ row_count }] = await this.dataSource.query<[{ row_count: string }]>(
      `SELECT COUNT(*) AS row_count FROM ${rowSet}`,
    );
    return Number(row_count);
  }

  private async waitUntilHandled(): Promise<void> {
    const expectedCount = this.sentCount * (this.settings.handlerCount ?? 1);
    for (let previousCount = -1, progressedAt = getTimeMs(); ; await sleep(10)) {
      const reports = await this.readReports();
      const callCount = reports.reduce((sum, report) => sum + report.callCount, this.stoppedProcessCallCount);
      if (callCount > expectedCount || reports.some((report) => report.repeatedCallCount > 0))
        throw new Error('An event ran twice.');
      if (callCount === expectedCount && (await this.countRows(this.rowSets.unfinished)) === 0) return;
      if (callCount > previousCount) [previousCount, progressedAt] = [callCount, getTimeMs()];
      if (getTimeMs() - progressedAt > STALL_TIMEOUT_MS)
        throw new Error(`The app stalled after ${callCount} of ${expectedCount} handler calls.`);
    }
  }

  private async checkRowCounts(): Promise<void> {
    const { app, handler } = this.settings;
    if (app === 'verify-only') return;
    const expectedCounts = {
      [this.hasWorker ? this.rowSets.succeeded : this.rowSets.stored]: this.sentCount - this.sentCountAtSeeding,
      ...((handler === 'transaction' || handler === 'batch') && { credits: this.sentCount }),
    };
    for (const [rowSet, expectedCount] of Object.entries(expectedCounts)) {
      const rowCount = await this.countRows(rowSet);
      if (rowCount !== expectedCount)
        throw new Error(`Expected ${expectedCount} rows in ${rowSet}, found ${rowCount}.`);
    }
  }
}
