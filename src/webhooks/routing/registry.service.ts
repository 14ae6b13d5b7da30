import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable } from '@nestjs/common';
import { PollingLoop } from '../common/polling-loop.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { RegistryRepository } from '../repositories/registry.repository.js';
import { EMPTY_REGISTRY, RegistrySnapshot } from './registry-snapshot.js';

const REFRESH_INTERVAL_MS = 500;
/** No process routes or claims with an older snapshot, so a change applies everywhere after this long. */
const MAX_SNAPSHOT_AGE_MS = 750;

/** This process's cached view of the registered workers and the pauses. */
@Injectable()
export class RegistryService {
  /** The latest snapshot, however old. */
  snapshot = EMPTY_REGISTRY;
  /** Processes of storage format 1 may share the database, and lock ordering keys on the event rows. */
  hasFormat1Workers = false;
  /** How long a version may be without a worker before it counts as replaced. */
  readonly restartMs: number;
  private revision = NaN;
  private readAt = -Infinity;
  private clockOffsetMs = 0;
  private refreshing?: Promise<RegistrySnapshot>;
  private readonly loop: PollingLoop;

  constructor(
    @Inject(SETTINGS) settings: Settings,
    private readonly repository: RegistryRepository,
    private readonly logger: WebhooksLogger,
  ) {
    this.restartMs = 2 * settings.worker.leaseMs;
    this.loop = new PollingLoop(
      () => this.refresh().then(() => REFRESH_INTERVAL_MS),
      (error) => {
        logger.logFailure('read the worker registry', error);
        return REFRESH_INTERVAL_MS;
      },
    );
  }

  get isFresh(): boolean {
    return performance.now() - this.readAt < MAX_SNAPSHOT_AGE_MS;
  }

  /** The database's clock, without a query. */
  get nowMs(): number {
    return Math.round(performance.now() + this.clockOffsetMs);
  }

  /** For a worker. Any other process reads the registry only when it needs to. */
  start(): void {
    this.loop.start();
  }

  async stop(): Promise<void> {
    await Promise.allSettled([this.loop.stop(), this.refreshing]);
  }

  /** Never waits. Undefined if the snapshot is too old to route with. */
  peekSnapshot(): RegistrySnapshot | undefined {
    if (!this.refreshing && performance.now() - this.readAt > REFRESH_INTERVAL_MS) {
      this.refresh().catch((error: unknown) => this.logger.logFailure('read the worker registry', error));
    }
    return this.isFresh ? this.snapshot : undefined;
  }

  async getSnapshot(): Promise<RegistrySnapshot> {
    return this.isFresh ? this.snapshot : (this.refreshing ?? this.refresh());
  }

  /** Resolves with a snapshot that reflects every change committed before the call. */
  refresh(): Promise<RegistrySnapshot> {
    const read = (): Promise<RegistrySnapshot> => this.read();
    const refreshing = (this.refreshing?.then(read, read) ?? read()).finally(() => {
      if (this.refreshing === refreshing) this.refreshing = undefined;
    });
    return (this.refreshing = refreshing);
  }

  /** Resolves once a change that was just committed applies in every worker. `ownWorkerCount` is 1 in a worker. */
  async waitUntilApplied(ownWorkerCount: number): Promise<void> {
    if ((await this.refresh()).workerCount > ownWorkerCount) await sleep(MAX_SNAPSHOT_AGE_MS);
  }

  private async read(): Promise<RegistrySnapshot> {
    const startedAt = performance.now();
    const { revision, nowMs, hasFormat1Workers } = await this.repository.readHead();
    this.clockOffsetMs = nowMs - performance.now();
    if (revision !== this.revision || nowMs >= this.snapshot.validUntilMs) {
      const [versions, pauses] = await Promise.all([this.repository.readVersions(), this.repository.readPauses()]);
      this.snapshot = new RegistrySnapshot(versions, pauses, nowMs, this.restartMs);
      this.revision = revision;
    }
    this.hasFormat1Workers = hasFormat1Workers;
    this.readAt = startedAt;
    return this.snapshot;
  }
}
