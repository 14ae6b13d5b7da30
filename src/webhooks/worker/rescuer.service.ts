import { Inject, Injectable } from '@nestjs/common';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { isRunnable } from '../events/progress.js';
import { ClaimRepository } from '../repositories/claim.repository.js';
import { TransitionService } from '../routing/transition.service.js';
import { assessCrash } from './crash-isolation.js';
import { HandlerRegistry } from './handler-registry.service.js';
import { recordCrash } from './job-result.js';

const PAGE_SIZE = 500;

/** Requeues the jobs whose leases have expired. */
@Injectable()
export class RescuerService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly claims: ClaimRepository,
    private readonly transitions: TransitionService,
    private readonly handlers: HandlerRegistry,
    private readonly logger: WebhooksLogger,
  ) {}

  /** Returns whether more may be left. */
  async rescueExpiredJobs(): Promise<boolean> {
    const expired = Map.groupBy(await this.claims.findExpiredJobs(PAGE_SIZE), ({ event }) => event);
    const count = await this.transitions.applyTransition([...expired.keys()], (draft) => {
      for (const { ordinal, lease } of expired.get(draft.event.id) ?? []) {
        const [job, entry] = [draft.jobs.get(ordinal), draft.progress.handlers[ordinal]];
        if (job?.lease !== lease) continue;
        const { crashes, isCause } = assessCrash(job);
        draft.jobChanges.set(ordinal, { crashes, batchLimit: job.batch_limit });
        if (!entry || !isRunnable(entry) || job.state === 'cancelled') continue;
        entry.isStarted = true;
        const { retry } = this.handlers.all.find(({ names }) => names.includes(entry.name)) ?? this.settings;
        if (isCause) recordCrash(entry, retry.attempts, draft.snapshot.details?.nowMs ?? 0);
      }
      return draft.jobChanges.size > 0;
    });
    if (count > 0) this.logger.warn('recovered', `${count} events will run again, since their leases expired.`);
    return count >= PAGE_SIZE / 2;
  }
}
