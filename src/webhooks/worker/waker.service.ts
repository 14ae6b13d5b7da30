import { Injectable } from '@nestjs/common';
import { PollingLoop } from '../common/polling-loop.js';
import { SECOND } from '../common/time.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { compareJobOrder, type Job } from '../events/job.js';
import { LIST_KIND, parseLaneId, parseLimitListKey, type ListKind } from '../events/job-lists.js';
import { WorkNotifier } from '../events/work-notifier.js';
import { JobListRepository } from '../repositories/job-list.repository.js';
import { PermitRepository } from '../repositories/permit.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { getMinRemainingMs, type LimitKind } from './gates.js';
import type { Scheduler } from './scheduler.js';

const MAX_LISTS_PER_PASS = 200;
const MAX_JOBS_PER_LIST = 500;
/** Lists past this are found again by the poller. */
const MAX_PENDING_LISTS = 50_000;

interface Move {
  job: Job;
  listKey: string;
}

export const WAIT_LIST_KINDS: readonly string[] = [
  LIST_KIND.orderingKey,
  LIST_KIND.strictOrder,
  LIST_KIND.concurrency,
  LIST_KIND.throttle,
  LIST_KIND.debounce,
  LIST_KIND.pausedTenant,
];

const toReady = (job: Job): Move => ({ job, listKey: LIST_KIND.ready + job.lane });

/**
 * Moves blocked jobs back to their ready lists when what they wait for is over. It only has to be timely: the claim
 * checks every condition again, and the poller scans each list in turn in case a notification was lost.
 */
@Injectable()
export class WakerService {
  /** Set while some jobs of a debounce key may not have reached its list, so that its newest one is not known. */
  isDebounceHeld: (queueId: string) => boolean = () => false;
  private scheduler!: Scheduler;
  private readonly dueLists = new Set<string>();
  /** When to read a list again, by `performance.now()`. */
  private readonly delayedLists = new Map<string, number>();
  private nextDelayedAt = Infinity;
  private isWorking = false;
  private readonly loop: PollingLoop;

  constructor(
    private readonly lists: JobListRepository,
    private readonly permits: PermitRepository,
    private readonly registry: RegistryService,
    private readonly notifier: WorkNotifier,
    logger: WebhooksLogger,
  ) {
    this.loop = new PollingLoop(
      () => this.runPass().finally(() => (this.isWorking = false)),
      (error) => {
        logger.logFailure('wake blocked jobs', error);
        return SECOND;
      },
    );
  }

  get isIdle(): boolean {
    return !this.isWorking && this.dueLists.size === 0;
  }

  start(scheduler: Scheduler): void {
    this.scheduler = scheduler;
    this.loop.start();
  }

  stop(): Promise<void> {
    return this.loop.stop();
  }

  /** A list that waits for a known time keeps that time, unless `isForced`. */
  addList(listKey: string, isForced = false): void {
    if (this.dueLists.size >= MAX_PENDING_LISTS || (!isForced && this.delayedLists.has(listKey))) return;
    this.delayedLists.delete(listKey);
    this.dueLists.add(listKey);
    this.loop.wakeIn(0);
  }

  private delayList(listKey: string, delayMs: number): void {
    if (this.delayedLists.size >= MAX_PENDING_LISTS) return;
    const dueAt = performance.now() + delayMs;
    this.delayedLists.set(listKey, dueAt);
    this.nextDelayedAt = Math.min(this.nextDelayedAt, dueAt);
  }

  private async runPass(): Promise<number> {
    this.isWorking = true;
    const now = performance.now();
    if (this.nextDelayedAt <= now) {
      this.nextDelayedAt = Infinity;
      for (const [listKey, dueAt] of this.delayedLists) {
        if (dueAt <= now) this.addList(listKey, true);
        else this.nextDelayedAt = Math.min(this.nextDelayedAt, dueAt);
      }
    }
    const listKeys = this.dueLists.values().take(MAX_LISTS_PER_PASS).toArray();
    for (const listKey of listKeys) this.dueLists.delete(listKey);
    const byKind = Map.groupBy(listKeys, (listKey) => listKey[0] as ListKind);
    const findMoves = (kind: ListKind, find: (keys: string[]) => Promise<Move[]>): Promise<Move[]> | [] => {
      const keys = byKind.get(kind);
      return keys ? find(keys) : [];
    };
    const found = await Promise.all([
      findMoves(LIST_KIND.orderingKey, (keys) => this.wakeOrderingKeys(keys)),
      findMoves(LIST_KIND.strictOrder, (keys) => this.wakeChains(keys)),
      findMoves(LIST_KIND.concurrency, (keys) => this.wakeLimits('concurrency', keys)),
      findMoves(LIST_KIND.throttle, (keys) => this.wakeLimits('throttle', keys)),
      findMoves(LIST_KIND.debounce, (keys) => this.wakeDebounced(keys)),
      findMoves(LIST_KIND.pausedTenant, (keys) => this.wakeTenants(keys)),
    ]);
    const moves = found.flat();
    for (let start = 0; start < moves.length; start += MAX_JOBS_PER_LIST) {
      await this.lists.moveJobs(moves.slice(start, start + MAX_JOBS_PER_LIST));
    }
    if (moves.length > 0)
      this.notifier.notifyLists(
        moves.map(({ listKey }) => listKey).filter((listKey) => listKey.startsWith(LIST_KIND.ready)),
      );
    return this.dueLists.size > 0 ? 0 : this.nextDelayedAt - performance.now();
  }

