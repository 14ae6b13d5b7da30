import { Injectable } from '@nestjs/common';
import { IdleDeadline } from '../common/idle-deadline.js';
import { getErrorMessage, sanitizeForLog } from '../common/text.js';
import { SECOND } from '../common/time.js';
import { WebhookResponseException } from '../http/webhook-response.exception.js';
import { IngestionService } from '../ingestion/ingestion.service.js';
import { findProvidersBySignatureHeader } from '../providers/catalog.js';
import { TooManyEventsError } from '../providers/core/event-limit.js';
import type { HttpResponse, VerificationFailure } from '../providers/core/types.js';
import { TelemetryService, type RejectionReason } from '../telemetry/telemetry.service.js';
import type { Delivery } from './delivery.js';
import { QuarantineWriterService } from './quarantine-writer.service.js';
import type { BodyError } from './raw-body.js';
import { VerifierService } from './verifier.service.js';

/**
 * From the last byte to the response, or from one committed page of events to the next. Strict senders time out soon
 * after.
 */
const RESPONSE_TIMEOUT_MS = 3 * SECOND;

const TOO_LARGE: HttpResponse = { status: 413, json: { statusCode: 413, message: 'Payload Too Large' } };
const INTERNAL_ERROR: HttpResponse = { status: 500, json: { statusCode: 500, message: 'Internal Server Error' } };

/** Describes the failure for the log, with a hint at its likely cause. */
function describeFailure({ source, tenant, request }: Delivery, { reason, detail }: VerificationFailure): string {
  const mayBeOtherProvider = reason === 'missing' || reason === 'malformed';
  const otherProviders = mayBeOtherProvider
    ? findProvidersBySignatureHeader(request.headers, source.provider.definition)
    : [];
  const hint =
    otherProviders.length > 0
      ? `; its headers look like those of ${otherProviders.join(' or ')}, so check the source's provider`
      : '';
  return detail + hint + (tenant === undefined ? '' : ` (tenant "${sanitizeForLog(tenant, 100)}")`);
}

/** Determines the response to a request. */
@Injectable()
export class ReceiverService {
  constructor(
    private readonly ingestion: IngestionService,
    private readonly verifier: VerifierService,
    private readonly quarantine: QuarantineWriterService,
    private readonly telemetry: TelemetryService,
  ) {}

  /** Throws a `WebhookResponseException` unless the signature is valid. */
  async authenticate(delivery: Delivery): Promise<void> {
    const deadline = new IdleDeadline(RESPONSE_TIMEOUT_MS, delivery.arrivedAt);
    const verdict = await this.runWithDeadline(
      delivery,
      deadline,
      this.verifier.verifyRequest(delivery, deadline),
      'checking the signature',
    );
    if (!verdict.valid) {
      await this.quarantine.quarantineRequest(delivery, verdict.reason);
      const response = delivery.source.provider.getResponse('refused', delivery.request);
      throw this.reject(delivery, verdict.reason, describeFailure(delivery, verdict), response);
    }
    delivery.handshake = verdict.handshake;
    delivery.signingSecret = verdict.signingSecret;
  }

  /** Returns a success response only once every event of the request is committed. */
  async accept(delivery: Delivery): Promise<HttpResponse> {
    const { source, request, handshake, arrivedAt } = delivery;
    if (handshake) return handshake;
    const deadline = new IdleDeadline(RESPONSE_TIMEOUT_MS, arrivedAt);
    const ingesting = this.ingestion.ingestRequest(delivery, deadline);
    const { outcome, response } = await this.runWithDeadline(delivery, deadline, ingesting, 'storing the event');
    this.telemetry.recordResponse(source.name, outcome, performance.now() - arrivedAt);
    if (outcome === 'rejected') return response as HttpResponse;
    const hasDuplicateResponse = outcome === 'duplicate' && source.provider.definition.answers?.duplicate;
    return (hasDuplicateResponse ? undefined : response) ?? source.provider.getResponse(outcome, request);
  }

  private async runWithDeadline<T>(
    delivery: Delivery,
    deadline: IdleDeadline,
    work: Promise<T>,
    operation: string,
  ): Promise<T> {
    delivery.reservation?.retainUntil(work);
    try {
      return await deadline.race(work);
    } catch (error) {
      if (error instanceof TooManyEventsError) {
        const json = { statusCode: 413, message: `Payload Too Large: ${error.message}` };
        throw this.reject(delivery, 'too-large', error.message, { status: 413, json });
      }
      const response = delivery.source.provider.getResponse('tryAgain', delivery.request);
      throw this.reject(delivery, 'unavailable', `${operation} failed: ${getErrorMessage(error)}`, response);
    }
  }

  /** Records a request whose body could not be read, and returns its response. */
  rejectBody(delivery: Delivery, { reason, message }: BodyError): WebhookResponseException {
    const permanentResponse = reason === 'too-large' ? TOO_LARGE : reason === 'consumed' ? INTERNAL_ERROR : undefined;
    return this.reject(
      delivery,
      reason,
      message,
      permanentResponse ?? delivery.source.provider.getResponse('tryAgain', delivery.request),
    );
  }

  private reject(
    { source, tenant, arrivedAt }: Delivery,
    reason: RejectionReason,
    detail: string,
    response: HttpResponse,
  ): WebhookResponseException {
    this.telemetry.recordRejection(source.name, reason, detail, tenant);
    this.telemetry.recordResponse(source.name, 'refused', performance.now() - arrivedAt);
    return new WebhookResponseException(response);
  }
}
