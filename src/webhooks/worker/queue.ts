import type { Handler } from './handler-registry.service.js';
import type { Reserves, SlotOwner } from './slot-allocator.js';
import type { Task } from './task.js';

/** Prefetched jobs wait about this long for a slot. */
const PREFETCH_WINDOW_MS = 200;
const MAX_PREFETCH = 256;
/** How long the duration of a job with an ordering key predicts that of the next. */
const ORDERED_ESTIMATE_TTL_MS = 1000;

/** Why a queue's jobs wait: a limit on the whole handler, or a batch that is not full. */
export interface Suspension {
  reason: 'concurrency' | 'throttle' | 'batch';
  durationMs: number;
  /** If set, a new job ends the suspension once it has lasted this long. */
  minDurationMs?: number;
}

export interface HandlerSlots extends SlotOwner {
  /** When it last finished a task, by `performance.now()`. */
  finishedAt: number;
  /** When it last went from no slot to one. */
  busySince: number;
}

/** One tenant's jobs in a queue, as far as this process knows of them. */
export class Lane implements SlotOwner {
  heldCount = 0;
  /** Slots that are held for the lane's next claim. */
  grantedCount = 0;
  /** Claimed tasks that wait for a slot. */
  readonly buffer: Task[] = [];
  /** Whether its ready list may hold jobs. */
  hasBacklog = false;
  /** Counts notifications, so that one which arrives during a read is not lost. */
  notificationCount = 0;
  fromSortKey?: number;
  /** When a claim last took every job that it found in the ready list, by `performance.now()`. */
  drainedAt = -Infinity;
  /** Grows while reads find blocked jobs, which have to be moved out of the way. */
  extraPageSize = 0;
  readonly owners: readonly SlotOwner[];

  constructor(
    readonly id: string,
    readonly queue: Queue,
    readonly tenantId: string,
    readonly reserve: number,
    tenant: SlotOwner,
  ) {
    this.owners = [...queue.owners, tenant, this];
  }

  /**
   * Whether an insert may claim its job ahead of the ready list. Under steady load new jobs arrive during every claim,
   * so `hasBacklog` alone would never clear. The jobs that are overtaken have only just arrived.
   */
  canBypassList(now: number): boolean {
    return !this.hasBacklog || (now - this.drainedAt < PREFETCH_WINDOW_MS && this.queue.getPrefetchLimit(now) > 0);
  }

  get needsSlot(): boolean {
    return this.buffer.length > 0 || (this.hasBacklog && !this.queue.isSuspended);
  }
}

/** One handler on one source. */
export class Queue {
  /** In round-robin order: a lane that gets a slot moves to the end. */
  readonly lanes = new Map<string, Lane>();
  readonly owners: readonly SlotOwner[];
  /** Tasks in its lanes' buffers, and jobs that inserts have reserved. */
  bufferedCount = 0;
  isPaused = false;
  /** `resumableAt` is when a new job may end it, by `performance.now()`. */
  suspension?: { reason: Suspension['reason']; timer: NodeJS.Timeout; resumableAt?: number };
  /** Since when it has needed a slot without getting one. */
  waitingSince = 0;
  private windowStart = 0;
  private finishedInWindow = 0;
  private finishedInLastWindow = 0;
  private orderedEstimate = { jobCount: 0, expiresAt: -Infinity };

  constructor(
    readonly id: string,
    readonly handler: Handler,
    readonly source: string,
    readonly handlerSlots: HandlerSlots,
    sourceSlots: SlotOwner,
    readonly reserves: Reserves,
  ) {
    this.owners = [handlerSlots, sourceSlots, { heldCount: 0, reserve: reserves.queue }];
  }

  get isSuspended(): boolean {
    return this.isPaused || this.suspension !== undefined;
  }

  recordFinishedJobs(count: number, now: number): void {
    this.rollWindow(now);
    this.finishedInWindow += count;
    this.handlerSlots.finishedAt = now;
  }

  /**
   * The jobs of one ordering key finish only as fast as the database's round trips allow, so the number that finished
   * says little about the handler. Their duration does. The estimate grows by at most `count`.
   */
  recordOrderedJobs(count: number, durationMs: number, now: number): void {
    const jobCount = Math.min(
      this.getOrderedEstimate(now) + count,
      Math.floor((count * PREFETCH_WINDOW_MS) / durationMs),
    );
    this.orderedEstimate = { jobCount, expiresAt: now + ORDERED_ESTIMATE_TTL_MS };
  }

  /** How many jobs may be claimed ahead of free slots: as many as have just finished, so a slow handler gets none. */
  getPrefetchLimit(now: number): number {
    this.rollWindow(now);
    const finished = Math.max(this.finishedInWindow, this.finishedInLastWindow, this.getOrderedEstimate(now));
    return finished < 8 ? 0 : Math.min(finished, MAX_PREFETCH);
  }

  private getOrderedEstimate(now: number): number {
    return now < this.orderedEstimate.expiresAt ? this.orderedEstimate.jobCount : 0;
  }

  private rollWindow(now: number): void {
    const elapsedMs = now - this.windowStart;
    if (elapsedMs < PREFETCH_WINDOW_MS) return;
    this.finishedInLastWindow = elapsedMs < 2 * PREFETCH_WINDOW_MS ? this.finishedInWindow : 0;
    this.finishedInWindow = 0;
    this.windowStart = now;
  }
}
