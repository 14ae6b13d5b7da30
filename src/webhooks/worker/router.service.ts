import { Inject, Injectable } from '@nestjs/common';
import { MINUTE } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { SUPERSEDED_LIST } from '../events/job-lists.js';
import { isUnfinishedStatus, type WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { BacklogRepository, type RoutedJob } from '../repositories/backlog.repository.js';
import { JobListRepository } from '../repositories/job-list.repository.js';
import { RegistryRepository } from '../repositories/registry.repository.js';
import type { EventDraft } from '../routing/event-draft.js';
import type { RegistrySnapshot } from '../routing/registry-snapshot.js';
import { RegistryService } from '../routing/registry.service.js';
import { TransitionService } from '../routing/transition.service.js';

const PAGE_SIZE = 250;
/**
 * If nearly all of the first hundreds of drafts survive a garbage collection, V8 allocates every later one in old space,
 * and a busy worker's heap doubles. So a process starts with a page of this size.
 */
const FIRST_PAGE_SIZE = 32;
const SCAN_PAGE_SIZE = 2000;

const isUnfinished = ({ event }: EventDraft): boolean => isUnfinishedStatus(event.status);

/** An event with one of these statuses has jobs left if a process of storage format 1 finished it. */
const JOBLESS_STATUSES: readonly WebhookStatus[] = ['succeeded', 'unhandled', 'discarded'];

function prepareRerouting(draft: EventDraft): boolean {
  draft.isSealed = JOBLESS_STATUSES.includes(draft.event.status);
  return draft.isSealed ? draft.jobs.size > 0 : isUnfinished(draft);
}

function needsRouting({ plan, state, source, type, status }: RoutedJob, registry: RegistrySnapshot): boolean {
  if (source === null || state === 'parked' || JOBLESS_STATUSES.includes(status)) return true;
  return state !== 'dead' && plan !== registry.getPlan(source, type).digest;
}

/** Creates the jobs of events that have none, and revises jobs when the workers' handlers change (G13). */
@Injectable()
export class RouterService {
  private format1SeenAt = -Infinity;
  private pageSize = FIRST_PAGE_SIZE;

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly backlog: BacklogRepository,
    private readonly lists: JobListRepository,
    private readonly registryRepository: RegistryRepository,
    private readonly registry: RegistryService,
    private readonly transitions: TransitionService,
  ) {}

  /** One page of events, which includes those that storage format 1 left. Returns whether more may be left. */
  async routeNewEvents(): Promise<boolean> {
    const { pageSize } = this;
    const ids = await this.backlog.findUnroutedEvents([...this.settings.sources.keys()], pageSize);
    this.growPageSize(ids);
    let hasFormat1Event = false;
    const count = await this.transitions.applyTransition(ids, (draft) => {
      const { lease = 0, dueInMs = null, isInKeyQueue } = draft.snapshot.details ?? {};
      // A process of format 1 may have claimed the event since it was found.
      const isUnrouted = lease === 0 ? isInKeyQueue || dueInMs !== null : (dueInMs ?? 0) <= 0;
      hasFormat1Event ||= draft.event.revision === 0;
      // Sealing takes a finished event out of its key's queue, where it would block the later jobs.
      draft.isSealed = !isUnfinished(draft);
      return Boolean(draft.isSealed ? isInKeyQueue : isUnrouted);
    });
    if (hasFormat1Event && performance.now() - this.format1SeenAt > MINUTE) {
      await this.registryRepository.expectFormat1Workers();
      this.format1SeenAt = performance.now();
    }
    return ids.length >= pageSize && count > 0;
  }

  /** Ends the wait of jobs whose handler has been missing for too long. */
  async routeDueParkedJobs(): Promise<boolean> {
    const ids = await this.backlog.findDueParkedEvents(PAGE_SIZE);
    return (await this.transitions.applyTransition(ids, isUnfinished)) === PAGE_SIZE;
  }

  /** Reads every job, and routes again the events whose jobs were made for another set of handlers. */
  async rerouteJobs(signal: AbortSignal): Promise<void> {
    for (let after = 0; !signal.aborted;) {
      const jobs = await this.backlog.scanJobs(after, SCAN_PAGE_SIZE);
      const registry = await this.registry.getSnapshot();
      const ids = [...new Set(jobs.filter((job) => needsRouting(job, registry)).map(({ event }) => event))];
      while (ids.length > 0 && !signal.aborted) {
        const page = ids.splice(0, this.pageSize);
        this.growPageSize(page);
        await this.transitions.applyTransition(page, prepareRerouting);
      }
      if (jobs.length < SCAN_PAGE_SIZE) return;
      // The page may have ended among the jobs of its last event.
      after = (jobs.at(-1) as RoutedJob).event - 1;
    }
  }

  /** Records one page of the jobs that `debounce` has superseded. Returns whether more may be left. */
  async finishSupersededJobs(): Promise<boolean> {
    const jobs = await this.lists.readByPrefix(SUPERSEDED_LIST, PAGE_SIZE);
    await this.transitions.applyTransition(
      jobs.map(({ event }) => event),
      ({ jobs: own, progress }) => {
        const superseded = [...own.values()].filter((job) => job.list_key === SUPERSEDED_LIST);
        for (const { ordinal } of superseded)
          Object.assign(progress.handlers[ordinal] ?? {}, { state: 'superseded', isStarted: true });
        return superseded.length > 0;
      },
    );
    return jobs.length === PAGE_SIZE;
  }

  private growPageSize(page: readonly number[]): void {
    this.pageSize = Math.min(this.pageSize + page.length, PAGE_SIZE);
  }
}
