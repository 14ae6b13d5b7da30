import { Inject, Injectable } from '@nestjs/common';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { retryConflicts } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { getJobKey, type ClaimedJob, type Job } from '../events/job.js';
import { LIST_KIND, parseLaneId } from '../events/job-lists.js';
import { ClaimRepository } from '../repositories/claim.repository.js';
import { JobListRepository } from '../repositories/job-list.repository.js';
import { PermitRepository } from '../repositories/permit.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { ClaimPlan, type PlannedTask, type Selection } from './claim-plan.js';
import { Gates, getLimits, getRecheckMs } from './gates.js';
import type { Lane, Queue } from './queue.js';
import type { Demand, Scheduler } from './scheduler.js';
import { Task } from './task.js';

const MAX_PAGE_SIZE = 500;
const MAX_BATCH_READ = 4000;
/** Enough to see past a few jobs of an ordering key that turn out to be blocked. */
const MIN_KEY_DEPTH = 4;

export interface ClaimResult {
  /** Tasks for the slots that were granted. */
  startable: Task[];
  prefetched: Task[];
  /** Parts of tasks whose other jobs another process took first. */
  incomplete: Task[];
  /** The lists that jobs were moved to, or that have lost their first job. */
  changedLists: string[];
  readLanes: Lane[];
}

interface LaneRead {
  lane: Lane;
  listKey: string;
  limit: number;
  fromSortKey?: number;
  notificationCount: number;
}

