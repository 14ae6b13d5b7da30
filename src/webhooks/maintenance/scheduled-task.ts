import { PollingLoop } from '../common/polling-loop.js';
import { SECOND, sleep, awaitWithTimeout } from '../common/time.js';
import type { StateRepository, TaskLease } from '../repositories/state.repository.js';

/** How often an instance checks whether a task with a long period is due. */
const MAX_CHECK_INTERVAL_MS = 15 * SECOND;
const ACQUIRE_RETRY_DELAY_MS = 100;
const STOP_TIMEOUT_MS = 2 * SECOND;

type Work<Result> = (signal: AbortSignal) => Promise<Result>;

export interface TaskOptions {
  name: string;
  everyMs: number;
  /** How long after its lease holder dies another instance may run the task. */
  leaseMs: number;
  /** `signal` aborts on shutdown and when the lease is lost. The lease is released when the promise settles. */
  run: Work<unknown>;
  onError: (error: unknown) => void;
}

/** Work that one instance at a time does on a schedule, which is stored in the database. */
export class ScheduledTask {
  private readonly name: string;
  private readonly loop: PollingLoop;
  private readonly shutdown = new AbortController();
  private readonly manualRuns = new Set<Promise<unknown>>();
  private isSeeded = false;

  constructor(
    private readonly state: StateRepository,
    private readonly options: TaskOptions,
  ) {
    this.name = `task:${options.name}`;
    const checkIntervalMs = Math.min(options.everyMs, MAX_CHECK_INTERVAL_MS);
    const runIfDue = async (): Promise<number> => {
      const lease = await this.acquireLease(false);
      if (lease) await this.runWithLease(lease, options.run);
      return checkIntervalMs;
    };
    this.loop = new PollingLoop(runIfDue, (error) => {
      if (!this.shutdown.signal.aborted) options.onError(error);
      return checkIntervalMs;
    });
  }

  start(): void {
    this.loop.start();
  }

  /** Aborts the current run and waits up to `STOP_TIMEOUT_MS` for it. A slower run keeps its lease until that expires. */
  async stop(): Promise<void> {
    this.shutdown.abort(new Error('The app is shutting down.'));
    const runs = Promise.allSettled([this.loop.stop(), ...this.manualRuns]);
    await awaitWithTimeout(runs, STOP_TIMEOUT_MS, `stopping ${this.name}`).catch(this.options.onError);
  }

  /** Runs `work` as soon as no instance holds the lease. The task is then due after `nextRunDelayMs`. */
  runNow<Result>(work: Work<Result>, nextRunDelayMs?: number): Promise<Result> {
    const run = this.waitForLease()
      .then((lease) => this.runWithLease(lease, work, nextRunDelayMs))
      .finally(() => this.manualRuns.delete(run));
    this.manualRuns.add(run);
    return run;
  }

  private async waitForLease(): Promise<TaskLease> {
    for (;;) {
      this.shutdown.signal.throwIfAborted();
      const lease = await this.acquireLease(true);
      if (lease) return lease;
      await sleep(ACQUIRE_RETRY_DELAY_MS);
    }
  }

  private async acquireLease(ignoreSchedule: boolean): Promise<TaskLease | undefined> {
    if (!this.isSeeded) await this.state.seedState({ [this.name]: null });
    this.isSeeded = true;
    return this.state.acquireTaskLease(this.name, this.options.leaseMs, ignoreSchedule);
  }

  private async runWithLease<Result>(
    lease: TaskLease,
    work: Work<Result>,
    nextRunDelayMs = this.options.everyMs,
  ): Promise<Result> {
    const { leaseMs, onError } = this.options;
    const leaseLoss = new AbortController();
    const signal = AbortSignal.any([this.shutdown.signal, leaseLoss.signal]);
    const expiry = new Error(`The lease of ${this.name} was not renewed within ${leaseMs} ms.`);
    const expiryTimer = setTimeout(() => leaseLoss.abort(expiry), leaseMs).unref();
    const renewLease = async (): Promise<void> => {
      if (this.shutdown.signal.aborted) return;
      if (await this.state.updateTaskLease(lease, { ms: leaseMs })) expiryTimer.refresh();
      else leaseLoss.abort(new Error(`Another instance has acquired the lease of ${this.name}.`));
    };
    const renewalTimer = setInterval(() => void renewLease().catch(onError), leaseMs / 3).unref();
    try {
      return await work(signal);
    } finally {
      clearInterval(renewalTimer);
      clearTimeout(expiryTimer);
      // An aborted run is due again at once.
      await this.state
        .updateTaskLease(lease, { ms: signal.aborted ? 0 : nextRunDelayMs, release: true })
        .catch(onError);
    }
  }
}
