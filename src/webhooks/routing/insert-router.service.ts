import { Inject, Injectable } from '@nestjs/common';
import { isShortened } from '../common/index-keys.js';
import { generateLease } from '../common/lease.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { getContentBytes } from '../events/content.js';
import { PROBE, type ClaimedJob, type NewJob } from '../events/job.js';
import { getEntryListKey, getTenantId, LIST_KIND } from '../events/job-lists.js';
import { isUnlimited } from '../events/registration.js';
import { WorkNotifier, type InsertClaimant } from '../events/work-notifier.js';
import { ClaimRepository } from '../repositories/claim.repository.js';
import type { InsertResult, InsertRoute, NewRow } from '../repositories/event-insert.repository.js';
import { createJob } from './build-event-write.js';
import { RegistryService } from './registry.service.js';

/** A claimed event stays in memory until its handler returns. */
const MAX_CLAIMED_BYTES = 64 * 1024;

/** The rows of one INSERT with their jobs, and the slots that are reserved for those jobs. */
export interface RoutedInsert {
  rows: readonly NewRow[];
  /** By the index of the row. A row without a route is left to the workers' router. */
  routes: readonly (InsertRoute | undefined)[];
  reservedLaneIds: readonly string[];
  claimant: InsertClaimant | undefined;
  lease: number;
  startedAt: number;
}

function toClaimedJob(row: NewRow, id: number, receivedAt: Date, route: InsertRoute, job: NewJob): ClaimedJob {
  const { revision, progress } = route;
  const { ordinal, lane, plan, lease } = job;
  return {
    event: {
      ...row,
      id,
      revision,
      progress,
      status: 'processing',
      runs: 1,
      replays: 0,
      commits: null,
      received_at: receivedAt,
      chunks: 0,
    },
    job: {
      event: id,
      ordinal,
      lane,
      plan,
      lease,
      state: 'running',
      claims: 1,
      committed: 0,
      crashes: 0,
      probe: PROBE.none,
      batch_limit: 0,
      bytes: 0,
      sort_key: 0,
      received_at: receivedAt.getTime(),
      due_at: null,
      list_key: null,
      key_hash: null,
      chain_key: null,
      concurrency_key: null,
      throttle_key: null,
    },
  };
}

/**
 * Creates the jobs of a new event together with its row. Where this process could start a job at once, the insert
 * also takes its lease, and the handler gets the event from memory.
 */
@Injectable()
export class InsertRouterService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly registry: RegistryService,
    private readonly claims: ClaimRepository,
    private readonly notifier: WorkNotifier,
  ) {}

  /** Its result must be passed to `dispatchJobs`, also if the insert fails. */
  routeRows(rows: readonly NewRow[]): RoutedInsert {
    const snapshot = this.registry.peekSnapshot();
    const { claimant } = this.notifier;
    const lease = generateLease();
    const reservedLaneIds: string[] = [];
    const distinctRoutes = new Map<string, InsertRoute>();
    const tenantIds = new Map<string, string>();

    const routes = rows.map((row): InsertRoute | undefined => {
      if (!snapshot || row.status !== 'pending' || isShortened(row.type)) return undefined;
      const plan = snapshot.getPlan(row.source, row.type);
      // Only a worker, whose snapshot is known to be current, decides that a job is parked or an event is unhandled.
      if (plan.run.length === 0 || plan.parked.length > 0) return undefined;
      const tenantId = tenantIds.getOrInsertComputed(`${row.source} ${row.tenant}`, () =>
        getTenantId(row.source, row.tenant),
      );
      const isClaimable =
        row.key_hash === null && !snapshot.isTenantPaused(tenantId) && getContentBytes(row) <= MAX_CLAIMED_BYTES;
      const claims = plan.run.map(({ queueId, limits }) => {
        const isReserved = isClaimable && isUnlimited(limits) && claimant?.reserve(queueId + tenantId) === true;
        if (isReserved) reservedLaneIds.push(queueId + tenantId);
        return isReserved;
      });
      return distinctRoutes.getOrInsertComputed(`${plan.digest}${tenantId}${claims.join()}`, () => ({
        revision: lease + distinctRoutes.size,
        isClaimed: claims.includes(true),
        progress: JSON.stringify({ handlers: plan.run.map(({ name }) => ({ name, state: 'waiting', attempts: 0 })) }),
        jobs: plan.run.map((route, ordinal): NewJob => {
          const job = createJob(route, ordinal, tenantId, plan.digest);
          return claims[ordinal]
            ? { ...job, state: 'running', lease, claims: 1, dueInMs: this.settings.worker.leaseMs }
            : job;
        }),
      }));
    });
    return { rows, routes, reservedLaneIds, claimant, lease, startedAt: performance.now() };
  }

  /** Starts the claimed jobs of the rows that were inserted, and announces the others. */
  dispatchJobs(
    { rows, routes, reservedLaneIds, claimant, lease, startedAt }: RoutedInsert,
    result: InsertResult | undefined,
  ): void {
    const claimed: ClaimedJob[] = [];
    const listKeys = new Set<string>();
    for (const [index, row] of rows.entries()) {
      const [id, route] = [result?.insertions[index], routes[index]];
      if (typeof id !== 'number' || row.status !== 'pending') continue;
      if (!route) listKeys.add(LIST_KIND.unrouted);
      for (const job of route?.jobs ?? []) {
        if (job.lease === 0) listKeys.add(getEntryListKey(job.lane, job.hasKeyFunctions));
        else claimed.push(toClaimedJob(row, id, result?.receivedAt as Date, route as InsertRoute, job));
      }
    }
    claimant?.accept(reservedLaneIds, claimed, startedAt);
    this.notifier.notifyLists(listKeys);
    // A failed insert may have committed. If this write fails too, the lease expires by itself.
    if (!result && reservedLaneIds.length > 0) this.claims.expireLease(lease).catch(() => undefined);
  }
}
