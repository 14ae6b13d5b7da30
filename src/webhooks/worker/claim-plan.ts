import { getJobKey, type Job } from '../events/job.js';
import { LIST_KIND, parseLaneId } from '../events/job-lists.js';
import { isUnlimited } from '../events/registration.js';
import type { Permit } from '../repositories/permit.repository.js';
import type { Gates } from './gates.js';
import type { Queue, Suspension } from './queue.js';

export const MAX_BATCH_BYTES = 8 * 1024 * 1024;
/** Bounds what one claim loads beyond the jobs that have slots. */
const MAX_PREFETCH_BYTES = 2 * 1024 * 1024;
const MAX_BATCH_RECHECK_MS = 100;

/** The ready jobs of one queue that a claim has read, and how many of them it may take. */
export interface Selection {
  queue: Queue;
  candidates: readonly Job[];
  slotCount: number;
  prefetchCount: number;
  /** A lane has more ready jobs than were read. */
  hasMore: boolean;
}

export interface ClaimContext {
  gates: Gates;
  /** The first jobs of each ordering key that could run, in their order. */
  keyQueues: ReadonlyMap<string | null, readonly Job[]>;
  heldKeys: ReadonlySet<string>;
  queues: ReadonlyMap<string, Queue>;
  canTakeOverSlot: (queue: Queue, takenCount: number) => boolean;
  nowMs: number;
  leaseMs: number;
}

export interface PlannedTask {
  jobs: Job[];
  permits: Permit[];
  hasSlot: boolean;
}

/** Each crash quarters the batch, so that the event that causes it is soon alone. */
function getMaxBatchSize(maxSize: number, { batch_limit: batchLimit, crashes }: Job): number {
  return Math.max(Math.min(batchLimit || maxSize, maxSize >> Math.min(2 * Math.max(crashes - 1, 0), 30)), 1);
}

/** Decides which of the jobs that were read are claimed, and which move to another list. It does no I/O. */
export class ClaimPlan {
  readonly tasks: PlannedTask[] = [];
  readonly moves = new Map<string, { job: Job; listKey: string }>();
  readonly suspensions = new Map<Queue, Suspension>();
  private readonly claimed = new Set<string>();
  private readonly takenKeys = new Set<string | null>();
  private readonly takenOverCounts = new Map<Queue, number>();
  private prefetchBytes = 0;

  constructor(private readonly context: ClaimContext) {}

  /** The last job of each key holds it, so that the key is free only when all of them have finished. */
  get keyHolders(): Job[] {
    const keyed = this.tasks.flatMap(({ jobs }) => jobs.filter((job) => job.key_hash !== null));
    return [...new Map(keyed.map((job) => [job.key_hash, job])).values()];
  }

  /** Whether the job leaves the list that it was read from. */
  isDecided(job: Job): boolean {
    return this.claimed.has(getJobKey(job)) || this.moves.has(getJobKey(job));
  }

  addSelection(selection: Selection): void {
    if (selection.queue.handler.limits.batch) this.addBatches(selection);
    else this.addSingleJobs(selection);
    for (const job of selection.candidates) {
      if (this.isKeyTaken(job) && !this.isDecided(job)) this.queueBehindKey(job);
    }
  }

  private addSingleJobs({ queue, candidates, slotCount, prefetchCount }: Selection): void {
    let [freeSlots, capacity] = [slotCount, slotCount + prefetchCount];
    for (const candidate of candidates) {
      if (!this.isAdmitted(queue, candidate) || this.isKeyTaken(candidate) || capacity <= 0) continue;
      const jobs = this.findRunnableJobs(queue, candidate);
      const [first] = jobs;
      if (!first) continue;
      const owner = this.getQueue(first);
      const { limits } = owner.handler;
      const hasSlot = freeSlots > 0;
      const canWait = isUnlimited(limits) && first.crashes === 0;
      if (!hasSlot && (!canWait || this.prefetchBytes + first.bytes > MAX_PREFETCH_BYTES)) {
        capacity = 0;
        continue;
      }
      // Further jobs of the key wait for the first like prefetched ones, so they count as such.
      const end = jobs.findIndex(
        (job) => job.crashes > 0 || (job !== first && (this.prefetchBytes += job.bytes) > MAX_PREFETCH_BYTES),
      );
      const extraCount =
        canWait && prefetchCount > 0 ? capacity - Math.max(freeSlots, 1) + (hasSlot ? slotCount : 0) : 0;
      const taken = jobs.slice(0, Math.max(1, Math.min(1 + extraCount, end < 0 ? jobs.length : end)));
      if (hasSlot) freeSlots--;
      else this.prefetchBytes += first.bytes;
      capacity = Math.max(capacity - taken.length, freeSlots);
      if (owner !== queue) this.takenOverCounts.set(owner, (this.takenOverCounts.get(owner) ?? 0) + 1);
      this.addTask(owner, taken, hasSlot);
    }
  }

