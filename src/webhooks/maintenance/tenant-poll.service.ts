import { Inject, Injectable } from '@nestjs/common';
import { computeDigest } from '../common/index-keys.js';
import { getErrorMessage, tryRead } from '../common/text.js';
import { MINUTE } from '../common/time.js';
import { DEFAULT_OVERLAP_MS } from '../config/reconcile-options.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getPollContext } from '../encryption/contexts.js';
import type { PollCounts } from '../interfaces/management.interface.js';
import type { Source } from '../interfaces/source.interface.js';
import type { EventReference, PollContext, ReconcileOptions } from '../providers/core/types.js';
import { StateRepository } from '../repositories/state.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { TelemetryService } from '../telemetry/telemetry.service.js';
import { EventPollService } from './event-poll.service.js';
import type { PollTracker } from './poll-tracker.service.js';
import { RetentionService } from './retention.service.js';

/**
 * A newer event may still be in flight, and its delivery can differ from the listed form, as in Stripe's API version.
 */
const BUILT_IN_LIST_LAG_MS = MINUTE;
/** Bounds the stored state. With more events to retry, the checkpoint stays where it is instead. */
const MAX_RETRIED_EVENTS = 100;
const MAX_ERROR_LENGTH = 500;
const MAX_CAUSE_DEPTH = 3;
const PROGRESS_INTERVAL_MS = 500;

/** The last poll of one source and tenant. Times are in milliseconds, by the database's clock. */
export interface Reconciliation extends PollCounts {
  source: string;
  tenant?: string;
  ranAt: number;
  since: number;
  /** Everything that the provider listed before this time is stored or in `skipped`. */
  checkpoint: number;
  /** The earliest poll time: no scheduled poll starts before it. */
  floor: number;
  /** Events before `checkpoint` whose payloads could not be fetched. The next poll retries them. */
  skipped?: EventReference[];
  error?: string;
  /** The latest span that could not be checked, because the provider or `retention` no longer keeps it. */
  gap?: { from: number; to: number };
}

export interface ReconcileRequest {
  /** Default: every tenant. */
  tenant?: string;
  /** Default: the checkpoint, less the overlap. */
  since?: Date;
  /** How long the provider's list may yield nothing. */
  timeoutMs?: number;
  onProgress?: (progress: Reconciliation) => void;
}