  private async wakeOrderingKeys(listKeys: string[]): Promise<Move[]> {
    const keys = listKeys.map((listKey) => listKey.slice(1));
    const queues = await this.lists.readKeyQueues(keys, this.scheduler.getOrderedQueueIds(), 1);
    const heads = [...queues.values()].flat().filter((job) => job.state === 'queued');
    const held = await this.lists.findHeldKeys(
      heads.map((job) => job.key_hash as string),
      this.registry.hasFormat1Workers,
    );
    return heads.filter((job) => !held.has(job.key_hash as string)).map(toReady);
  }

  /** Wakes the jobs of each key's earliest event, of which there is one for each `strictOrder` handler. */
  private async wakeChains(listKeys: string[]): Promise<Move[]> {
    const chains = await this.lists.readChains(
      listKeys.map((listKey) => listKey.slice(1)),
      8,
    );
    return [...chains.values()]
      .flatMap((jobs) =>
        jobs.filter((job) => job.event === jobs[0]?.event && job.list_key?.startsWith(LIST_KIND.strictOrder)),
      )
      .map(toReady);
  }

  private async wakeLimits(kind: LimitKind, listKeys: string[]): Promise<Move[]> {
    const own = listKeys.flatMap((listKey) => {
      const { queueId, limitKey } = parseLimitListKey(listKey);
      const queue = this.scheduler.queues.get(queueId);
      return queue && !queue.isPaused ? { listKey, limitKey, limits: queue.handler.limits } : [];
    });
    const taken = await this.permits.findTakenPermits(own.map(({ limitKey }) => limitKey));
    const reads = own.map(({ listKey, limitKey, limits }) => {
      const permits = taken.get(limitKey) ?? [];
      const freeCount = Math.max(Math.min((limits[kind]?.limit ?? Infinity) - permits.length, MAX_JOBS_PER_LIST), 0);
      const retryInMs = Math.min(getMinRemainingMs(permits), limits.throttle?.periodMs ?? Infinity);
      return { listKey, freeCount, retryInMs, limit: freeCount + 1 };
    });
    const waiting = await this.lists.readLists(reads);
    return reads.flatMap(({ listKey, freeCount, retryInMs }) => {
      const jobs = waiting.get(listKey) ?? [];
      // A concurrency list is woken by the completion that frees a permit.
      if (kind === 'throttle' && jobs.length > freeCount)
        this.delayList(listKey, freeCount === MAX_JOBS_PER_LIST ? 0 : retryInMs);
      return jobs.slice(0, freeCount).map(toReady);
    });
  }

  private async wakeDebounced(listKeys: string[]): Promise<Move[]> {
    const own = listKeys.filter((listKey) => {
      const { queueId } = parseLimitListKey(listKey);
      if (this.isDebounceHeld(queueId)) this.delayList(listKey, 50);
      return this.scheduler.queues.get(queueId)?.isPaused === false && !this.isDebounceHeld(queueId);
    });
    if (own.length === 0) return [];
    return [...(await this.lists.summarizeDebounceLists(own))].flatMap(([listKey, summary]) => {
      const { newest, released } = summary;
      // Until that job has an outcome, it is not known whether these are superseded.
      if (released.some((job) => job.state === 'running' || compareJobOrder(job, newest) > 0)) return [];
      const { periodMs = 0, maxWaitMs = 0 } =
        this.scheduler.queues.get(parseLaneId(newest.lane).queueId)?.handler.limits.debounce ?? {};
      const waitMs =
        Math.min(summary.lastReceivedAt + periodMs, summary.firstReceivedAt + maxWaitMs) - this.registry.nowMs;
      if (waitMs > 0) {
        this.delayList(listKey, waitMs);
        return [];
      }
      const overtaken = released.filter(
        (job) => job.list_key !== null && !job.list_key.startsWith(LIST_KIND.unresolved),
      );
      return [toReady(newest), ...overtaken.map((job) => ({ job, listKey }))];
    });
  }

  private async wakeTenants(listKeys: string[]): Promise<Move[]> {
    const registry = await this.registry.refresh();
    const resumed = listKeys.filter((listKey) => !registry.isTenantPaused(listKey.slice(1)));
    const waiting = await this.lists.readLists(resumed.map((listKey) => ({ listKey, limit: MAX_JOBS_PER_LIST })));
    for (const [listKey, jobs] of waiting) if (jobs.length === MAX_JOBS_PER_LIST) this.addList(listKey as string);
    return [...waiting.values()].flat().map(toReady);
  }
}
