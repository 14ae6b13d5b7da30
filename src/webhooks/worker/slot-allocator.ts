/** Something whose jobs compete for slots: a handler, a source, a queue, a tenant, or a lane. */
export interface SlotOwner {
  heldCount: number;
  /** The number of free slots at which it stops taking slots freely. 0 if it has no possible competitor. */
  readonly reserve: number;
}

export interface Competition {
  hasOtherSources: boolean;
  hasOtherHandlers: boolean;
  hasTenants: boolean;
  /** Whether the handler is also subscribed to another source. */
  isHandlerShared: boolean;
}

export type Reserves = Record<'source' | 'handler' | 'queue' | 'tenant' | 'lane', number>;

/**
 * The reserves are nested, so that a handler or tenant that takes all it may still leaves slots inside its source,
 * and a source leaves slots for the others.
 */
export function computeReserves(concurrency: number, competition: Competition): Reserves {
  const step = Math.max(1, Math.round(concurrency / 10));
  const source = competition.hasOtherSources ? step : 0;
  const handler = competition.hasOtherHandlers ? source + step : 0;
  const tenant = competition.hasTenants ? source + step : 0;
  const queue = handler && competition.isHandlerShared ? handler + step : 0;
  return { source, handler, queue, tenant, lane: tenant && handler && (queue || handler) + step };
}

/** Counts a process's slots, and keeps the last ones for owners that hold few (G14). */
export class SlotAllocator {
  freeCount: number;

  constructor(concurrency: number) {
    this.freeCount = concurrency;
  }

  /** Inside its reserve an owner gets one slot, and more only while it holds no more than stay free. */
  canAcquire(owners: readonly SlotOwner[]): boolean {
    return this.countAvailable(owners) > 0;
  }

  /** How many slots these owners could take now, one after another. */
  countAvailable(owners: readonly SlotOwner[]): number {
    const { freeCount } = this;
    let count = freeCount;
    for (const { heldCount, reserve } of owners) {
      const fairCount = Math.max(Math.floor((freeCount - heldCount) / 2), heldCount === 0 ? 1 : 0);
      count = Math.min(count, Math.max(freeCount - reserve, fairCount));
    }
    return Math.max(count, 0);
  }

  acquire(owners: readonly SlotOwner[]): void {
    this.freeCount--;
    for (const owner of owners) owner.heldCount++;
  }

  release(owners: readonly SlotOwner[]): void {
    this.freeCount++;
    for (const owner of owners) owner.heldCount--;
  }
}