/** Polls one tenant of a source, and stores its checkpoint. */
@Injectable()
export class TenantPollService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly state: StateRepository,
    private readonly cipher: CipherService,
    private readonly poller: EventPollService,
    private readonly retention: RetentionService,
    private readonly registry: RegistryService,
    private readonly telemetry: TelemetryService,
    private readonly log: WebhooksLogger,
  ) {}

  /** Returns the last poll of each source and tenant, or only those of `tenant`. */
  async listLatestPolls(limit: number, tenant?: string): Promise<Reconciliation[]> {
    const sourceNames = [...this.settings.sources.values()]
      .filter(({ provider }) => provider.options.reconcile)
      .map(({ name }) => name);
    const polls = await (tenant === undefined
      ? this.state.listState<Reconciliation>('poll', limit)
      : Promise.all(sourceNames.map((source) => this.state.readState<Reconciliation>(getStateName(source, tenant)))));
    return polls
      .filter((poll) => poll !== undefined)
      .map((poll) => ({
        ...poll,
        error: poll.error && this.cipher.decryptTextForDisplay(poll.error, getPollContext(poll)),
      }));
  }

  /** The caller must hold the lease of the source's task. A failed poll has `error` in its result. */
  async pollTenant(
    source: Source,
    tenant: string | undefined,
    earliestPollTime: number,
    request: ReconcileRequest & { tracker: PollTracker },
    leaseSignal: AbortSignal,
  ): Promise<Reconciliation> {
    leaseSignal.throwIfAborted();
    const { telemetry, log } = this;
    const { fetch, overlapMs = DEFAULT_OVERLAP_MS } = source.provider.options.reconcile as ReconcileOptions;
    const builtInList = fetch ? undefined : source.provider.definition.poll;
    const stateName = getStateName(source.name, tenant);
    const ranAt = (await this.state.readDatabaseTime()).getTime();
    const previous = await this.state.readState<Reconciliation>(stateName);
    const { floor: pollStartTime = earliestPollTime, checkpoint = pollStartTime, gap } = previous ?? {};

    const scheduledSince = Math.max(checkpoint - overlapMs, pollStartTime);
    const requestedSince = request.since?.getTime() ?? scheduledSince;
    const retainedSince = Math.max(
      ranAt - (builtInList?.retentionMs ?? Infinity),
      await this.retention.getRetentionCutoff(ranAt),
    );
    const since = Math.max(requestedSince, retainedSince);
    // An empty window is still requested, so that wrong credentials are reported by the first poll.
    const until = Math.max(builtInList ? ranAt - BUILT_IN_LIST_LAG_MS : ranAt, since);
    const skipped = previous?.skipped?.filter(({ listedAt }) => listedAt >= retainedSince) ?? [];
    const result: Reconciliation = {
      source: source.name,
      tenant,
      ranAt,
      since,
      checkpoint,
      floor: pollStartTime,
      gap,
      skipped,
      checked: 0,
      found: 0,
    };
    const subject = `"${source.name}"${tenant === undefined ? '' : ` for the tenant "${tenant}"`}`;
    if (since > requestedSince) {
      result.gap = { from: requestedSince, to: since };
      const rangeText = [requestedSince, since].map((time) => new Date(time).toISOString()).join(' to ');
      log.error(
        `gap ${source.name}`,
        `Events of ${subject} from ${rangeText} are no longer kept, and cannot be reconciled.`,
      );
    }

    const errorMessages: string[] = [];
    const retries: EventReference[] = [];
    const skip: PollContext['skip'] = (event, reason, { retry }) => {
      errorMessages.push(`skipped event "${event.id}": ${reason}`);
      if (retry) retries.push(event);
    };
    const reportProgress = (): void =>
      void Promise.try(() => request.onProgress?.(result)).catch((error) => log.logFailure('run onProgress', error));
    const progressTimer = request.onProgress && setInterval(reportProgress, PROGRESS_INTERVAL_MS);
    const signal = AbortSignal.any([leaseSignal, request.tracker.addPoll(result)]);
    try {
      signal.throwIfAborted();
      const types = await this.getPolledTypes(source);
      const window = { since: new Date(since), until: new Date(until), idleTimeoutMs: request.timeoutMs };
      await this.poller.pollEvents({ source, tenant, ...window, types, signal, skipped, skip, counts: result });
      if (retries.length > MAX_RETRIED_EVENTS) throw new Error(`${retries.length} payloads could not be fetched`);
      result.skipped = retries;
      if (requestedSince <= scheduledSince) result.checkpoint = Math.max(Math.min(until, ranAt), checkpoint);
    } catch (error) {
      errorMessages.unshift(describeErrorChain(error));
    }
    clearInterval(progressTimer);
    request.tracker.removePoll(result);
    if (errorMessages.length > 0) {
      result.error = errorMessages.join('; ').slice(0, MAX_ERROR_LENGTH);
      if (!signal.aborted) log.error(`poll ${source.name}`, `Could not reconcile ${subject}: ${result.error}`);
    }
    telemetry.recordReconciled(source.name, result.found);
    const storedError = result.error && this.cipher.encryptText(result.error, getPollContext(result));
    await this.state.writeState(stateName, { ...result, error: storedError });
    return result;
  }

  /** Returns the type patterns to store, or `undefined` for all. */
  private async getPolledTypes({ name, provider }: Source): Promise<readonly string[] | undefined> {
    const { types, fetch } = provider.options.reconcile as ReconcileOptions;
    if (types || fetch || !provider.definition.poll?.listsUnsubscribedTypes) return types;
    const handlerTypes = (await this.registry.getSnapshot()).handlers
      .filter(({ sources }) => sources.includes(name))
      .flatMap(({ types: patterns }) => patterns);
    // Succeeding would move the checkpoint past events that a worker with handlers needs.
    if (handlerTypes.length === 0) throw new Error('the source has no handler; add one or set reconcile.types');
    return [...new Set(handlerTypes)];
  }
}

function getStateName(source: string, tenant: string | undefined): string {
  return `poll:${source}:${computeDigest(tenant)}`;
}

/** Appends the messages of the error's causes, because that of `fetch` is only "fetch failed". */
export function describeErrorChain(error: unknown): string {
  let description = getErrorMessage(error);
  for (let depth = 0, current = error; depth < MAX_CAUSE_DEPTH; depth++) {
    current = tryRead(() => (current as Error).cause);
    if (!current) break;
    const message = getErrorMessage(current);
    if (!description.includes(message)) description += `: ${message}`;
  }
  return description;
}
