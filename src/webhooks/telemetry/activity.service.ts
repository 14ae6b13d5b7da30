import { Injectable } from '@nestjs/common';
import { toIndexKey } from '../common/index-keys.js';
import { PollingLoop } from '../common/polling-loop.js';
import { sanitizeForLog } from '../common/text.js';
import { HOUR, MINUTE, SECOND, awaitWithTimeout } from '../common/time.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import {
  ACTIVITY_METRICS,
  ActivityRepository,
  getRejectionKey,
  type ActivityMetric,
  type Amount,
  type NewRejection,
  type Rejection,
} from '../repositories/activity.repository.js';
import { EventRepository } from '../repositories/event.repository.js';

const FLUSH_INTERVAL_MS = 5 * SECOND;
/** Twice a minute, so that every minute of the chart has a sample. */
const SAMPLE_INTERVAL_MS = 30 * SECOND;
const FINAL_FLUSH_TIMEOUT_MS = SECOND;
const MAX_REJECTION_KEYS = 50;

const getCurrentMinute = (): number => Math.floor(Date.now() / MINUTE);

/**
 * Collects the counts for the dashboard's chart and its list of rejections. They are buffered in memory and flushed
 * periodically, so no request, signed or not, causes a write of its own. A failed write is not retried.
 */
@Injectable()
export class ActivityService {
  private counts = new Map<string, Partial<Record<ActivityMetric, number>>>();
  private rejections = new Map<string, NewRejection>();
  private flushing = Promise.resolve();
  private lastPrunedAt = -Infinity;
  private isStarted = false;
  private readonly loops: [PollingLoop, PollingLoop];

  constructor(
    private readonly events: EventRepository,
    private readonly activityRepository: ActivityRepository,
    private readonly log: WebhooksLogger,
  ) {
    const createIntervalLoop = (intervalMs: number, step: () => Promise<void>): PollingLoop => {
      let hasWaited = false;
      const runAfterFirstInterval = async (): Promise<number> => {
        if (hasWaited) await step();
        hasWaited = true;
        return intervalMs;
      };
      return new PollingLoop(runAfterFirstInterval, (error) => {
        log.logFailure('record activity', error);
        return intervalMs;
      });
    };
    this.loops = [
      createIntervalLoop(FLUSH_INTERVAL_MS, () => this.flush()),
      createIntervalLoop(SAMPLE_INTERVAL_MS, () => this.sampleBacklog()),
    ];
  }

  start(): void {
    this.isStarted = true;
    for (const loop of this.loops) loop.start();
  }

  async stop(): Promise<void> {
    if (!this.isStarted) return;
    this.isStarted = false;
    const stopping = Promise.all([...this.loops.map((loop) => loop.stop()), this.flush()]);
    await awaitWithTimeout(stopping, FINAL_FLUSH_TIMEOUT_MS, 'the database').catch((error: unknown) =>
      this.log.logFailure('record activity', error),
    );
  }

  count(source: string, metric: ActivityMetric, amount: number): void {
    let counts = this.counts.get(source);
    if (!counts) this.counts.set(source, (counts = {}));
    counts[metric] = (counts[metric] ?? 0) + amount;
  }

  recordRejection({ source, tenant, reason, detail }: Omit<NewRejection, 'count'>): void {
    this.count(source, 'refused', 1);
    const rejection = { source, tenant: tenant && toIndexKey(tenant), reason, detail };
    // The tenant is unverified, so a sender could otherwise create any number of keys.
    if (this.rejections.size >= MAX_REJECTION_KEYS && !this.rejections.has(getRejectionKey(rejection)))
      rejection.tenant = undefined;
    const key = getRejectionKey(rejection);
    this.rejections.set(key, { ...rejection, count: (this.rejections.get(key)?.count ?? 0) + 1 });
  }

  /** One for each source, tenant and reason. The most recent is first. */
  async listRejections(tenant?: string): Promise<Rejection[]> {
    await this.flush();
    const rejections = await this.activityRepository.readRejections();
    return tenant === undefined
      ? rejections
      : rejections.filter((rejection) => rejection.tenant === toIndexKey(tenant));
  }

  /** Resolves once the buffered counts are written. Never rejects. */
  flush(): Promise<void> {
    this.flushing = this.flushing
      .then(() => this.writeCounts())
      .catch((error: unknown) => this.log.logFailure('record activity', error));
    return this.flushing;
  }

  async sampleBacklog(): Promise<void> {
    const { pending, processing } = await this.events.countByStatus(['pending', 'processing']);
    const waitingCount = pending + processing;
    if (waitingCount > 0) await this.activityRepository.recordBacklog(getCurrentMinute(), waitingCount);
  }

  private async writeCounts(): Promise<void> {
    const { counts, rejections } = this;
    if (counts.size === 0) return;
    this.counts = new Map();
    this.rejections = new Map();
    // In one order on every instance, so that their writes cannot deadlock.
    const amounts = [...counts.keys()].sort().flatMap((source) =>
      ACTIVITY_METRICS.flatMap((metric): Amount[] => {
        const amount = counts.get(source)?.[metric];
        return amount ? [{ source, metric, amount }] : [];
      }),
    );
    await this.activityRepository.addActivity(getCurrentMinute(), amounts);
    const rows = [...rejections.values()].map((rejection) => ({
      ...rejection,
      detail: sanitizeForLog(rejection.detail),
    }));
    if (rows.length > 0) await this.activityRepository.addRejections(rows);
    if (performance.now() - this.lastPrunedAt < HOUR) return;
    this.lastPrunedAt = performance.now();
    await this.activityRepository.deleteOldActivity(getCurrentMinute());
  }
}
