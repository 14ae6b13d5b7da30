import { Inject, Injectable } from '@nestjs/common';
import { ArraySet } from '../common/array-set.js';
import { Batcher } from '../common/batcher.js';
import { EventLoopBarrier } from '../common/event-loop-barrier.js';
import { awaitWithTimeout } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { ClaimRepository } from '../repositories/claim.repository.js';
import { PermitRepository } from '../repositories/permit.repository.js';
import { CompleterService } from './completer.service.js';
import { CrashIsolation } from './crash-isolation.js';
import { ExecutorService } from './executor.service.js';
import type { Handler } from './handler-registry.service.js';
import { HeartbeatService } from './heartbeat.service.js';
import { createUnstartedResult, type JobResult } from './job-result.js';
import type { Task } from './task.js';

export interface TaskHooks {
  /** The task no longer needs its slot. */
  onReturned: (finishedJobCount: number) => void;
  /** Whether a job that waits for this task's ordering key could start at once. */
  isContended: () => boolean;
  onRecorded: () => void;
}

/** Takes one task from its start to its recorded result. */
@Injectable()
export class TaskRunnerService {
  private readonly isolation: CrashIsolation;
  private readonly unfinished = new ArraySet<Promise<void>>();
  /** Also keeps a buffer of quick jobs from blocking I/O, such as the claim that refills it. */
  private readonly startBarrier = new EventLoopBarrier();
  private readonly closed = Promise.withResolvers<void>();
  private readonly startedPermits = new Batcher<Parameters<PermitRepository['startPeriods']>[0][number]>({
    flush: (permits) => this.permits.startPeriods(permits),
    maxItems: 100,
  });

  constructor(
    @Inject(SETTINGS) settings: Settings,
    private readonly executor: ExecutorService,
    private readonly completer: CompleterService,
    private readonly heartbeat: HeartbeatService,
    private readonly claims: ClaimRepository,
    private readonly permits: PermitRepository,
    private readonly logger: WebhooksLogger,
  ) {
    this.isolation = new CrashIsolation(settings.worker.concurrency, settings.worker.leaseMs);
  }

  runTask(task: Task, handler: Handler, hooks: TaskHooks): void {
    this.track(
      task,
      (task.crashCount > 0 ? this.runRescued(task, handler, hooks) : this.runNormally(task, handler, hooks)).then(
        hooks.onRecorded,
      ),
    );
  }

  /** Releases the task's jobs without running them. */
  requeueTask(task: Task): void {
    this.track(
      task,
      this.completer.completeTask(
        task,
        task.jobs.map((job) => createUnstartedResult(job)),
        true,
      ),
    );
  }

  close(): void {
    this.isolation.close();
    this.closed.resolve();
  }

  async waitUntilIdle(): Promise<void> {
    while (this.unfinished.size > 0) await Promise.all(this.unfinished);
  }

  private track(task: Task, completion: Promise<void>): void {
    this.heartbeat.tasks.add(task);
    const tracked = completion.then(() => {
      this.heartbeat.tasks.delete(task);
      this.unfinished.delete(tracked);
    });
    this.unfinished.add(tracked);
  }

  private async runNormally(task: Task, handler: Handler, hooks: TaskHooks): Promise<void> {
    await this.startBarrier.wait();
    const results = await this.isolation.runNormally(() => this.execute(task, handler));
    hooks.onReturned(results.filter(({ change }) => !change.isUnstarted).length);
    const holdsKey = task.jobs.some(({ job }) => job.key_hash !== null);
    await this.complete(
      task,
      handler,
      results,
      handler.limits.concurrency !== undefined || (holdsKey && hooks.isContended()),
    );
  }

  /** The task counts as running until its result is recorded, or the next crash would be attributed to it too. */
  private async runRescued(task: Task, handler: Handler, hooks: TaskHooks): Promise<void> {
    await this.isolation.runRescued({
      crashCount: task.crashCount,
      isSingleJob: task.jobs.length === 1,
      saveProbe: (probe) =>
        this.claims
          .saveProbe(
            task.jobs.map(({ job }) => job),
            probe,
          )
          .catch((error: unknown) => {
            this.logger.logFailure('record the start of a job', error);
            return false;
          }),
      execute: async (canStart) => {
        const results = canStart
          ? await this.execute(task, handler)
          : task.jobs.map((job) => createUnstartedResult(job));
        await this.complete(task, handler, results, true);
      },
    });
    hooks.onReturned(0);
  }

  private async execute(task: Task, handler: Handler): Promise<JobResult[]> {
    const { throttlePermit, jobs } = task;
    if (!throttlePermit) return this.executor.executeTask(task, handler);
    const permit = {
      ...throttlePermit,
      lease: jobs[0]?.job.lease ?? 0,
      periodMs: handler.limits.throttle?.periodMs ?? 0,
    };
    let saving: Promise<void> | undefined;
    const startPeriod = (): Promise<void> =>
      (saving ??= this.startedPermits
        .add(permit)
        .catch((error: unknown) => this.logger.logFailure('record a throttled start', error)));
    task.onInvoke = () => void startPeriod();
    const results = await this.executor.executeTask(task, handler);
    await startPeriod();
    return results;
  }

  private async complete(task: Task, handler: Handler, results: JobResult[], isAwaited: boolean): Promise<void> {
    // V8 may allocate the results in old space, where they would keep the content until the next full collection.
    for (const { event } of task.jobs) event.envelope = event.payload = event.body = null;
    const { lingeringHandler } = task;
    if (lingeringHandler && task.jobs.some(({ job }) => job.key_hash !== null)) {
      await awaitWithTimeout(
        Promise.race([lingeringHandler, this.closed.promise]),
        handler.timeoutMs,
        'the handler',
      ).catch(() => undefined);
    }
    await this.completer.completeTask(task, results, isAwaited);
  }
}
