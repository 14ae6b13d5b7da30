import { Injectable } from '@nestjs/common';
import { IdleDeadline } from '../common/idle-deadline.js';
import { computeDigest, toIndexKey } from '../common/index-keys.js';
import { awaitAll } from '../common/promises.js';
import { getErrorMessage } from '../common/text.js';
import { MINUTE } from '../common/time.js';
import { PermanentFailure } from '../errors/handler.errors.js';
import type { Content } from '../events/content.js';
import { parseEnvelope, toWebhook, type EventColumns } from '../events/stored-event.js';
import type { Source } from '../interfaces/source.interface.js';
import { TooManyEventsError } from '../providers/core/event-limit.js';
import { WebhookRequest } from '../providers/core/request.js';
import type { WebhookHeaders } from '../providers/core/request-types.js';
import type { HttpResponse, ProviderEvent } from '../providers/core/types.js';
import type { NewRow } from '../repositories/event-insert.repository.js';
import { TelemetryService } from '../telemetry/telemetry.service.js';
import { runBeforeAccept, type Decision } from './before-accept.js';
import { DeduplicatorService } from './deduplicator.service.js';
import { getDeliveryRecordKey, getRecordedHeader } from './delivery-records.js';
import { createRowBuilder } from './event-rows.js';
import { EventWriterService } from './event-writer.service.js';
import { LivemodeFilterService } from './livemode-filter.service.js';
import { SearchKeyService } from './search-key.service.js';
import { getStorableHeaders } from './storable-headers.js';

export interface IngestionOutcome {
  outcome: 'accepted' | 'duplicate' | 'rejected';
  /** The response that `beforeAccept` returned. */
  response?: HttpResponse;
}

export interface VerifiedRequest {
  source: Source;
  tenant?: string | undefined;
  request: WebhookRequest;
  signingSecret?: string;
}

/** The events of one request. Their rows are built first, so that no change by `beforeAccept` to a payload is stored. */
interface Batch {
  source: Source;
  events: ProviderEvent[];
  headers: WebhookHeaders;
  request: WebhookRequest | undefined;
  signingSecret?: string;
  rows: NewRow[];
  buildRow: (event: ProviderEvent) => NewRow;
}

const describeParseError = (error: unknown): string => `The request could not be read: ${getErrorMessage(error)}`;

/** Stores delivered, polled and ingested events. No returned promise settles while one of its writes is pending. */
@Injectable()
export class IngestionService {
  constructor(
    private readonly writer: EventWriterService,
    private readonly deduplicator: DeduplicatorService,
    private readonly livemodeFilter: LivemodeFilterService,
    private readonly searchKeys: SearchKeyService,
    private readonly telemetry: TelemetryService,
  ) {}

  async ingestRequest(verified: VerifiedRequest, deadline: IdleDeadline): Promise<IngestionOutcome> {
    let batch: Batch;
    try {
      batch = this.parseRequest(verified);
    } catch (error) {
      if (error instanceof TooManyEventsError) throw error;
      return this.storeUnparsed(verified, describeParseError(error), deadline);
    }
    // Parsing time grows with the event count, and is no sign of a stalled database.
    if (batch.events.length > 1) deadline.recordProgress();
    await this.prepareRows(batch, deadline);
    return this.storeBatch(batch, await this.getDecisions(batch, deadline), deadline);
  }

  /** Parses a stored unparsed request again. Throws `PermanentFailure` only if parsing or `beforeAccept` fails. */
  async parseStoredRequest(source: Source, event: EventColumns, stored: Content): Promise<void> {
    const envelope = parseEnvelope(stored);
    const { tenant } = toWebhook(event, envelope);
    const content = stored.body ?? Buffer.alloc(0);
    const isQuery = envelope.unread?.method === 'GET';
    const request = isQuery
      ? new WebhookRequest('GET', `?${content.toString()}`, envelope.headers, Buffer.alloc(0))
      : new WebhookRequest('POST', '', envelope.headers, content);
    const deadline = new IdleDeadline(MINUTE);
    const batch = await Promise.try(() => this.parseRequest({ source, tenant, request })).catch((error: unknown) => {
      throw new PermanentFailure(describeParseError(error), { cause: error });
    });
    await this.prepareRows(batch, deadline);
    const decisions = await this.getDecisions(batch, deadline).catch((error: unknown) => {
      throw new PermanentFailure(getErrorMessage(error), { cause: error });
    });
    const { outcome } = await this.storeBatch(batch, decisions, deadline);
    if (outcome === 'rejected')
      throw new PermanentFailure('The request can be read now, but beforeAccept rejected it.');
  }

  async ingestPolled(source: Source, event: ProviderEvent, headers: WebhookHeaders): Promise<IngestionOutcome> {
    const batch = this.createBatch(source, [event], headers);
    const deadline = new IdleDeadline(MINUTE);
    await this.prepareRows(batch, deadline);
    return this.storeBatch(batch, await this.getDecisions(batch, deadline), deadline);
  }

  /** Stores an event from the app's own code. Returns its row id, or `undefined` for a duplicate. */
  async ingestTrusted(
    source: Source,
    event: ProviderEvent,
    headers: WebhookHeaders,
    handled: boolean,
  ): Promise<number | undefined> {
    const row = createRowBuilder(
      source,
      { headers: getStorableHeaders(source.provider, headers) },
      this.searchKeys,
    )(event);
    return this.ingestRow(handled ? { ...row, status: 'succeeded' } : row);
  }

