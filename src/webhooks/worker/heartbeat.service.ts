import { Inject, Injectable } from '@nestjs/common';
import { ArraySet } from '../common/array-set.js';
import { PollingLoop } from '../common/polling-loop.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { getJobKey } from '../events/job.js';
import { ClaimRepository } from '../repositories/claim.repository.js';
import { TransactionService } from '../transactions/transaction.service.js';
import type { Task } from './task.js';

/** Extends the leases of long tasks, and interrupts the jobs whose leases are gone. Short tasks cost it nothing. */
@Injectable()
export class HeartbeatService {
  /** Every task from its claim until its result is recorded. */
  readonly tasks = new ArraySet<Task>();
  private readonly leaseMs: number;
  private readonly intervalMs: number;
  private readonly loop: PollingLoop;

  constructor(
    @Inject(SETTINGS) settings: Settings,
    private readonly transactions: TransactionService,
    private readonly claims: ClaimRepository,
    logger: WebhooksLogger,
  ) {
    this.leaseMs = settings.worker.leaseMs;
    this.intervalMs = this.leaseMs / 6;
    this.loop = new PollingLoop(
      () => this.extendLeases().then(() => this.intervalMs),
      (error) => {
        logger.logFailure('extend leases', error);
        const expired = [...this.tasks].filter(({ renewedAt }) => performance.now() - renewedAt > this.leaseMs);
        for (const task of expired) for (const job of task.jobs) task.loseJob(job);
        return this.intervalMs;
      },
    );
  }

  start(): void {
    this.loop.start();
  }

  stop(): Promise<void> {
    return this.loop.stop();
  }

  private async extendLeases(): Promise<void> {
    const startedAt = performance.now();
    const aged = [...this.tasks].filter(({ renewedAt }) => startedAt - renewedAt >= this.intervalMs);
    // A cancelled job keeps its ordering key only until its lease expires, in case its handler never stops.
    const held = aged.flatMap((task) => task.jobs.filter((claimed) => !task.isLost(claimed)));
    if (held.length === 0) return;
    this.transactions.keepAlive();
    const running = await this.claims.extendLeases(
      held.map(({ job }) => job),
      this.leaseMs,
    );
    const leases = new Map(running.map((job) => [getJobKey(job), job.lease]));
    for (const task of aged) {
      task.renewedAt = startedAt;
      for (const claimed of task.jobs)
        if (leases.get(getJobKey(claimed.job)) !== claimed.job.lease) task.loseJob(claimed);
    }
  }
}
