import { SECOND } from '../common/time.js';
import { parseLaneId } from '../events/job-lists.js';
import { isUnlimited } from '../events/registration.js';
import { createQueues, type QueueOptions } from './create-queues.js';
import { LaneTable } from './lane-table.js';
import type { Lane, Queue, Suspension } from './queue.js';
import { SlotAllocator } from './slot-allocator.js';
import type { Task } from './task.js';

/** A queue that has waited this long goes ahead of every priority. */
const STARVATION_MS = SECOND;
/** A handler that has no slot to spare and finishes nothing for this long no longer blocks its ordering keys. */
export const STALL_MS = 500;
const MAX_LANES_PER_CLAIM = 64;
const MIN_PREFETCH_PER_LANE = 4;

export interface SchedulerOptions extends QueueOptions {
  /** The task has a slot, which `releaseSlot` frees. */
  onStart: (task: Task, lane: Lane) => void;
  /** `takeDemands` would return something. */
  onDemand: () => void;
  now?: () => number;
}

/** What the next claim should take from one lane. */
export interface Demand {
  lane: Lane;
  slotCount: number;
  prefetchCount: number;
}

/** Decides which lane gets each of this process's slots. It does no I/O. */
export class Scheduler {
  readonly queues: ReadonlyMap<string, Queue>;
  readonly lanes: LaneTable;
  /** Whether one of its handlers has flow control that can block a job. */
  readonly hasLimits: boolean;
  private readonly slots: SlotAllocator;
  private readonly grantedLanes = new Set<Lane>();
  private readonly now: () => number;
  private pauseVersion?: object;
  private isOpen = true;

  constructor(private readonly options: SchedulerOptions) {
    this.now = options.now ?? (() => performance.now());
    this.slots = new SlotAllocator(options.concurrency);
    this.queues = createQueues(options);
    this.lanes = new LaneTable(this.queues, this.now);
    this.hasLimits = options.handlers.some(({ limits }) => !isUnlimited(limits));
  }

  /** Whether no slot is held and no lane is known to have a job that could start. */
  get isIdle(): boolean {
    return this.slots.freeCount === this.options.concurrency && !this.pickLane();
  }

  get hasFreeSlots(): boolean {
    return this.slots.freeCount > this.options.concurrency / 2;
  }

  /** Records that the lane's ready list has jobs. `assignSlots` acts on it. */
  addBacklog(laneId: string): Lane | undefined {
    if (!this.lanes.hasRoomFor(laneId)) return undefined;
    const lane = this.lanes.getOrCreate(laneId) as Lane;
    lane.hasBacklog = true;
    lane.notificationCount++;
    this.shortenSuspension(lane.queue);
    return lane;
  }

  /** Assigns free slots: to a buffered task, which starts, or to a lane's next claim. */
  assignSlots(): void {
    if (!this.isOpen) return;
    for (let lane = this.pickLane(); lane; lane = this.pickLane()) {
      const { queue } = lane;
      this.lanes.moveToEnd(lane);
      this.acquire(lane);
      const task = lane.buffer.shift();
      if (task) {
        queue.bufferedCount--;
        this.options.onStart(task, lane);
      } else {
        lane.grantedCount++;
        this.grantedLanes.add(lane);
      }
    }
    if (this.grantedLanes.size > 0 || this.lanes.activeQueues.values().some((queue) => this.getRefillCount(queue) > 0))
      this.options.onDemand();
  }

  /** The granted slots stay held until `returnSlots`. */
  takeDemands(): Demand[] {
    const demands = new Map<Lane, Demand>();
    for (const lane of this.grantedLanes) {
      demands.set(lane, { lane, slotCount: lane.grantedCount, prefetchCount: 0 });
      lane.grantedCount = 0;
    }
    this.grantedLanes.clear();
    for (const queue of this.isOpen ? this.lanes.activeQueues : []) {
      let remaining = this.getRefillCount(queue);
      const share = Math.max(Math.ceil(remaining / queue.lanes.size), MIN_PREFETCH_PER_LANE);
      for (const lane of remaining > 0 ? this.getBacklogLanes(queue) : []) {
        const demand = demands.getOrInsert(lane, { lane, slotCount: 0, prefetchCount: 0 });
        remaining -= demand.prefetchCount = Math.min(share, remaining);
        if (remaining === 0) break;
      }
    }
    return [...demands.values()];
  }

