import { AsyncResource } from 'node:async_hooks';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { Inject, Injectable } from '@nestjs/common';
import { PollingLoop } from '../common/polling-loop.js';
import { awaitWithTimeout, SECOND, sleep } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { ShutdownError } from '../errors/handler.errors.js';
import type { ClaimedJob } from '../events/job.js';
import { WorkNotifier, type InsertClaimant } from '../events/work-notifier.js';
import { ClaimRepository } from '../repositories/claim.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { ClaimerService } from './claimer.service.js';
import { HandlerRegistry } from './handler-registry.service.js';
import { HeartbeatService } from './heartbeat.service.js';
import type { Lane } from './queue.js';
import { Scheduler } from './scheduler.js';
import { Task } from './task.js';
import { TaskRunnerService } from './task-runner.service.js';

const CLAIM_RETRY_DELAY_MS = 250;
const SLOW_TASK_INTERVAL_MS = 250;
/** A prefetched task that has no slot after this long is released, so that another process can run it. */
const MAX_BUFFERED_MS = 500;

/** Runs this process's handlers: claims jobs for the slots that the scheduler grants, and starts them. */
@Injectable()
export class WorkerService implements InsertClaimant {
  private activeScheduler?: Scheduler;
  private claiming?: Promise<void>;
  private isOpen = false;
  private readonly slowTaskLoop: PollingLoop;
  // Bound here, so that no handler runs in the async context of a request.
  private readonly scope = new AsyncResource('WebhookWorker');

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly handlers: HandlerRegistry,
    private readonly claimer: ClaimerService,
    private readonly runner: TaskRunnerService,
    private readonly heartbeat: HeartbeatService,
    private readonly claims: ClaimRepository,
    private readonly registry: RegistryService,
    private readonly notifier: WorkNotifier,
    private readonly logger: WebhooksLogger,
  ) {
    this.slowTaskLoop = new PollingLoop(
      () => this.checkSlowTasks().then(() => SLOW_TASK_INTERVAL_MS),
      (error) => {
        logger.logFailure('mark running events as processing', error);
        return SLOW_TASK_INTERVAL_MS;
      },
    );
  }

  get scheduler(): Scheduler {
    return (this.activeScheduler ??= new Scheduler({
      concurrency: this.settings.worker.concurrency,
      handlers: [...this.handlers.all, this.handlers.parser],
      hasTenants: new Map(this.settings.sources.values().map(({ name, provider }) => [name, provider.canHaveTenants])),
      onStart: (task, lane) => this.scope.runInAsyncScope(() => this.startTask(task, lane)),
      onDemand: () => {
        this.claiming ??= this.scope.runInAsyncScope(() => this.claimTasks());
      },
    }));
  }

  get isIdle(): boolean {
    return !this.claiming && this.heartbeat.tasks.size === 0 && this.scheduler.isIdle;
  }

  start(): void {
    this.isOpen = true;
    this.notifier.claimant = this;
    this.applyPauses();
    this.heartbeat.start();
    this.slowTaskLoop.start();
  }

  /** Waits for running handlers until the deadline, and requeues the unfinished jobs. */
  async stop(): Promise<void> {
    if (!this.isOpen) return;
    this.isOpen = false;
    this.notifier.claimant = undefined;
    this.scheduler.close();
    this.runner.close();
    const waitUntilFinished = async (): Promise<void> => {
      await this.claiming;
      for (const task of this.scheduler.takeBufferedTasks(Infinity)) this.runner.requeueTask(task);
      await this.runner.waitUntilIdle();
    };
    await awaitWithTimeout(waitUntilFinished(), this.settings.worker.shutdownMs, 'handlers').catch(async () => {
      this.logger.warn(
        'shutdown',
        `${this.heartbeat.tasks.size} handlers did not finish within worker.shutdownMs, and will run again.`,
      );
      for (const task of this.heartbeat.tasks) task.interrupt(new ShutdownError());
      await awaitWithTimeout(waitUntilFinished(), 2 * SECOND, 'the database').catch((error: unknown) =>
        this.logger.logFailure('requeue unfinished jobs', error),
      );
    });
    await Promise.all([this.heartbeat.stop(), this.slowTaskLoop.stop()]);
  }

  /** These lanes' ready lists have jobs. With `isFromStart`, they may precede those that were last read. */
  addBacklog(laneIds: readonly string[], isFromStart = false): void {
    for (const laneId of laneIds) {
      const lane = this.scheduler.addBacklog(laneId);
      if (lane && isFromStart) lane.fromSortKey = undefined;
    }
    this.applyPauses();
  }

  reserve(laneId: string): boolean {
    return this.scheduler.reserve(laneId);
  }

  accept(reservedLaneIds: readonly string[], claimed: readonly ClaimedJob[], claimedAt: number): void {
    for (const laneId of reservedLaneIds) this.scheduler.cancelReservation(laneId);
    for (const job of claimed)
      this.bufferTask(Object.assign(new Task(job.job.lane, [job], claimedAt), { isVisible: true }));
    this.scheduler.assignSlots();
  }

  private applyPauses(): void {
    const { snapshot } = this.registry;
    this.scheduler.applyPauses(snapshot, ({ handler, source }) => snapshot.isQueuePaused(handler.names, source));
    this.scheduler.assignSlots();
  }

  private bufferTask(task: Task): void {
    this.heartbeat.tasks.add(task);
    if (this.isOpen) this.scheduler.bufferTask(task);
    else this.runner.requeueTask(task);
  }

  private startTask(task: Task, lane: Lane): void {
    const { scheduler } = this;
    const { queue } = lane;
    const { snapshot } = this.registry;
    if (
      !this.isOpen ||
      snapshot.isQueuePaused(queue.handler.names, queue.source) ||
      snapshot.isTenantPaused(lane.tenantId)
    ) {
      task.stopReason = new ShutdownError();
    }
    task.startedAt = performance.now();
    task.hasSuccessors = queue.bufferedCount > 0;
    this.runner.runTask(task, queue.handler, {
      onReturned: (finishedJobCount) => {
        if (finishedJobCount > 0 && task.jobs[0]?.job.key_hash) {
          const now = performance.now();
          queue.recordOrderedJobs(finishedJobCount, now - task.startedAt, now);
        }
        scheduler.releaseSlot(lane, finishedJobCount);
      },
      isContended: () => scheduler.hasFreeSlots,
      onRecorded: () => {
        if (!queue.handler.limits.concurrency) return;
        scheduler.resumeHandler(queue.handler.name, 'concurrency');
      },
    });
  }

  private async claimTasks(): Promise<void> {
    const { scheduler } = this;
    // Handlers that return in this turn of the event loop free their slots for the same claim.
    await yieldToEventLoop();
    const demands = scheduler.takeDemands();
    const claim = async (): ReturnType<ClaimerService['claimTasks']> => {
      if (!this.registry.isFresh) await this.registry.getSnapshot();
      return this.claimer.claimTasks(scheduler, demands);
    };
    const result =
      demands.length > 0 && this.isOpen
        ? await claim().catch((error: unknown) => this.handleClaimFailure(error))
        : undefined;

    for (const demand of demands) scheduler.returnSlots(demand);
    for (const task of result?.startable ?? []) {
      this.heartbeat.tasks.add(task);
      scheduler.startTask(task);
    }
    for (const task of result?.prefetched ?? []) this.bufferTask(task);
    for (const task of result?.incomplete ?? []) this.runner.requeueTask(task);
    for (const lane of result?.readLanes ?? []) scheduler.lanes.deleteIfEmpty(lane);
    this.claiming = undefined;
    this.notifier.emit('lists', result?.changedLists ?? []);
    scheduler.assignSlots();
  }

  private async handleClaimFailure(error: unknown): Promise<undefined> {
    this.logger.logFailure('claim jobs', error);
    await sleep(CLAIM_RETRY_DELAY_MS);
    return undefined;
  }

  /** Releases prefetched tasks that have not started, and marks the events of slow tasks as `processing`. */
  private async checkSlowTasks(): Promise<void> {
    const now = performance.now();
    for (const task of this.scheduler.takeBufferedTasks(now - MAX_BUFFERED_MS)) this.runner.requeueTask(task);
    this.applyPauses();
    const slow = [...this.heartbeat.tasks].filter(
      (task) => task.current && !task.isVisible && now - task.startedAt > SLOW_TASK_INTERVAL_MS / 2,
    );
    if (slow.length === 0) return;
    await this.claims.markProcessing(slow.flatMap((task) => task.current?.jobs ?? []));
    for (const task of slow) task.isVisible = true;
  }
}
