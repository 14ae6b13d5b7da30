import { Inject, Injectable } from '@nestjs/common';
import { PagedTask } from '../common/paged-task.js';
import { PollingLoop } from '../common/polling-loop.js';
import { MINUTE } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { END_OF_PREFIX, LIST_KIND, parseLaneId } from '../events/job-lists.js';
import { hasKeyFunctions } from '../events/registration.js';
import { WorkNotifier } from '../events/work-notifier.js';
import { BacklogRepository } from '../repositories/backlog.repository.js';
import { JobListRepository } from '../repositories/job-list.repository.js';
import { PermitRepository } from '../repositories/permit.repository.js';
import { KeyResolverService } from '../worker/key-resolver.service.js';
import { RescuerService } from '../worker/rescuer.service.js';
import { RouterService } from '../worker/router.service.js';
import { WAIT_LIST_KINDS, WakerService } from '../worker/waker.service.js';
import { WorkerService } from '../worker/worker.service.js';

const POLL_INTERVAL_MS = 500;
const SCAN_PAGE_SIZE = 200;
/** A lane with a backlog fills a page, so this many backlogs of one queue are passed in each poll. */
const MAX_PAGES_PER_QUEUE = 4;
const DUE_PAGE_SIZE = 500;
/** Retries that fall due close together share a query. */
const DUE_GRANULARITY_MS = 10;

/**
 * Passes notifications to the part of the worker that acts on them, and finds the work that no notification
 * announces: retries, expired leases, and jobs whose notification was lost. An idle poll is one query.
 */