  /** The next lanes with a backlog, in round-robin order. */
  getBacklogLanes(queue: Queue, maxCount = MAX_LANES_PER_CLAIM): Lane[] {
    return queue.lanes
      .values()
      .filter((lane) => lane.hasBacklog)
      .take(Math.min(maxCount, 4 * MAX_LANES_PER_CLAIM))
      .toArray();
  }

  returnSlots({ lane, slotCount }: Demand): void {
    for (let count = 0; count < slotCount; count++) this.slots.release(lane.owners);
  }

  /** Starts a task in a slot that was granted for its claim and has just been returned. */
  startTask(task: Task): void {
    const lane = this.lanes.getOrCreate(task.laneId) as Lane;
    this.acquire(lane);
    this.options.onStart(task, lane);
  }

  /** `assignSlots` starts it, if need be in a slot that was held for the lane's next claim. */
  bufferTask(task: Task): void {
    const lane = this.lanes.getOrCreate(task.laneId) as Lane;
    if (lane.grantedCount > 0) {
      this.slots.release(lane.owners);
      if (--lane.grantedCount === 0) this.grantedLanes.delete(lane);
    }
    lane.buffer.push(task);
    lane.queue.bufferedCount++;
  }

  releaseSlot(lane: Lane, finishedJobCount: number): void {
    this.slots.release(lane.owners);
    if (finishedJobCount > 0) lane.queue.recordFinishedJobs(finishedJobCount, this.now());
    this.lanes.deleteIfEmpty(lane);
    this.assignSlots();
  }

  /** Whether an insert may claim a job of this lane, because it would start at once or within the prefetch window. */
  reserve(laneId: string): boolean {
    const lane = this.lanes.getOrCreate(laneId);
    if (!lane) return false;
    const { queue } = lane;
    const now = this.now();
    const capacity = this.slots.countAvailable(lane.owners) + queue.getPrefetchLimit(now);
    const isReserved = this.isOpen && lane.canBypassList(now) && !queue.isSuspended && queue.bufferedCount < capacity;
    if (isReserved) queue.bufferedCount++;
    this.lanes.deleteIfEmpty(lane);
    return isReserved;
  }

  cancelReservation(laneId: string): void {
    (this.queues.get(parseLaneId(laneId).queueId) as Queue).bufferedCount--;
  }

  /** Removes and returns the buffered tasks that were claimed before this time. */
  takeBufferedTasks(claimedBefore: number): Task[] {
    return [...this.lanes.activeQueues].flatMap((queue) =>
      queue.bufferedCount === 0
        ? []
        : [...queue.lanes.values()].flatMap((lane) => {
            const tasks = lane.buffer.splice(
              0,
              lane.buffer.findLastIndex(({ claimedAt }) => claimedAt < claimedBefore) + 1,
            );
            queue.bufferedCount -= tasks.length;
            this.lanes.deleteIfEmpty(lane);
            return tasks;
          }),
    );
  }

  /** The queues whose jobs keep their position in the order of an ordering key. */
  getOrderedQueueIds(): string[] {
    const now = this.now();
    const isStalled = ({ handlerSlots: slots, lanes }: Queue): boolean =>
      slots.heldCount > 0 &&
      now - Math.max(slots.finishedAt, slots.busySince) > STALL_MS &&
      lanes.values().some((lane) => lane.hasBacklog && !this.slots.canAcquire(lane.owners));
    return [...this.queues.values()]
      .filter(
        (queue) => (!queue.isSuspended || queue.suspension?.reason === 'batch') && !queue.isPaused && !isStalled(queue),
      )
      .map(({ id }) => id);
  }

