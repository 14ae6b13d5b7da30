import { computeDigest } from '../common/index-keys.js';
import { compareJobOrder, type Job } from '../events/job.js';
import { LIST_KIND, parseLaneId } from '../events/job-lists.js';
import type { Permit, TakenPermit } from '../repositories/permit.repository.js';
import type { Handler } from './handler-registry.service.js';

export type LimitKind = 'concurrency' | 'throttle';

/** One `concurrency` or `throttle` limit as it applies to one job. */
export interface Limit {
  kind: LimitKind;
  limitKey: string;
  maxCount: number;
  /** Where the job waits. Without one the limit is on the whole handler, whose jobs then stay in their lanes. */
  listKey?: string;
}

/** The stored state that can block the candidates of one claim. */
export interface GateState {
  takenPermits: ReadonlyMap<string, readonly TakenPermit[]>;
  /** The first job in each limit's list. */
  waitingJobs: ReadonlyMap<string | null, readonly Job[]>;
  /** The first unfinished job of each `strictOrder` key. */
  chainHeads: ReadonlyMap<string | null, readonly Job[]>;
  isTenantPaused: (tenantId: string) => boolean;
}

/** Why a job cannot start: the list that it has to wait in, or a limit on its whole handler. */
export type Blocker = { listKey: string } | { listKey?: undefined; kind: LimitKind; retryInMs: number };

export function computeLimitKey(
  handler: Handler,
  kind: LimitKind | 'debounce',
  ...key: (string | undefined)[]
): string {
  return computeDigest(kind, handler.names[0], ...key);
}

export function getLimits(handler: Handler, job: Job): Limit[] {
  return (['concurrency', 'throttle'] as const).flatMap((kind): Limit[] => {
    const limit = handler.limits[kind];
    if (!limit) return [];
    const limitKey = job[`${kind}_key`];
    if (limitKey === null) return [{ kind, limitKey: computeLimitKey(handler, kind), maxCount: limit.limit }];
    return [
      { kind, limitKey, maxCount: limit.limit, listKey: LIST_KIND[kind] + parseLaneId(job.lane).queueId + limitKey },
    ];
  });
}

/**
 * The longest wait before a full limit is read again. Another process frees permits without notice, and a throttle
 * permit has its final expiry only once its handler has started.
 */
export function getRecheckMs({ limits }: Handler): number {
  return Math.min(limits.throttle?.periodMs ?? Infinity, 250);
}

export function getMinRemainingMs(permits: readonly TakenPermit[]): number {
  return permits.reduce((min, { remainingMs }) => Math.min(min, remainingMs), Infinity);
}

/** Applies pauses, `strictOrder` and limits to the candidates of one claim, and counts the permits that they take. */
export class Gates {
  private readonly takenSlots = new Map<string, Set<number>>();

  constructor(private readonly state: GateState) {}

  findBlocker(handler: Handler, job: Job): Blocker | undefined {
    const { tenantId } = parseLaneId(job.lane);
    if (this.state.isTenantPaused(tenantId)) return { listKey: LIST_KIND.pausedTenant + tenantId };
    const head = handler.limits.strictOrder ? this.state.chainHeads.get(job.chain_key)?.[0] : undefined;
    if (head && head.event !== job.event) return { listKey: LIST_KIND.strictOrder + job.chain_key };

    for (const { kind, limitKey, maxCount, listKey } of getLimits(handler, job)) {
      const isFull = this.getTakenSlots(limitKey).size >= maxCount;
      if (listKey === undefined) {
        if (isFull) return { kind, retryInMs: getMinRemainingMs(this.state.takenPermits.get(limitKey) ?? []) };
        continue;
      }
      // A free permit belongs to the earliest job, which may be waiting for it already.
      const [first] = this.state.waitingJobs.get(listKey) ?? [];
      if (isFull || (first && compareJobOrder(first, job) < 0)) return { listKey };
    }
    return undefined;
  }

  /** Call it only for a job without a blocker. `leaseMs` bounds the time until the handler starts. */
  takePermits(handler: Handler, job: Job, leaseMs: number): Permit[] {
    return getLimits(handler, job).map(({ kind, limitKey }) => {
      const taken = this.getTakenSlots(limitKey);
      let slot = 0;
      while (taken.has(slot)) slot++;
      taken.add(slot);
      const expiresInMs = kind === 'throttle' ? (handler.limits.throttle?.periodMs ?? 0) + leaseMs : undefined;
      return { event: job.event, ordinal: job.ordinal, limitKey, slot, expiresInMs };
    });
  }

  private getTakenSlots(limitKey: string): Set<number> {
    return this.takenSlots.getOrInsertComputed(
      limitKey,
      () => new Set(this.state.takenPermits.get(limitKey)?.map(({ slot }) => slot)),
    );
  }
}
