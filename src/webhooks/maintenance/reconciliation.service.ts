import { Inject, Injectable } from '@nestjs/common';
import { Semaphore } from '../common/semaphore.js';
import { withErrorPrefix } from '../common/text.js';
import { MINUTE } from '../common/time.js';
import { checkReconcileOptions, DEFAULT_EVERY_MS, DEFAULT_OVERLAP_MS } from '../config/reconcile-options.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { ReconciliationError } from '../errors/reconciliation.error.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type { Source } from '../interfaces/source.interface.js';
import { runOptionCallback } from '../providers/clients/run-abortable.js';
import type { ReconcileOptions } from '../providers/core/types.js';
import { StateRepository } from '../repositories/state.repository.js';
import { PollTrackerService } from './poll-tracker.service.js';
import { RetentionService } from './retention.service.js';
import { ScheduledTask } from './scheduled-task.js';
import {
  describeErrorChain,
  TenantPollService,
  type ReconcileRequest,
  type Reconciliation,
} from './tenant-poll.service.js';

const MAX_CONCURRENT_TENANTS = 4;

/** Schedules the polls of each source for the events that its provider never delivered. */
@Injectable()
export class ReconciliationService {
  private readonly tasks = new Map<string, ScheduledTask>();

  constructor(
    private readonly state: StateRepository,
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly tenantPolls: TenantPollService,
    private readonly trackers: PollTrackerService,
    private readonly retention: RetentionService,
    log: WebhooksLogger,
  ) {
    for (const source of settings.sources.values()) {
      const options = source.provider.options.reconcile;
      if (!options) continue;
      withErrorPrefix(`WebhooksModule: source "${source.name}"`, () => checkReconcileOptions(options));
      const task = new ScheduledTask(state, {
        name: `reconcile:${source.name}`,
        everyMs: options.everyMs ?? DEFAULT_EVERY_MS,
        leaseMs: settings.worker.leaseMs,
        run: (signal) => this.pollSource(source, {}, signal),
        onError: (error) => log.logFailure(`reconcile "${source.name}"`, error),
      });
      this.tasks.set(source.name, task);
    }
  }

  /** The names of the sources that have `reconcile`. */
  get sources(): string[] {
    return [...this.tasks.keys()];
  }

  start(): void {
    for (const task of this.tasks.values()) task.start();
  }

  async stop(): Promise<void> {
    await Promise.all([...this.tasks.values()].map((task) => task.stop()));
  }

  /** Polls now. A tenant whose poll failed has `error` in its result. */
  async reconcileSource(name: string, request: ReconcileRequest = {}): Promise<Reconciliation[]> {
    const source = this.settings.sources.get(name);
    const task = this.tasks.get(name);
    if (!source || !task) throw new WebhookInputError(`There is no source "${name}" with reconcile.`);
    if (request.since) {
      const retentionCutoff = await this.retention.getRetentionCutoff((await this.state.readDatabaseTime()).getTime());
      if (request.since.getTime() < retentionCutoff) {
        throw new WebhookInputError(
          `Rows from before ${new Date(retentionCutoff).toISOString()} are not kept, so older events could run twice. Reconcile from a later time.`,
        );
      }
    }
    // A poll of one tenant must not postpone the scheduled poll of the others.
    const nextRunDelayMs = request.tenant === undefined ? undefined : await this.getScheduledDelayMs(source);
    return task
      .runNow((signal) => this.pollSource(source, request, signal), nextRunDelayMs)
      .catch((error: unknown) => {
        throw new ReconciliationError(`Could not reconcile source "${name}": ${describeErrorChain(error)}`, {
          cause: error,
        });
      });
  }

  /** Returns the sources whose `reconcile.tenants` has `tenant`. */
  async listSourcesOfTenant(tenant: string): Promise<string[]> {
    const signal = AbortSignal.timeout(MINUTE);
    const names: string[] = [];
    for (const name of this.sources) {
      const tenants = await listTenants(this.settings.sources.get(name)?.provider.options.reconcile?.tenants, signal);
      if (tenants.includes(tenant)) names.push(name);
    }
    return names;
  }

  private async getScheduledDelayMs({ name, provider }: Source): Promise<number> {
    const lastListedAt = (await this.state.readState<number>(`listed:${name}`)) ?? 0;
    const now = (await this.state.readDatabaseTime()).getTime();
    return Math.max(lastListedAt + (provider.options.reconcile?.everyMs ?? DEFAULT_EVERY_MS) - now, 0);
  }

  /** Settles only after every tenant's poll has, because the lease is released then. */
  private async pollSource(source: Source, request: ReconcileRequest, signal: AbortSignal): Promise<Reconciliation[]> {
    const { tenants, startAt, overlapMs = DEFAULT_OVERLAP_MS } = source.provider.options.reconcile as ReconcileOptions;
    const listedAt = (await this.state.readDatabaseTime()).getTime();
    const polledTenants = request.tenant === undefined ? await listTenants(tenants, signal) : [request.tenant];

    // A tenant that the previous listing lacked starts from that listing, so that its earlier events do not run.
    const lastListedAt = (await this.state.readState<number>(`listed:${source.name}`)) ?? -Infinity;
    const firstPollTime = (startAt ?? (await this.state.readConfiguredAt(source.name))).getTime();
    const earliestPollTime = Math.max(firstPollTime, lastListedAt - overlapMs);
    const limiter = new Semaphore(MAX_CONCURRENT_TENANTS);
    const tracker = this.trackers.startTracking(source.name, listedAt);
    const polls = polledTenants.map((tenant) =>
      limiter.run(() => this.tenantPolls.pollTenant(source, tenant, earliestPollTime, { ...request, tracker }, signal)),
    );
    await Promise.allSettled(polls);
    await tracker.stop();
    // Throws if a tenant's state was not saved. Recording the listing would then move that tenant's start.
    const results = await Promise.all(polls);
    if (request.tenant === undefined) await this.state.writeState(`listed:${source.name}`, listedAt);
    return results;
  }
}

async function listTenants(
  tenants: ReconcileOptions['tenants'] = [undefined],
  signal: AbortSignal,
): Promise<(string | undefined)[]> {
  const listed = typeof tenants === 'function' ? await runOptionCallback('tenants', tenants, signal) : tenants;
  if (typeof listed !== 'object' || listed === null) throw new Error('reconcile.tenants() must return an array.');
  return [...new Set(listed)];
}
