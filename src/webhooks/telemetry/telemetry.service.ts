import { Inject, Injectable } from '@nestjs/common';
import { getErrorMessage } from '../common/text.js';
import { SECOND } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { Envelope } from '../events/content.js';
import type { HandlerProgress } from '../events/progress.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import type { VerificationFailure } from '../providers/core/request-types.js';
import { ActivityService } from './activity.service.js';
import { MetricsService } from './metrics.service.js';
import { Tracing, type EventLabels } from './tracing.js';

export type RejectionReason = VerificationFailure['reason'] | BodyFailureReason | 'unavailable' | 'rejected';

/** Why a request's body could not be read. */
export type BodyFailureReason = 'too-large' | 'overloaded' | 'slow' | 'consumed';

const describeEvent = ({ id, source, event_id: eventId, type }: EventLabels): string =>
  `event ${id} (${source} ${type} ${eventId})`;

/** Records the logs, metrics and traces of requests and events. None of its methods throws. */
@Injectable()
export class TelemetryService {
  private readonly tracing = new Tracing();

  constructor(
    private readonly log: WebhooksLogger,
    private readonly activity: ActivityService,
    private readonly metrics: MetricsService,
    @Inject(SETTINGS) private readonly settings: Settings,
  ) {}

  recordReceived(source: string, storedCount: number, duplicateCount: number): void {
    this.count(source, 'received', storedCount);
    this.count(source, 'duplicate', duplicateCount);
  }

  /** `original` is the stored event whose id the delivery has. */
  recordConflict(original: EventLabels): void {
    this.count(original.source, 'conflict', 1);
    this.log.warn(
      `conflict ${original.source}`,
      `A delivery has the id of ${describeEvent(original)} and different content. It is stored as a conflict, and runs only ` +
        'if accepted: see "webhook-inbox conflicts". If the sender reuses ids, set the id option of the source.',
    );
  }

  recordRejection(source: string, reason: RejectionReason, detail: string, tenant?: string): void {
    this.activity.recordRejection({ source, tenant, reason, detail });
    this.metrics.getInstruments()?.refused.add(1, { source, reason });
    const level = reason === 'unavailable' || reason === 'consumed' ? 'error' : 'warn';
    this.log[level](`rejected ${source} ${reason}`, `Rejected a request to source "${source}": ${detail}.`);
  }

  recordResponse(source: string, outcome: 'accepted' | 'duplicate' | 'rejected' | 'refused', durationMs: number): void {
    this.metrics.getInstruments()?.responseDuration.record(durationMs / SECOND, { source, outcome });
  }

  recordAttempt(
    event: EventLabels,
    handler: string,
    { state, attempts }: HandlerProgress,
    durationMs: number,
    error: unknown,
  ): void {
    const { source } = event;
    const outcome = state === 'waiting' || state === 'dead' ? 'failed' : state;
    this.metrics.getInstruments()?.handlerDuration.record(durationMs / SECOND, { source, handler, outcome });
    if (outcome === 'failed') this.activity.count(source, 'failed', 1);
    if (state !== 'waiting') return;
    this.log.warn(
      `failed ${handler}`,
      `${handler} failed on ${describeEvent(event)}, attempt ${attempts}, and will run again: ${getErrorMessage(error)}`,
    );
  }

  /** The event failed outside any handler, and will be retried. */
  recordRetry(event: EventLabels, error: string): void {
    this.log.warn(`retry ${event.source}`, `The ${describeEvent(event)} failed and will be retried: ${error}`);
  }

  recordFinished(event: EventLabels, status: WebhookStatus, error: string): void {
    this.metrics.getInstruments()?.handled.add(1, { source: event.source, status });
    if (status === 'succeeded') this.activity.count(event.source, status, 1);
    if (status !== 'dead') return;
    this.count(event.source, 'dead', 1);
    this.log.error(`dead ${event.source}`, `The ${describeEvent(event)} is dead: ${error}`);
    const { id, event_id: eventId, source, tenant, type } = event;
    const callOnDead = async (): Promise<unknown> =>
      this.settings.onDead?.({ id, eventId, source, tenant: tenant || undefined, type, error });
    callOnDead().catch((failure: unknown) => this.log.logFailure('run onDead', failure));
  }

  recordReconciled(source: string, foundCount: number): void {
    this.count(source, 'found', foundCount);
    if (foundCount > 0)
      this.log.warn(`found ${source}`, `Reconciliation found ${foundCount} events that "${source}" never delivered.`);
  }

  getCurrentTrace(): Envelope['trace'] {
    return this.tracing.getRequestTrace();
  }

  traceHandler(event: EventLabels, handler: string, link: Envelope['trace'], run: () => Promise<void>): Promise<void> {
    return this.tracing.traceHandler(event, handler, link, run);
  }

  private count(
    source: string,
    metric: 'received' | 'duplicate' | 'conflict' | 'dead' | 'found',
    amount: number,
  ): void {
    if (amount === 0) return;
    this.activity.count(source, metric, amount);
    this.metrics.getInstruments()?.[metric].add(amount, { source });
  }
}