  /** Whether the queue may use a slot that was granted to another, for an earlier event of the same ordering key. */
  canTakeOverSlot({ handlerSlots: slots }: Queue, takenCount: number): boolean {
    const isFinishing = this.now() - slots.finishedAt < STALL_MS;
    return isFinishing || slots.heldCount + takenCount < Math.max(this.options.concurrency - slots.reserve, 1);
  }

  suspend(queue: Queue, { reason, durationMs, minDurationMs }: Suspension): void {
    clearTimeout(queue.suspension?.timer);
    const timer = setTimeout(() => {
      this.resume(queue);
      this.assignSlots();
    }, durationMs);
    const resumableAt = minDurationMs === undefined ? undefined : this.now() + minDurationMs;
    queue.suspension = { reason, timer, resumableAt };
    if (!this.isOpen) this.resume(queue);
  }

  /** The queue has a new job, so a suspension that waits for one lasts only its `minDurationMs`. */
  shortenSuspension(queue: Queue): void {
    if (queue.suspension?.resumableAt === undefined) return;
    const { reason, resumableAt } = queue.suspension;
    const durationMs = resumableAt - this.now();
    if (durationMs > 0) this.suspend(queue, { reason, durationMs });
    else this.resume(queue);
  }

  resumeHandler(name: string, reason: Suspension['reason']): void {
    for (const queue of this.lanes.activeQueues)
      if (queue.handler.name === name && queue.suspension?.reason === reason) this.resume(queue);
    this.assignSlots();
  }

  /** `version` identifies the set of pauses, so that an unchanged one costs nothing. */
  applyPauses(version: object, isPaused: (queue: Queue) => boolean): void {
    if (version === this.pauseVersion) return;
    this.pauseVersion = version;
    for (const queue of this.queues.values()) queue.isPaused = isPaused(queue);
  }

  resume(queue: Queue): void {
    clearTimeout(queue.suspension?.timer);
    queue.suspension = undefined;
  }

  close(): void {
    this.isOpen = false;
    for (const queue of this.queues.values()) this.resume(queue);
  }

  private acquire({ queue, owners }: Lane): void {
    queue.waitingSince = this.now();
    if (queue.handlerSlots.heldCount === 0) queue.handlerSlots.busySince = queue.waitingSince;
    this.slots.acquire(owners);
  }

  /** A buffer is refilled when it is half empty, so that each claim takes many jobs. */
  private getRefillCount(queue: Queue): number {
    if (queue.isSuspended || !isUnlimited(queue.handler.limits)) return 0;
    const limit = queue.getPrefetchLimit(this.now());
    if (queue.bufferedCount * 2 >= limit) return 0;
    return queue.lanes.values().some((lane) => lane.hasBacklog) ? limit - queue.bufferedCount : 0;
  }

  /** By priority, then the handler that holds the fewest slots, then the queue that has waited longest. */
  private pickLane(): Lane | undefined {
    if (this.slots.freeCount <= 0) return undefined;
    const now = this.now();
    const getPriority = (queue: Queue): number =>
      now - queue.waitingSince > STARVATION_MS ? Number.MAX_VALUE : (queue.handler.limits.priority ?? 0);
    let best: Lane | undefined;
    for (const queue of this.lanes.activeQueues) {
      if ((queue.isSuspended && queue.bufferedCount === 0) || !this.slots.canAcquire(queue.owners)) continue;
      const lane = queue.lanes.values().find((other) => other.needsSlot && this.slots.canAcquire(other.owners));
      if (!lane) {
        queue.waitingSince = now;
        continue;
      }
      const order =
        best &&
        (getPriority(best.queue) - getPriority(queue) ||
          queue.handlerSlots.heldCount - best.queue.handlerSlots.heldCount ||
          queue.waitingSince - best.queue.waitingSince);
      if (order === undefined || order < 0) best = lane;
    }
    return best;
  }
}