/** Turns the scheduler's demands into tasks: reads the first jobs of each lane, plans the claim, and makes it. */
@Injectable()
export class ClaimerService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly database: DatabaseService,
    private readonly lists: JobListRepository,
    private readonly permits: PermitRepository,
    private readonly claims: ClaimRepository,
    private readonly registry: RegistryService,
  ) {}

  /** A process that loses a race for an ordering key or a permit reads again. */
  claimTasks(scheduler: Scheduler, demands: readonly Demand[]): Promise<ClaimResult> {
    return retryConflicts(
      (error) => this.database.worker.dialect.isUniqueViolation(error),
      () => this.attemptClaim(scheduler, demands),
    );
  }

  private async attemptClaim(scheduler: Scheduler, demands: readonly Demand[]): Promise<ClaimResult> {
    const requests = groupDemands(scheduler, demands);
    const reads = requests.flatMap((request) => request.reads);
    const pages = await this.lists.readLists(reads);
    const getPage = ({ listKey }: LaneRead): Job[] => pages.get(listKey) ?? [];
    const selections = requests.map(({ reads: own, ...request }): Selection => ({
      ...request,
      candidates: interleave(own.map(getPage)),
      hasMore: own.some((read) => getPage(read).length === read.limit),
    }));

    const plan = await this.createPlan(scheduler, selections);
    for (const selection of selections) plan.addSelection(selection);
    const claimedAt = performance.now();
    const result = this.toResult(plan, await this.executePlan(scheduler, plan), claimedAt, scheduler);

    for (const read of reads) updateLane(read, getPage(read), plan);
    result.readLanes = reads.map(({ lane }) => lane);
    for (const [queue, suspension] of plan.suspensions) {
      const maxDurationMs = suspension.reason === 'batch' ? Infinity : getRecheckMs(queue.handler);
      scheduler.suspend(queue, { ...suspension, durationMs: Math.min(suspension.durationMs, maxDurationMs) });
      const isNotified = reads.some(
        ({ lane, notificationCount }) => lane.queue === queue && lane.notificationCount !== notificationCount,
      );
      if (isNotified) scheduler.shortenSuspension(queue);
    }
    return result;
  }

  private async createPlan(scheduler: Scheduler, selections: readonly Selection[]): Promise<ClaimPlan> {
    const candidates = selections.flatMap((selection) => selection.candidates);
    const keys = [...new Set(candidates.flatMap((job) => job.key_hash ?? []))];
    const capacity = selections.reduce(
      (sum, { queue, slotCount, prefetchCount }) =>
        sum + slotCount * (queue.handler.limits.batch?.maxSize ?? 1) + prefetchCount,
      0,
    );
    const maxBatchSize = Math.max(...selections.map(({ queue }) => queue.handler.limits.batch?.maxSize ?? 0));
    const minDepth = scheduler.hasLimits ? MIN_KEY_DEPTH : 1;
    const depth = Math.max(Math.min(Math.ceil(capacity / keys.length), MAX_PAGE_SIZE), maxBatchSize, minDepth);
    // A lane that holds a granted slot is not stalled, whatever its handler has done lately.
    const queueIds = new Set([...scheduler.getOrderedQueueIds(), ...selections.map(({ queue }) => queue.id)]);
    const [registry, keyQueues, heldKeys] = await Promise.all([
      this.registry.getSnapshot(),
      this.lists.readKeyQueues(keys, [...queueIds], depth),
      this.lists.findHeldKeys(keys, this.registry.hasFormat1Workers),
    ]);

    const getQueue = (job: Job): Queue => scheduler.queues.get(parseLaneId(job.lane).queueId) as Queue;
    const jobs = [...candidates, ...keyQueues.values().flatMap((queued) => queued)];
    const limits = jobs.flatMap((job) => getLimits(getQueue(job).handler, job));
    const limitLists = new Set(limits.flatMap(({ listKey }) => listKey ?? []));
    const chainKeys = new Set(
      jobs.flatMap((job) => (getQueue(job).handler.limits.strictOrder ? (job.chain_key ?? []) : [])),
    );
    const [takenPermits, waitingJobs, chainHeads] = await Promise.all([
      this.permits.findTakenPermits([...new Set(limits.map(({ limitKey }) => limitKey))]),
      this.lists.readLists([...limitLists].map((listKey) => ({ listKey, limit: 1 }))),
      this.lists.readChains([...chainKeys], 1),
    ]);
    return new ClaimPlan({
      gates: new Gates({ takenPermits, waitingJobs, chainHeads, isTenantPaused: (id) => registry.isTenantPaused(id) }),
      keyQueues,
      heldKeys,
      queues: scheduler.queues,
      canTakeOverSlot: (queue, takenCount) => scheduler.canTakeOverSlot(queue, takenCount),
      nowMs: this.registry.nowMs,
      leaseMs: this.settings.worker.leaseMs,
    });
  }

  private async executePlan(scheduler: Scheduler, plan: ClaimPlan): Promise<ClaimedJob[]> {
    const moves = [...plan.moves.values()];
    if (plan.tasks.length === 0) return this.lists.moveJobs(moves).then(() => []);
    const { hasFormat1Workers } = this.registry;
    // A process of format 1 can retry and then run any event whose status is `pending`.
    const visibleTasks = plan.tasks.filter((task) => hasFormat1Workers || isVisibleAtOnce(scheduler, task));
    return this.claims.claimJobs({
      jobs: plan.tasks.flatMap(({ jobs }) => jobs),
      keyHolders: plan.keyHolders,
      visibleJobs: visibleTasks.flatMap(({ jobs }) => jobs),
      permits: plan.tasks.flatMap(({ permits }) => permits),
      moves,
      leaseMs: this.settings.worker.leaseMs,
      locksEventKeys: hasFormat1Workers,
    });
  }

  private toResult(
    plan: ClaimPlan,
    claimed: readonly ClaimedJob[],
    claimedAt: number,
    scheduler: Scheduler,
  ): ClaimResult {
    const byKey = new Map(claimed.map((claimedJob) => [getJobKey(claimedJob.job), claimedJob]));
    const changedLists = [...plan.moves.values()].flatMap(({ job, listKey }) =>
      job.key_hash === null ? listKey : [listKey, LIST_KIND.orderingKey + job.key_hash],
    );
    const result: ClaimResult = { startable: [], prefetched: [], incomplete: [], changedLists, readLanes: [] };
    for (const planned of plan.tasks) {
      const jobs = planned.jobs.flatMap((job) => byKey.get(getJobKey(job)) ?? []);
      if (!jobs[0]) continue;
      const throttlePermit = planned.permits.find(({ expiresInMs }) => expiresInMs !== undefined);
      const task = new Task(jobs[0].job.lane, jobs, claimedAt, throttlePermit);
      task.isVisible = isVisibleAtOnce(scheduler, planned);
      // A job that ran between the read and the claim may no longer belong with the others.
      const isAsPlanned =
        planned.jobs.every((job, index) => jobs[index]?.job.claims === job.claims + 1) &&
        jobs.length === planned.jobs.length;
      (isAsPlanned ? (planned.hasSlot ? result.startable : result.prefetched) : result.incomplete).push(task);
    }
    return result;
  }
}

