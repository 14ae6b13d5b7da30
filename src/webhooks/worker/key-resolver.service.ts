import { Injectable } from '@nestjs/common';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { ClaimedJob, Job } from '../events/job.js';
import { LIST_KIND } from '../events/job-lists.js';
import { WorkNotifier } from '../events/work-notifier.js';
import type { Webhook } from '../interfaces/webhook.interface.js';
import { asText } from '../providers/core/fields.js';
import { ClaimRepository } from '../repositories/claim.repository.js';
import { JobListRepository, type ResolvedJob } from '../repositories/job-list.repository.js';
import { MAX_BATCH_BYTES } from './claim-plan.js';
import { EventLoaderService, TransientLoadError } from './event-loader.service.js';
import { computeLimitKey } from './gates.js';
import type { Handler } from './handler-registry.service.js';
import type { Queue } from './queue.js';

const PAGE_SIZE = 500;

/** Calls the `key` functions of flow control, which only a process that has the handler can do, once for each job. */
@Injectable()
export class KeyResolverService {
  constructor(
    private readonly lists: JobListRepository,
    private readonly claims: ClaimRepository,
    private readonly loader: EventLoaderService,
    private readonly notifier: WorkNotifier,
    private readonly logger: WebhooksLogger,
  ) {}

  /** Resolves one page of the queue's jobs. Returns whether more may be left. */
  async resolveKeys(queue: Queue): Promise<boolean> {
    const page = await this.lists.readByPrefix(LIST_KIND.unresolved + queue.id, PAGE_SIZE);
    let bytes = 0;
    const jobs = page.filter((job, index) => (bytes += job.bytes) <= MAX_BATCH_BYTES || index === 0);
    if (jobs.length === 0) return false;
    const stored = new Map((await this.claims.readWithEvents(jobs)).map((claimed) => [claimed.job.event, claimed]));
    const resolved: ResolvedJob[] = [];
    for (const job of jobs)
      resolved.push(this.resolveJob(queue, job, await this.loadWebhook(queue.handler, stored.get(job.event))));
    await this.lists.saveKeys(resolved);
    this.notifier.notifyLists(resolved.map(({ listKey }) => listKey));
    return page.length === PAGE_SIZE || jobs.length < page.length;
  }

  /** Undefined for an event that cannot be read or fails the schema, which its execution reports. */
  private async loadWebhook(handler: Handler, claimed: ClaimedJob | undefined): Promise<Webhook | undefined> {
    if (!claimed) return undefined;
    try {
      return await this.loader.createWebhook(handler, claimed.event, await this.loader.loadContent(claimed.event));
    } catch (error) {
      if (error instanceof TransientLoadError) throw error;
      return undefined;
    }
  }

  private resolveJob({ id: queueId, handler, source }: Queue, job: Job, event: Webhook | undefined): ResolvedJob {
    const getKey = (kind: keyof Handler['keys']): string | undefined => {
      try {
        return event && asText(handler.keys[kind]?.(event));
      } catch (error) {
        this.logger.logFailure(`call ${kind}.key of ${handler.name}, so the event counts as having no key`, error);
        return undefined;
      }
    };
    // Events without a key share one limit, so that none escapes it.
    const getLimitKey = (kind: 'concurrency' | 'throttle'): string | null =>
      handler.keys[kind] ? computeLimitKey(handler, kind, getKey(kind)) : null;
    const debounceKey = getKey('debounce');
    const chainKey =
      debounceKey === undefined ? undefined : computeLimitKey(handler, 'debounce', source, event?.tenant, debounceKey);
    return {
      event: job.event,
      ordinal: job.ordinal,
      concurrency_key: getLimitKey('concurrency'),
      throttle_key: getLimitKey('throttle'),
      chain_key: chainKey ?? (handler.limits.strictOrder ? job.key_hash : null),
      listKey: chainKey === undefined ? LIST_KIND.ready + job.lane : LIST_KIND.debounce + queueId + chainKey,
    };
  }
}
