import { parseLaneId } from '../events/job-lists.js';
import { Lane, type Queue } from './queue.js';
import type { SlotOwner } from './slot-allocator.js';

/** Lanes past this are found again by the poller. */
const MAX_LANES_PER_QUEUE = 20_000;

/** Creates each lane when it has work and deletes it when it has none, so that idle tenants cost no memory. */
export class LaneTable {
  /** The queues that have a lane. */
  readonly activeQueues = new Set<Queue>();
  private readonly tenants = new Map<string, SlotOwner & { laneCount: number }>();

  constructor(
    private readonly queues: ReadonlyMap<string, Queue>,
    private readonly now: () => number,
  ) {}

  /** Undefined for a queue of another program. */
  getOrCreate(laneId: string): Lane | undefined {
    const { queueId, tenantId } = parseLaneId(laneId);
    const queue = this.queues.get(queueId);
    return queue && (queue.lanes.get(laneId) ?? this.create(laneId, queue, tenantId));
  }

  /** Whether the lane exists, or its queue has room for it. */
  hasRoomFor(laneId: string): boolean {
    const lanes = this.queues.get(parseLaneId(laneId).queueId)?.lanes;
    return lanes !== undefined && (lanes.size < MAX_LANES_PER_QUEUE || lanes.has(laneId));
  }

  /** Makes the lane the last in its queue's round-robin order. */
  moveToEnd(lane: Lane): void {
    const { lanes } = lane.queue;
    if (lanes.size === 1) return;
    lanes.delete(lane.id);
    lanes.set(lane.id, lane);
  }

  deleteIfEmpty(lane: Lane): void {
    const { queue } = lane;
    if (lane.hasBacklog || lane.heldCount > 0 || lane.buffer.length > 0 || queue.lanes.get(lane.id) !== lane) return;
    queue.lanes.delete(lane.id);
    if (queue.lanes.size === 0) this.activeQueues.delete(queue);
    const tenant = this.tenants.get(queue.source + lane.tenantId);
    if (tenant && --tenant.laneCount === 0) this.tenants.delete(queue.source + lane.tenantId);
  }

  private create(laneId: string, queue: Queue, tenantId: string): Lane {
    const { reserves } = queue;
    const tenant = this.tenants.getOrInsert(queue.source + tenantId, {
      heldCount: 0,
      reserve: reserves.tenant,
      laneCount: 0,
    });
    tenant.laneCount++;
    if (!this.activeQueues.has(queue)) queue.waitingSince = this.now();
    this.activeQueues.add(queue);
    const lane = new Lane(laneId, queue, tenantId, reserves.lane, tenant);
    queue.lanes.set(laneId, lane);
    return lane;
  }
}
