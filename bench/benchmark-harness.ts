import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import { createDatabase } from '../test/support/databases.js';
import { buildRelease, BUNDLE_PATH } from '../test/support/release-bundle.js';
import { startServer } from '../test/support/servers.js';
import { BenchmarkApp, type Load } from './app-process.js';
import type { AppSettings } from './apps/work.js';
import type { ResultRow } from './comparisons.js';
import { getPercentile } from './load.js';

export interface AppSpec extends Omit<AppSettings, 'databaseUrl' | 'redisUrl'> {
  /** Default: the `--database` option. MySQL and MariaDB run with Redis; PostgreSQL and SQLite without. */
  database?: string;
  /** Added to each round trip to the database. */
  databaseDelayMs?: number;
}

export interface HarnessOptions {
  database: string;
  rounds: number;
  scale: number;
  inboxOnly?: boolean;
}

export type Scenario = (harness: Harness) => Promise<ResultRow[]>;

type Server = Awaited<ReturnType<typeof startServer>>;

const WARM_UP_EVENT_COUNT = 5000;
const MICROSECONDS_PER_TICK = 10_000;

/** The CPU time in microseconds of a process and its children, including those that have exited. Needs Linux. */
function readProcessTreeCpu(pid: number): number {
  try {
    const ticks = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1]?.split(' ').slice(11, 15) ?? [];
    const childPids = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean);
    const times = [
      ...ticks.map((count) => Number(count) * MICROSECONDS_PER_TICK),
      ...childPids.map(Number).map(readProcessTreeCpu),
    ];
    return times.reduce((sum, time) => sum + time);
  } catch {
    // The process has just exited, or the system has no /proc.
    return 0;
  }
}

/** The servers, with full durability, and the apps of the scenario that is running on them. */
export class Harness {
  private readonly servers = new Map<string, Server>();
  private readonly cleanups: (() => Promise<unknown>)[] = [];

  constructor(readonly options: HarnessOptions) {}

  /** Applies the `--scale` option. The result is a multiple of `step`. */
  scaleCount(count: number, step = 1): number {
    return Math.ceil((count * this.options.scale) / step) * step;
  }

  scaleLoad(load: Load): Load {
    return { ...load, eventCount: this.scaleCount(load.eventCount, load.eventsPerRequest) };
  }

  /** Starts an app with its own database. */
  async startApp({ database = this.options.database, databaseDelayMs, ...settings }: AppSpec): Promise<BenchmarkApp> {
    const server = database === 'sqlite' ? undefined : await this.getServer(database);
    const redis = database === 'mariadb' || database === 'mysql' ? await this.getServer('redis') : undefined;
    const { url: databaseUrl, drop } = await createDatabase(server?.url);
    const readDatabaseCpu = (): number =>
      [server, redis].reduce((sum, used) => sum + (used ? readProcessTreeCpu(used.pid) : 0), 0);
    this.cleanups.push(drop);
    const app = new BenchmarkApp(
      {
        ...settings,
        databaseUrl: databaseDelayMs ? await this.startLatencyProxy(databaseUrl, databaseDelayMs) : databaseUrl,
        redisUrl: redis?.url,
        releaseBundlePath: settings.app === 'release' ? await buildRelease().then(() => BUNDLE_PATH) : undefined,
      },
      readDatabaseCpu,
    );
    this.cleanups.push(() => app.stop());
    await app.startProcess();
    return app;
  }

  /** Starts an app and warms it up, so that the figures are those of compiled code. */
  async startWarmApp(spec: AppSpec, load: Load = { eventCount: WARM_UP_EVENT_COUNT }): Promise<BenchmarkApp> {
    const app = await this.startApp(spec);
    await app.measureThroughput({
      ...load,
      eventCount: load.eventsPerRequest ?? Math.min(load.eventCount, WARM_UP_EVENT_COUNT),
    });
    return app;
  }

  /** Measures the subjects one after another in each round. Returns the median of each figure, by subject. */
  async measureMedians<Subjects extends readonly unknown[], Figures extends Record<string, number>>(
    subjects: Subjects,
    measure: (subject: Subjects[number]) => Promise<Figures>,
  ): Promise<{ [Index in keyof Subjects]: Figures }> {
    const samples = subjects.map((): Figures[] => []);
    for (let round = 1; round <= this.options.rounds; round++) {
      for (const [index, subject] of subjects.entries()) {
        const figures = await measure(subject);
        samples[index]?.push(figures);
        const label = subject instanceof BenchmarkApp ? subject.settings.app : index;
        const values = Object.entries(figures).map(([name, value]) => `${name} ${Number(value.toPrecision(4))}`);
        console.error(`  round ${round}, ${label}: ${values.join(', ')}`);
      }
    }
    const getMedians = (rounds: Figures[]): object =>
      Object.fromEntries(
        Object.keys(rounds[0] ?? {}).map((name) => [
          name,
          getPercentile(
            rounds.map((figures) => Number(figures[name])),
            0.5,
          ),
        ]),
      );
    return samples.map(getMedians) as { [Index in keyof Subjects]: Figures };
  }

  async stopApps(): Promise<void> {
    for (const cleanup of this.cleanups.splice(0).reverse()) await cleanup();
  }

  async stopServers(): Promise<void> {
    await Promise.all(this.servers.values().map((server) => server.stop()));
  }

  private async startLatencyProxy(databaseUrl: string, delayMs: number): Promise<string> {
    const url = new URL(databaseUrl);
    const proxy = new Worker(new URL('latency-proxy.js', import.meta.url), {
      workerData: { port: Number(url.port), delayMs },
    });
    this.cleanups.push(() => proxy.terminate());
    url.port = String((await once(proxy, 'message'))[0]);
    return url.href;
  }

  private async getServer(kind: string): Promise<Server> {
    const server = this.servers.get(kind) ?? (await startServer(kind, { durable: true }));
    this.servers.set(kind, server);
    return server;
  }
}
