import type { ClaimedJob } from '../events/job.js';
import type { Permit } from '../repositories/permit.repository.js';
import { LeaseLostError } from '../transactions/transaction-scope.js';
import type { Attempt } from './attempt.js';

/** The jobs that take one slot: a single job, a batch, or consecutive jobs of one ordering key. They share a lease. */
export class Task {
  /** When the lease was last known to be held, by `performance.now()`. */
  renewedAt: number;
  /** Set once no further attempt may start. */
  stopReason?: Error;
  /** The jobs whose handler has been called and has not returned, and that call. */
  current?: { jobs: readonly ClaimedJob[]; attempt: Attempt };
  /** A handler call that lost its lease and has not returned. Its ordering key stays held meanwhile. */
  lingeringHandler?: Promise<unknown>;
  /** Called just before its handler is. */
  onInvoke?: () => void;
  /** Whether its events have the status `processing`. */
  isVisible = false;
  /** When it got its slot, by `performance.now()`. */
  startedAt = Infinity;
  /** Whether other claimed jobs of its queue were waiting when it started. */
  hasSuccessors = false;
  private lostJobs?: Set<ClaimedJob>;

  constructor(
    readonly laneId: string,
    readonly jobs: readonly ClaimedJob[],
    readonly claimedAt: number,
    readonly throttlePermit?: Permit,
  ) {
    this.renewedAt = claimedAt;
  }

  /** How often a lease of these jobs has expired since they last finished an attempt. */
  get crashCount(): number {
    return this.jobs.reduce((max, { job }) => Math.max(max, job.crashes), 0);
  }

  isLost(job: ClaimedJob): boolean {
    return this.lostJobs?.has(job) === true;
  }

  loseJob(job: ClaimedJob): void {
    (this.lostJobs ??= new Set()).add(job);
    if (this.current?.jobs.includes(job)) this.current.attempt.interrupt(new LeaseLostError());
  }

  interrupt(reason: Error): void {
    this.stopReason = reason;
    this.current?.attempt.interrupt(reason);
  }
}
