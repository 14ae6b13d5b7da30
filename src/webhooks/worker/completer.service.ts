import { Inject, Injectable } from '@nestjs/common';
import { Batcher } from '../common/batcher.js';
import { sleep } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { SUPERSEDED_LIST } from '../events/job-lists.js';
import { isFinished } from '../events/progress.js';
import { WorkNotifier } from '../events/work-notifier.js';
import { JobListRepository } from '../repositories/job-list.repository.js';
import { createDraft, type EventDraft } from '../routing/event-draft.js';
import { TransitionService } from '../routing/transition.service.js';
import type { JobResult } from './job-result.js';
import type { Task } from './task.js';

const RETRY_DELAY_MS = 250;
/** Results that nothing waits for are collected for this long, so that they share a statement. */
const COALESCE_DELAY_MS = 50;

function applyResults(draft: EventDraft, results: readonly JobResult[]): boolean {
  // A job that has another lease by now belongs to another execution.
  const current = results.filter(({ claimed: { job } }) => draft.jobs.get(job.ordinal)?.lease === job.lease);
  for (const { claimed, entry, change } of current) {
    const { ordinal } = claimed.job;
    // A process of storage format 1 discards an event without cancelling its jobs.
    const isCancelled = draft.isDiscarded || draft.jobs.get(ordinal)?.state === 'cancelled';
    if (entry && !isCancelled) draft.progress.handlers[ordinal] = entry;
    draft.jobChanges.set(ordinal, isCancelled ? {} : change);
  }
  return current.length > 0;
}

/** A draft from the claim's own data, if these results finish the event. */
function createFinishedDraft(results: readonly JobResult[]): EventDraft | undefined {
  const isKnown = ({ entry, isCommitted }: JobResult): boolean =>
    entry !== undefined && isFinished(entry) && isCommitted !== undefined;
  const [{ claimed }] = results as [JobResult];
  if (!results.every(isKnown)) return undefined;
  const jobs = results.map(({ claimed: { job }, isCommitted }) => ({ ...job, committed: Number(isCommitted) }));
  const draft = createDraft({ event: claimed.event, jobs }, claimed.event.type, false);
  applyResults(draft, results);
  const isSameRevision = results.every((result) => result.claimed.event.revision === claimed.event.revision);
  return isSameRevision && draft.progress.handlers.every(isFinished) ? draft : undefined;
}

/** Records the results of executions, many to a statement, which also frees their ordering keys and permits. */
@Injectable()
export class CompleterService {
  private awaitedCount = 0;
  private readonly completions = new Batcher<readonly JobResult[]>({
    flush: (batch) => this.recordResults(batch.flat()),
    maxItems: 500,
    maxBytes: 500,
    getBytes: (results) => results.length,
    spacingMs: () => (this.awaitedCount > 0 ? 0 : COALESCE_DELAY_MS),
  });

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly transitions: TransitionService,
    private readonly lists: JobListRepository,
    private readonly notifier: WorkNotifier,
    private readonly logger: WebhooksLogger,
  ) {}

  /**
   * Tries for as long as the lease lasts, since giving up would run the handler again. Never rejects.
   * `isAwaited` means that other jobs wait for the ordering key, permit or slot that this frees.
   */
  async completeTask(task: Task, results: readonly JobResult[], isAwaited: boolean): Promise<void> {
    if (isAwaited) this.awaitedCount++;
    for (;;) {
      try {
        await this.completions.add(results);
        break;
      } catch (error) {
        this.logger.logFailure('record the results of handlers', error);
        if (performance.now() - task.renewedAt > this.settings.worker.leaseMs) break;
        await sleep(RETRY_DELAY_MS);
      }
    }
    if (isAwaited) this.awaitedCount--;
  }

  private async recordResults(results: readonly JobResult[]): Promise<void> {
    await this.supersedeDebouncedJobs(results);
    const byEvent = Map.groupBy(results, ({ claimed }) => claimed.event.id);
    const finished: EventDraft[] = [];
    const unfinishedIds: number[] = [];
    for (const [id, own] of byEvent) {
      const draft = createFinishedDraft(own);
      if (draft) finished.push(draft);
      else unfinishedIds.push(id);
    }
    const applyAfterRead = (ids: number[]): Promise<number> =>
      this.transitions.applyTransition(ids, (draft) => applyResults(draft, byEvent.get(draft.event.id) ?? []));
    await applyAfterRead(unfinishedIds);
    await applyAfterRead(await this.transitions.finishEvents(finished));
  }

  /** Before the result is recorded: otherwise the next newest job could be released in between. */
  private async supersedeDebouncedJobs(results: readonly JobResult[]): Promise<void> {
    const newest = results
      .filter(
        ({ entry, claimed: { job } }) =>
          entry && isFinished(entry) && job.chain_key !== null && job.chain_key !== job.key_hash,
      )
      .map(({ claimed }) => claimed.job);
    if (newest.length > 0 && (await this.lists.supersedeOlderJobs(newest)) > 0)
      this.notifier.notifyLists([SUPERSEDED_LIST]);
  }
}
