import { setTimeout as sleep } from 'node:timers/promises';
import { Inject, Injectable } from '@nestjs/common';
import { DAY, MINUTE } from '../common/time.js';
import { getToleranceMs } from '../config/retention-options.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { Pruned } from '../interfaces/management.interface.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { CLEARED, type Position } from '../repositories/access-paths.js';
import { ConflictRepository } from '../repositories/conflict.repository.js';
import type { EventSelection } from '../repositories/event-mutation.repository.js';
import {
  PRUNE_BATCH_SIZE,
  RetentionRepository,
  type Expiry,
  type RecordCursor,
} from '../repositories/retention.repository.js';
import { StateRepository } from '../repositories/state.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { HandlerRegistry } from '../worker/handler-registry.service.js';
import { runInBatches } from './run-in-batches.js';
import { ScheduledTask } from './scheduled-task.js';
import { WatermarkRetentionService } from './watermark-retention.service.js';

const PRUNE_INTERVAL_MS = 5 * MINUTE;
const POLL_CHECK_INTERVAL_MS = 250;
/** Rows received before this time may have been deleted, even if `retention` is raised or removed later. */
const CUTOFF_STATE_NAME = 'pruned-before';

/** Removes old payloads and rows, on one instance at a time. */
@Injectable()
export class RetentionService {
  private readonly task?: ScheduledTask;
  /** Between full scans, idempotency records before this time are not read again. */
  private recordsScannedUntil = new Date(0);
  /** When watermarks, idempotency records and checkpoints are next read in full, by `performance.now()`. */
  private nextFullScanAt = 0;

  constructor(
    private readonly state: StateRepository,
    private readonly repository: RetentionRepository,
    private readonly conflicts: ConflictRepository,
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly watermarks: WatermarkRetentionService,
    private readonly handlers: HandlerRegistry,
    private readonly registry: RegistryService,
    log: WebhooksLogger,
  ) {
    if (!settings.retention) return;
    this.task = new ScheduledTask(state, {
      name: 'retention',
      everyMs: PRUNE_INTERVAL_MS,
      leaseMs: settings.worker.leaseMs,
      run: (signal) => this.pruneExpired(signal),
      onError: (error) => log.logFailure('apply retention', error),
    });
  }

  start(): void {
    this.task?.start();
  }

  async stop(): Promise<void> {
    await this.task?.stop();
  }

  async pruneNow(): Promise<Pruned> {
    const pruned = await this.task?.runNow((signal) => {
      this.nextFullScanAt = 0;
      return this.pruneExpired(signal);
    });
    return pruned ?? { payloads: 0, rows: 0 };
  }

  /** Every event received since this time still has its row. */
  async getRetentionCutoff(now: number): Promise<number> {
    return Math.max(await this.readPublishedCutoff(), now - (this.settings.retention?.rowsMs ?? Infinity));
  }

  /** `startAt` applies only to a source's first poll, so it is not checked after that poll. */
  async checkFirstPolls(): Promise<void> {
    for (const { name, provider } of this.settings.sources.values()) {
      const startAt = provider.options.reconcile?.startAt;
      if (!startAt || (await this.state.readState(`listed:${name}`)) !== undefined) continue;
      const cutoff = await this.getRetentionCutoff((await this.state.readDatabaseTime()).getTime());
      if (startAt.getTime() >= cutoff) continue;
      throw new Error(
        `WebhooksModule: source "${name}": reconcile.startAt is before ${new Date(cutoff).toISOString()}. Rows ` +
          'from before then are not kept, so older events could run twice. Start later, or raise retention.rowsMs.',
      );
    }
  }

  private async readPublishedCutoff(): Promise<number> {
    return (await this.state.readState<number>(CUTOFF_STATE_NAME)) ?? -Infinity;
  }

