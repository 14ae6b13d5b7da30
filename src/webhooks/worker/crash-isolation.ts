import { PROBE } from '../events/job.js';

/** A job with this many expired leases runs alone. */
export const ALONE_CRASH_COUNT = 6;
/** A job that never got to run alone counts as the cause after this many expired leases. */
const MAX_UNATTRIBUTED_CRASHES = 10;

/** Starts are spread over about this long in all, so that a handler which crashes at once is the last one started. */
const TOTAL_STAGGER_MS = 2000;
const MAX_STAGGER_MS = 500;

/** What an expired lease says about one job (G15). Only a job that ran alone is known to have caused it. */
export function assessCrash({ crashes, probe }: { crashes: number; probe: number }): {
  crashes: number;
  isCause: boolean;
} {
  if (crashes > 0 && probe === PROBE.none) return { crashes, isCause: false };
  const next = probe >= PROBE.startedLast ? Math.max(crashes + 1, ALONE_CRASH_COUNT) : crashes + 1;
  return {
    crashes: Math.min(next, MAX_UNATTRIBUTED_CRASHES),
    isCause: probe === PROBE.runningAlone || crashes >= MAX_UNATTRIBUTED_CRASHES,
  };
}

export interface IsolatedExecution {
  /** How often the task's lease has expired. */
  crashCount: number;
  /** A crash is never attributed to a task with several jobs. */
  isSingleJob: boolean;
  /** Stores a `PROBE` value on the task's jobs. False if the lease is lost or the write failed. */
  saveProbe: (probe: number) => Promise<boolean>;
  /** Runs the task and records its result. With false it only releases the jobs. */
  execute: (canStart: boolean) => Promise<void>;
}

/**
 * Finds the job that crashes a process without running all rescued jobs one after another. After a first crash they run
 * together again, each further crash halves how many do, and the one that was started last runs alone next time.
 */
export class CrashIsolation {
  private runningCount = 0;
  private readonly runningRescued = new Set<IsolatedExecution>();
  private readonly waitingRescued = new Set<IsolatedExecution>();
  private lastAdmission: Promise<unknown> = Promise.resolve();
  /** Set while one job must be the only one that runs. */
  private exclusion?: Promise<void>;
  private change = Promise.withResolvers<void>();
  private isClosed = false;

  constructor(
    private readonly concurrency: number,
    private readonly maxWaitMs: number,
  ) {}

  /** For a task whose lease has never expired. */
  async runNormally<Result>(execute: () => Promise<Result>): Promise<Result> {
    while (this.exclusion) await this.exclusion;
    this.runningCount++;
    try {
      return await execute();
    } finally {
      this.runningCount--;
      if (this.waitingRescued.size > 0) this.signalChange();
    }
  }

  async runRescued(execution: IsolatedExecution): Promise<void> {
    this.waitingRescued.add(execution);
    const admission = this.lastAdmission.then(() => this.admit(execution));
    this.lastAdmission = admission;
    await (
      await admission
    ).finished;
  }

  /** Rescued jobs that have not started are released. */
  close(): void {
    this.isClosed = true;
    this.signalChange();
  }

  /** Resolves when the next rescued job may be considered. */
  private async admit(execution: IsolatedExecution): Promise<{ finished: Promise<void> }> {
    const { crashCount, isSingleJob, saveProbe } = execution;
    const getMaxConcurrency = ({ crashCount: count }: IsolatedExecution): number =>
      Math.max(this.concurrency >> (count - 1), 1);
    await this.waitUntil(() =>
      [execution, ...this.runningRescued].every((other) => this.runningRescued.size < getMaxConcurrency(other)),
    );
    const isOnlyRescued = this.waitingRescued.size === 1 && this.runningRescued.size === 0;
    const mustRunAlone = isSingleJob && (crashCount >= ALONE_CRASH_COUNT || (crashCount > 1 && isOnlyRescued));

    const exclusion = Promise.withResolvers<void>();
    if (mustRunAlone || this.runningCount === 0) this.exclusion = exclusion.promise;
    if (mustRunAlone) await this.waitUntil(() => this.runningCount === 0);
    const isAlone = isSingleJob && this.runningCount === 0;
    const endExclusion = (): void => {
      this.exclusion = undefined;
      exclusion.resolve();
    };
    if (!isAlone) endExclusion();
    const staggerMs = Math.min(
      TOTAL_STAGGER_MS / (this.waitingRescued.size + this.runningRescued.size),
      MAX_STAGGER_MS,
    );
    const canStart = !this.isClosed && (await saveProbe(isAlone ? PROBE.runningAlone : PROBE.startedLast));

    this.waitingRescued.delete(execution);
    this.runningRescued.add(execution);
    this.runningCount++;
    const finished = execution.execute(canStart).finally(() => {
      this.runningRescued.delete(execution);
      this.runningCount--;
      this.signalChange();
    });
    await this.waitUntil(
      () => !this.runningRescued.has(execution),
      mustRunAlone && isAlone ? this.maxWaitMs : staggerMs,
    );
    if (this.runningRescued.has(execution)) await saveProbe(PROBE.started);
    endExclusion();
    return { finished };
  }

  /** Resolves after `timeoutMs`, since a handler that hangs must not block the others indefinitely. */
  private async waitUntil(isMet: () => boolean, timeoutMs = this.maxWaitMs): Promise<void> {
    let isTimedOut = false;
    const timer = setTimeout(() => {
      isTimedOut = true;
      this.signalChange();
    }, timeoutMs);
    while (!isMet() && !isTimedOut && !this.isClosed) await this.change.promise;
    clearTimeout(timer);
  }

  private signalChange(): void {
    this.change.resolve();
    this.change = Promise.withResolvers();
  }
}