/** Under load a job finishes before anyone could read its status, so the write is left to those that do not. */
function isVisibleAtOnce(scheduler: Scheduler, { jobs, hasSlot }: PlannedTask): boolean {
  const queue = scheduler.queues.get(parseLaneId(jobs[0]?.lane ?? '').queueId);
  return hasSlot && queue?.getPrefetchLimit(performance.now()) === 0;
}

function createRead(lane: Lane, count: number, maxCount = MAX_PAGE_SIZE): LaneRead {
  const { fromSortKey, notificationCount, extraPageSize } = lane;
  return {
    lane,
    listKey: LIST_KIND.ready + lane.id,
    limit: Math.min(count + extraPageSize, maxCount),
    fromSortKey,
    notificationCount,
  };
}

/** A batch may take jobs from several lanes of its queue, so those demands become one. */
function groupDemands(
  scheduler: Scheduler,
  demands: readonly Demand[],
): (Pick<Selection, 'queue' | 'slotCount' | 'prefetchCount'> & { reads: LaneRead[] })[] {
  return [...Map.groupBy(demands, ({ lane }) => lane.queue)].flatMap(([queue, group]) => {
    const { batch } = queue.handler.limits;
    if (!batch) {
      return group.map(({ lane, slotCount, prefetchCount }) => ({
        queue,
        slotCount,
        prefetchCount,
        reads: [createRead(lane, slotCount + prefetchCount)],
      }));
    }
    const slotCount = Math.min(
      group.reduce((sum, demand) => sum + demand.slotCount, 0),
      Math.ceil(MAX_PAGE_SIZE / batch.maxSize),
    );
    const lanes = new Set([...group.map(({ lane }) => lane), ...scheduler.getBacklogLanes(queue, batch.maxSize)]);
    const count = Math.min(slotCount * batch.maxSize, Math.ceil(MAX_BATCH_READ / lanes.size));
    const reads = [...lanes].map((lane) => createRead(lane, count, MAX_BATCH_READ));
    return [{ queue, slotCount, prefetchCount: 0, reads }];
  });
}

function interleave(pages: readonly Job[][]): Job[] {
  const length = Math.max(...pages.map((page) => page.length));
  return pages.length === 1
    ? (pages[0] as Job[])
    : Array.from({ length }, (_, index) => pages.flatMap((page) => page[index] ?? [])).flat();
}

function updateLane(
  { lane, limit, fromSortKey, notificationCount }: LaneRead,
  page: readonly Job[],
  plan: ClaimPlan,
): void {
  const movedCount = page.filter((job) => plan.moves.has(getJobKey(job))).length;
  const firstRemaining = page.find((job) => !plan.isDecided(job));
  const isFull = page.length === limit;
  lane.extraPageSize = isFull && movedCount * 2 > page.length ? Math.min(2 * limit, MAX_PAGE_SIZE) : 0;
  lane.fromSortKey = isFull ? (firstRemaining ?? page.at(-1))?.sort_key : undefined;
  const isDrained = !isFull && !firstRemaining && fromSortKey === undefined;
  lane.drainedAt = isDrained ? performance.now() : -Infinity;
  if (isDrained && lane.notificationCount === notificationCount) lane.hasBacklog = false;
}