  private addBatches({ queue, candidates, slotCount, hasMore }: Selection): void {
    const { maxSize = 1, maxWaitMs = 0 } = queue.handler.limits.batch ?? {};
    for (let count = 0; count < slotCount; count++) {
      const batch: Job[] = [];
      const keys = new Set<string | null>();
      let [sizeLimit, bytes, isFull] = [maxSize, 0, false];
      const tryAdd = (job: Job): boolean => {
        const [first = job] = batch;
        const limit = Math.min(sizeLimit, getMaxBatchSize(maxSize, job));
        const isCompatible = job.committed === first.committed && job.crashes === first.crashes;
        if (batch.length > 0 && (!isCompatible || batch.length >= limit || bytes + job.bytes > MAX_BATCH_BYTES))
          return !(isFull = true);
        [sizeLimit, bytes] = [limit, bytes + job.bytes];
        return batch.push(job) > 0;
      };
      for (const candidate of candidates) {
        if (!this.isAdmitted(queue, candidate) || this.isKeyTaken(candidate) || keys.has(candidate.key_hash)) continue;
        const jobs = this.findRunnableJobs(queue, candidate);
        if (jobs[0] && this.getQueue(jobs[0]) !== queue) this.queueBehindKey(candidate);
        else jobs.every(tryAdd);
        if (candidate.key_hash !== null) keys.add(candidate.key_hash);
      }
      if (batch.length === 0) return;

      const ageMs = this.context.nowMs - Math.min(...batch.map((job) => job.received_at));
      if (ageMs < maxWaitMs && !isFull && !hasMore && batch.length < sizeLimit) {
        // Each check reads the whole batch again, so the next waits until it is probably full.
        const fillMs = ageMs * (sizeLimit / batch.length - 1);
        const durationMs = maxWaitMs - ageMs;
        const minDurationMs = Math.min(fillMs, durationMs, MAX_BATCH_RECHECK_MS);
        this.suspensions.set(queue, { reason: 'batch', durationMs, minDurationMs });
        return;
      }
      this.addTask(queue, batch, true);
    }
  }

  /** False if the job is decided or has to wait, in which case that is recorded. */
  private isAdmitted(queue: Queue, job: Job): boolean {
    if (this.isDecided(job) || this.suspensions.has(queue)) return false;
    const blocker = this.context.gates.findBlocker(queue.handler, job);
    if (!blocker) return true;
    if (blocker.listKey === undefined)
      this.suspensions.set(queue, { reason: blocker.kind, durationMs: blocker.retryInMs });
    else this.moves.set(getJobKey(job), { job, listKey: blocker.listKey });
    return false;
  }

  /**
   * The jobs that may run instead of the candidate (G7): the candidate itself if it has no ordering key, and otherwise the
   * key's earliest job and those that follow it in the same queue.
   */
  private findRunnableJobs(queue: Queue, candidate: Job): Job[] {
    if (candidate.key_hash === null) return [candidate];
    const waiting = this.context.keyQueues.get(candidate.key_hash) ?? [];
    // An earlier event of the key has yet to be routed.
    if (waiting.length === 0) this.queueBehindKey(candidate);
    const start = waiting.findIndex((job) => this.isAdmitted(this.getQueue(job), job));
    const earliest = waiting[start];
    if (!earliest) return [];
    // The handlers of one event have no order among themselves.
    if (earliest.event === candidate.event && earliest.ordinal !== candidate.ordinal) return [candidate];
    const owner = this.getQueue(earliest);
    if (owner !== queue) {
      const canRunHere =
        !owner.handler.limits.batch && this.context.canTakeOverSlot(owner, this.takenOverCounts.get(owner) ?? 0);
      if (!canRunHere) {
        this.queueBehindKey(candidate);
        return [];
      }
    }
    const end = waiting.findIndex((job, index) => index > start && job.lane !== earliest.lane);
    return waiting.slice(start, end < 0 ? undefined : end);
  }

  private addTask({ handler }: Queue, jobs: Job[], hasSlot: boolean): void {
    const permits = this.context.gates.takePermits(handler, jobs.at(-1) as Job, this.context.leaseMs);
    this.tasks.push({ jobs, permits, hasSlot });
    for (const job of jobs) {
      this.claimed.add(getJobKey(job));
      this.moves.delete(getJobKey(job));
      if (job.key_hash !== null) this.takenKeys.add(job.key_hash);
    }
  }

  private isKeyTaken({ key_hash: key }: Job): boolean {
    return key !== null && (this.takenKeys.has(key) || this.context.heldKeys.has(key));
  }

  private queueBehindKey(job: Job): void {
    this.moves.set(getJobKey(job), { job, listKey: LIST_KIND.orderingKey + job.key_hash });
  }

  private getQueue(job: Job): Queue {
    return this.context.queues.get(parseLaneId(job.lane).queueId) as Queue;
  }
}