  /** Inserts `row` without comparing content. Returns its row id, or `undefined` for a duplicate. */
  ingestRow(row: NewRow): Promise<number | undefined> {
    return this.writer.write(row, new IdleDeadline(MINUTE));
  }

  /** Throws if the provider cannot parse the events, or if they are nested too deeply to be serialized. */
  private parseRequest({ source, tenant, request, signingSecret }: VerifiedRequest): Batch {
    const batch = this.createBatch(source, source.provider.read(request, tenant), request.headers, request);
    batch.signingSecret = signingSecret;
    return batch;
  }

  private createBatch(
    source: Source,
    events: ProviderEvent[],
    headers: WebhookHeaders,
    request?: WebhookRequest,
  ): Batch {
    const envelope = { headers: getStorableHeaders(source.provider, headers), trace: this.telemetry.getCurrentTrace() };
    const buildRow = createRowBuilder(source, envelope, this.searchKeys, {
      request: events.length === 1 ? request : undefined,
      isDelivered: request !== undefined,
    });
    return { source, events, headers, request, buildRow, rows: events.map(buildRow) };
  }

  /** Applies `dedupeByBody` and the livemode filter to `batch.rows`. */
  private async prepareRows(batch: Batch, deadline: IdleDeadline): Promise<void> {
    const { source, events, request } = batch;
    if (request && source.provider.options.dedupeByBody) {
      batch.rows = await this.buildFirstSeenRows(batch, request, deadline);
    }
    if (!source.provider.definition.livemode) return;
    for (const [index, event] of events.entries()) {
      const reason = await this.livemodeFilter.getDiscardReason(source, event, batch.signingSecret);
      if (reason) Object.assign(batch.rows[index] as NewRow, { status: 'discarded', last_error: reason });
    }
  }

  private async getDecisions({ source, events, rows, headers }: Batch, deadline: IdleDeadline): Promise<Decision[]> {
    if (!source.provider.options.beforeAccept) return [];
    const runnableEvents = events.map((event, index) => (rows[index]?.status === 'pending' ? event : undefined));
    return runBeforeAccept(source, runnableEvents, headers, deadline.remainingMs);
  }

  private async storeBatch(batch: Batch, decisions: Decision[], deadline: IdleDeadline): Promise<IngestionOutcome> {
    const { source, request } = batch;
    const accept = decisions.find((decision) => decision.accept)?.accept;
    const reject = decisions.find((decision) => decision.reject)?.reject;
    if (reject) batch.rows = batch.rows.filter((_row, index) => !decisions[index]?.reject);

    const counts = { stored: 0, duplicate: 0, conflict: 0 };
    try {
      await this.deduplicator.storeRows(source.provider, batch.rows, deadline, counts);
    } finally {
      if (request) this.telemetry.recordReceived(source.name, counts.stored, counts.duplicate);
    }
    if (reject && request) this.telemetry.recordRejection(source.name, 'rejected', 'beforeAccept rejected it');
    if (reject) return { outcome: 'rejected', response: reject };
    if (request) await this.recordDeliveryId(batch, deadline);
    return { outcome: counts.stored === 0 && batch.events.length > 0 ? 'duplicate' : 'accepted', response: accept };
  }

  private async recordDeliveryId({ source, events, headers }: Batch, deadline: IdleDeadline): Promise<void> {
    const header = getRecordedHeader(source.provider);
    const deliveryId = header && headers[header];
    if (!deliveryId) return;
    const tenant = source.provider.hasTenantInUrl ? events[0]?.tenant : undefined;
    await this.writer.insertIdempotencyRecord(getDeliveryRecordKey(source.name, tenant, deliveryId), '', deadline);
  }

  /** Assigns each event the id and type with which its body was first delivered, and thus the same unique key. */
  private buildFirstSeenRows(
    { source, events, buildRow }: Batch,
    request: WebhookRequest,
    deadline: IdleDeadline,
  ): Promise<NewRow[]> {
    return awaitAll(
      events.map(async (event, index) => {
        const key = computeDigest('body', source.name, event.tenant, request.bodyHash, String(index));
        const firstSeen = await this.writer.insertIdempotencyRecord(
          key,
          JSON.stringify([event.id, event.type]),
          deadline,
        );
        const [id, type] = JSON.parse(firstSeen) as [string, string];
        return buildRow({ ...event, id, type });
      }),
    );
  }

  /** A retry would have the same bytes, so the request is acknowledged and stored as `dead`. */
  private async storeUnparsed(
    { source, tenant, request }: VerifiedRequest,
    cause: string,
    deadline: IdleDeadline,
  ): Promise<IngestionOutcome> {
    const envelope = {
      headers: getStorableHeaders(source.provider, request.headers),
      unread: { method: request.method },
    };
    const id = `unread:${source.provider.getUnparsedIdentity(request)}`;
    const event = { id, type: 'unknown', payload: null, tenant, orderingKey: undefined, occurredAt: undefined };
    const buildRow = createRowBuilder(source, envelope, this.searchKeys, { request });
    const row: NewRow = { ...buildRow(event), status: 'dead', last_error: toIndexKey(cause) };
    const rowId = await this.writer.write(row, deadline);
    this.telemetry.recordReceived(source.name, rowId === undefined ? 0 : 1, rowId === undefined ? 1 : 0);
    if (rowId !== undefined) this.telemetry.recordFinished({ ...row, id: rowId }, 'dead', cause);
    return { outcome: rowId === undefined ? 'duplicate' : 'accepted' };
  }
}
