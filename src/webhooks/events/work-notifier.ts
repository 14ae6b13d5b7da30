import { EventEmitter } from 'node:events';
import { Injectable } from '@nestjs/common';
import type { ClaimedJob } from './job.js';

/** Lets an insert take the lease of a job that this process can start at once. */
export interface InsertClaimant {
  /** True if the lane has capacity for one more job. Each reservation must be passed to `accept` afterwards. */
  reserve(laneId: string): boolean;
  /** `claimedAt` is by `performance.now()`. */
  accept(reservedLaneIds: readonly string[], claimed: readonly ClaimedJob[], claimedAt: number): void;
}

interface Notifications {
  /** These lists may have work for this process. */
  lists: [listKeys: readonly string[]];
  /** The same, for work that another process might start sooner. */
  broadcast: [listKeys: readonly string[]];
  /** A job will be due after this delay. */
  due: [delayMs: number];
}

/**
 * Connects the code that creates work with the code that runs it, so that neither imports the other.
 * A notification holds no state: the poller finds the work if one is lost, and a repeated one is harmless.
 */
@Injectable()
export class WorkNotifier extends EventEmitter<Notifications> {
  /** Set while this process runs handlers. */
  claimant?: InsertClaimant;

  notifyLists(listKeys: Iterable<string>): void {
    const distinct = [...new Set(listKeys)];
    if (distinct.length > 0) this.emit('lists', distinct);
    this.emit('broadcast', distinct);
  }
}