@Injectable()
export class PollerService {
  private readonly loop: PollingLoop;
  private readonly tasks: Record<'route' | 'promote' | 'rescue' | 'unpark' | 'supersede' | 'cleanPermits', PagedTask>;
  /** By queue id. */
  private readonly resolvers = new Map<string, PagedTask>();
  /** Where each scan of lists continues, by the prefix that it covers. */
  private readonly cursors = new Map<string, string>();
  private readonly dueTimers = new Map<number, NodeJS.Timeout>();
  private permitsCleanedAt = performance.now();
  private isStarted = false;

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly backlog: BacklogRepository,
    private readonly lists: JobListRepository,
    private readonly worker: WorkerService,
    private readonly waker: WakerService,
    private readonly resolver: KeyResolverService,
    private readonly notifier: WorkNotifier,
    private readonly logger: WebhooksLogger,
    permits: PermitRepository,
    router: RouterService,
    rescuer: RescuerService,
  ) {
    let permitCursor: string | undefined;
    this.tasks = {
      route: this.createPagedTask('route new events', () => router.routeNewEvents()),
      promote: this.createPagedTask('requeue due jobs', () => this.promoteDueJobs()),
      rescue: this.createPagedTask('recover expired leases', () => rescuer.rescueExpiredJobs()),
      unpark: this.createPagedTask('route parked jobs', () => router.routeDueParkedJobs()),
      supersede: this.createPagedTask('record superseded jobs', () => router.finishSupersededJobs()),
      cleanPermits: this.createPagedTask('delete expired permits', async () => {
        permitCursor = await permits.deleteFreePermits(permitCursor ?? '', DUE_PAGE_SIZE);
        return permitCursor !== undefined;
      }),
    };
    this.loop = new PollingLoop(
      () => this.poll().then(() => POLL_INTERVAL_MS),
      (error) => {
        logger.logFailure('poll for waiting jobs', error);
        return POLL_INTERVAL_MS;
      },
    );
  }

  get isIdle(): boolean {
    return this.getPagedTasks().every((task) => task.isIdle) && this.waker.isIdle && this.worker.isIdle;
  }

  start(): void {
    const { scheduler } = this.worker;
    for (const queue of scheduler.queues.values()) {
      if (!hasKeyFunctions(queue.handler.limits)) continue;
      this.resolvers.set(
        queue.id,
        this.createPagedTask('compute flow control keys', () => this.resolver.resolveKeys(queue)),
      );
    }
    this.isStarted = true;
    this.waker.isDebounceHeld = (queueId) =>
      this.tasks.route.isBehind || this.resolvers.get(queueId)?.isBehind === true;
    this.waker.start(scheduler);
    this.notifier.on('lists', (listKeys) => this.handleLists(listKeys));
    this.notifier.on('due', (delayMs) => this.schedulePromotion(delayMs));
    this.loop.start();
  }

  async stop(): Promise<void> {
    this.isStarted = false;
    for (const timer of this.dueTimers.values()) clearTimeout(timer);
    await Promise.all([this.loop.stop(), this.waker.stop(), ...this.getPagedTasks().map((task) => task.stop())]);
  }

  /** Queries for all kinds of work. With `ignoresTimers`, it also reads lists that wait for a known time. */
  async poll(ignoresTimers = false): Promise<void> {
    const { tasks } = this;
    const summary = await this.backlog.summarizeWork([...this.settings.sources.keys()]);
    if (summary.hasUnroutedEvents) tasks.route.request();
    if (summary.hasDueJobs) tasks.promote.request();
    if (summary.hasExpiredLeases) tasks.rescue.request();
    if (summary.hasDueParkedJobs) tasks.unpark.request();
    if (performance.now() - this.permitsCleanedAt > MINUTE) {
      this.permitsCleanedAt = performance.now();
      tasks.cleanPermits.request();
    }
    if (!summary.hasListedJobs) return;
    const { scheduler } = this.worker;
    if (ignoresTimers) for (const queue of scheduler.queues.values()) scheduler.resume(queue);
    await this.scanReadyLists();
    await this.scanOtherLists(ignoresTimers);
  }

  private handleLists(listKeys: readonly string[], isForced = false): void {
    if (!this.isStarted || listKeys.length === 0) return;
    const laneIds: string[] = [];
    for (const listKey of listKeys) {
      const kind = listKey[0] ?? '';
      if (kind === LIST_KIND.ready) laneIds.push(listKey.slice(1));
      else if (kind === LIST_KIND.unresolved)
        this.resolvers.get(parseLaneId(listKey.slice(1)).queueId)?.request(this.tasks.route.isBehind);
      else if (kind === LIST_KIND.superseded) this.tasks.supersede.request();
      else if (WAIT_LIST_KINDS.includes(kind)) this.waker.addList(listKey, isForced);
      else this.tasks.route.request();
    }
    if (laneIds.length > 0) this.worker.addBacklog(laneIds);
  }

  /** Skips from lane to lane through the index, so its cost depends on the number of queues and not on the backlog. */
  private async scanReadyLists(): Promise<void> {
    const { scheduler } = this.worker;
    let [after, queuePrefix, pageCount]: [string, string, number] = [LIST_KIND.ready, '', 0];
    for (;;) {
      const page = await this.lists.scanListKeys([{ after, prefix: LIST_KIND.ready }], SCAN_PAGE_SIZE);
      this.worker.addBacklog(
        [...new Set(page)].map((listKey) => listKey.slice(1)),
        true,
      );
      const last = page[SCAN_PAGE_SIZE - 1];
      const { queueId } = parseLaneId(last?.slice(1) ?? '');
      const prefix = LIST_KIND.ready + queueId;
      if (prefix !== queuePrefix) {
        // The previous queue was read to its end unless it used up its pages.
        if (pageCount < MAX_PAGES_PER_QUEUE) this.cursors.delete(queuePrefix);
        [queuePrefix, pageCount] = [prefix, 0];
      }
      if (last === undefined) return;
      const cursor = this.cursors.get(prefix) ?? '';
      after = pageCount === 0 && cursor > last ? cursor : last;
      if (scheduler.queues.get(queueId)?.isPaused === false && ++pageCount < MAX_PAGES_PER_QUEUE) continue;
      this.cursors.set(prefix, after);
      after = prefix + END_OF_PREFIX;
    }
  }

  /** One page of each kind, so that every list is read in turn. */
  private async scanOtherLists(isForced: boolean): Promise<void> {
    const unresolved = [...this.resolvers.keys()].map((queueId) => LIST_KIND.unresolved + queueId);
    const prefixes = [...unresolved, LIST_KIND.superseded, ...WAIT_LIST_KINDS];
    const ranges = prefixes.map((prefix) => ({ prefix, after: this.cursors.get(prefix) ?? prefix }));
    const listKeys = await this.lists.scanListKeys(ranges, SCAN_PAGE_SIZE);
    for (const prefix of WAIT_LIST_KINDS) {
      this.cursors.set(prefix, listKeys.filter((listKey) => listKey.startsWith(prefix))[SCAN_PAGE_SIZE - 1] ?? prefix);
    }
    this.handleLists([...new Set(listKeys)], isForced);
  }

  private async promoteDueJobs(): Promise<boolean> {
    const listKeys = await this.lists.promoteDueJobs(DUE_PAGE_SIZE);
    this.notifier.notifyLists(listKeys);
    return listKeys.length === DUE_PAGE_SIZE;
  }

  /** Later retries are left to the poll. */
  private schedulePromotion(delayMs: number): void {
    if (!this.isStarted || delayMs > 2 * POLL_INTERVAL_MS) return;
    const dueAt = Math.ceil((performance.now() + delayMs + 1) / DUE_GRANULARITY_MS) * DUE_GRANULARITY_MS;
    this.dueTimers.getOrInsertComputed(dueAt, () =>
      setTimeout(() => {
        this.dueTimers.delete(dueAt);
        this.tasks.promote.request();
      }, dueAt - performance.now()),
    );
  }

  private createPagedTask(action: string, step: () => Promise<boolean>): PagedTask {
    return new PagedTask(step, (error) => this.logger.logFailure(action, error));
  }

  private getPagedTasks(): PagedTask[] {
    return [...Object.values(this.tasks), ...this.resolvers.values()];
  }
}