  private async pruneExpired(signal: AbortSignal): Promise<Pruned> {
    const { payloadsMs, rowsMs, unhandled } = this.settings.retention ?? {};
    const statuses: WebhookStatus[] = ['succeeded', 'discarded', ...(unhandled ? ['unhandled' as const] : [])];
    const now = (await this.state.readDatabaseTime()).getTime();
    const pruned = { payloads: 0, rows: 0 };

    if (rowsMs !== undefined) {
      const before = new Date(now - rowsMs);
      const handlers = [...this.handlers.all, ...(await this.registry.getSnapshot()).handlers];
      const skipStaleNames = [...new Set(handlers.flatMap(({ skipStale }) => skipStale ?? []))];
      let publication: Promise<void> | undefined;
      pruned.rows = await this.removeExpired(
        { statuses, cleared: Object.values(CLEARED), before },
        signal,
        async (selection) => {
          await (publication ??= this.publishRetentionCutoff(before, signal));
          return this.watermarks.pruneRowsAndWatermarks(selection, skipStaleNames);
        },
      );
      await this.conflicts.removeConflicts('row', { to: before });
      const isFullScan = performance.now() >= this.nextFullScanAt;
      await this.pruneRecords(before, isFullScan, signal);
      if (isFullScan) {
        await this.watermarks.pruneAllWatermarks(skipStaleNames, before.getTime(), signal);
        await this.pruneRemovedTenants(before, signal);
        this.nextFullScanAt = performance.now() + DAY;
      }
    }
    if (payloadsMs !== undefined) {
      const expiry = { statuses, cleared: [CLEARED.no], before: new Date(now - payloadsMs) };
      pruned.payloads = await this.removeExpired(expiry, signal, (selection) =>
        this.repository.prunePayloads(selection),
      );
      await this.conflicts.removeConflicts('content', { to: expiry.before });
    }
    return pruned;
  }

  private async pruneRecords(cutoff: Date, isFullScan: boolean, signal: AbortSignal): Promise<void> {
    // A signature that never expires could be used with another body once its record was deleted.
    const includeSignatures = [...this.settings.sources.values()].every(({ provider }) => getToleranceMs(provider));
    let cursor: RecordCursor = { boundAt: isFullScan ? new Date(0) : this.recordsScannedUntil, name: '' };
    await runInBatches(signal, async () => {
      const nextCursor = await this.repository.pruneIdempotencyRecords(cursor, cutoff, includeSignatures);
      cursor = nextCursor ?? cursor;
      return nextCursor !== undefined;
    });
    this.recordsScannedUntil = cutoff;
  }

  private async pruneRemovedTenants(cutoff: Date, signal: AbortSignal): Promise<void> {
    const sources = [...this.settings.sources.values()].flatMap(({ name, provider }) =>
      provider.options.reconcile ? name : [],
    );
    let afterName: string | undefined;
    await runInBatches(signal, async () => {
      afterName = await this.repository.pruneCheckpoints(afterName ?? '', cutoff, sources);
      return afterName !== undefined;
    });
  }

  /** Later polls do not reach before the cutoff. Waits for the running polls, which may still need those rows. */
  private async publishRetentionCutoff(before: Date, signal: AbortSignal): Promise<void> {
    await this.state.writeState(CUTOFF_STATE_NAME, Math.max(before.getTime(), await this.readPublishedCutoff()));
    const earlierLeases = await this.repository.listRunningPollLeases();
    while (
      earlierLeases.length > 0 &&
      (await this.repository.listRunningPollLeases()).some((lease) => earlierLeases.includes(lease))
    ) {
      await sleep(POLL_CHECK_INTERVAL_MS, undefined, { signal });
    }
  }

  private async removeExpired(
    expiry: Expiry,
    signal: AbortSignal,
    remove: (selection: EventSelection) => Promise<number>,
  ): Promise<number> {
    let removedCount = 0;
    let after: Position | undefined;
    await runInBatches(signal, async () => {
      const expiredEvents = await this.repository.findExpiredEvents(expiry, after);
      if (expiredEvents.length > 0)
        removedCount += await remove({ ids: expiredEvents.map(({ id }) => id), statuses: expiry.statuses });
      after = expiredEvents.at(-1);
      return expiredEvents.length === PRUNE_BATCH_SIZE;
    });
    return removedCount;
  }
}
