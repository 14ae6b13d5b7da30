import { Inject, Injectable } from '@nestjs/common';
import { SECOND } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type { EventDetail, EventFilter, EventSummary } from '../interfaces/management.interface.js';
import type { AdminIdentity } from '../interfaces/webhooks-options.interface.js';
import { parseCursor, toCursor } from '../management/event-filter.js';
import { matchesEvent } from '../management/event-mutation.service.js';
import { WebhooksService } from '../management/webhooks.service.js';
import { RoutesService } from '../receiver/routes.service.js';
import { EventRepository } from '../repositories/event.repository.js';
import { StateRepository } from '../repositories/state.repository.js';
import { HandlerRegistry } from '../worker/handler-registry.service.js';
import type { Feed, Related, StoredRequest } from './api-types.js';
import { canSeeTenant } from './caller.js';
import { READ_BUDGET_MS } from './query-schemas.js';
import { redactAuditEntry, redactDetail } from './redaction.js';
import { createErrorResponse, omitUnserializablePayload, requireFound } from './responses.js';
import type { AuditEntry } from '../interfaces/audit.interface.js';

/** An event gets its time before it is committed, so the newest interval can still gain events. */
const FEED_LAG_MS = SECOND;
const FEED_PAGE_SIZE = 200;
const RELATED_PAGE_SIZE = 50;

type WithDates<Response> = Omit<Response, 'events'> & { events: EventSummary[] };

/** The views of events that only the admin API has. Another tenant's event is reported as missing. */
@Injectable()
export class EventLookupService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly service: WebhooksService,
    private readonly events: EventRepository,
    private readonly state: StateRepository,
    private readonly routes: RoutesService,
    private readonly handlers: HandlerRegistry,
  ) {}

  async getEventWithHistory(
    caller: AdminIdentity,
    id: number,
  ): Promise<EventDetail & { history: AuditEntry[]; asOf: Date }> {
    // Before the event is read, so that a change in between fails the precondition.
    const asOf = new Date((await this.state.readDatabaseTime()).getTime() + 1);
    const event = await this.getEvent(caller, id);
    const { entries } = await this.service.listAuditLog({ event: id });
    return { ...event, history: entries.map((entry) => redactAuditEntry(caller, entry)), asOf };
  }

  async readFeed(filter: EventFilter, requestCursor: string | undefined): Promise<WithDates<Feed>> {
    const now = (await this.state.readDatabaseTime()).getTime();
    const { after = { at: now, id: 0 } } = parseCursor(requestCursor);
    const to = new Date(now - FEED_LAG_MS);
    const cursor = toCursor(after);
    const page = { cursor, to, order: 'oldest', limit: FEED_PAGE_SIZE, budgetMs: READ_BUDGET_MS } as const;
    const { events, next } = await this.service.list({ ...filter, ...page });
    const endCursor = to.getTime() > after.at ? toCursor({ at: to.getTime(), id: 0 }) : cursor;
    return { events, next: next ?? endCursor, more: next !== undefined };
  }

  async listRelated(caller: AdminIdentity, id: number): Promise<WithDates<Related>> {
    const event = requireFound((await this.service.list({ id, tenant: caller.tenant })).events[0], 'event', id);
    const { source, tenant, orderingKey, receivedAt } = event;
    const matchingHandlers = this.handlers.all.filter((handler) => matchesEvent(handler, event));
    const handlers = [...new Set(matchingHandlers.map(({ name }) => name))];
    if (!orderingKey) return { events: [], more: false, handlers };

    const cursor = toCursor({ at: receivedAt.getTime(), id });
    const options = { source, tenant, orderingKey, cursor, limit: RELATED_PAGE_SIZE, budgetMs: READ_BUDGET_MS };
    const pages = await Promise.all(
      (['newest', 'oldest'] as const).map((order) => this.service.list({ ...options, order })),
    );
    const getEventTime = (other: EventSummary): number => (other.occurredAt ?? other.receivedAt).getTime();
    const events = [event, ...pages.flatMap((page) => page.events)]
      .filter((other) => other.tenant === tenant)
      .sort((left, right) => getEventTime(left) - getEventTime(right) || left.id - right.id);
    return { events, more: pages.some(({ next }) => next), handlers };
  }

  async getStoredRequest(caller: AdminIdentity, id: number): Promise<StoredRequest> {
    const { event, rawBody } = await this.getEventWithBody(caller, id);
    const source = this.settings.sources.get(event.source);
    if (!source) throw new WebhookInputError(`The source "${event.source}" of event ${id} is no longer configured.`);
    const { eventId, type, tenant, headers, payload } = event;
    return {
      source: source.name,
      provider: source.provider.definition.name,
      path: this.routes.getPattern(source).replace(':tenant', () => encodeURIComponent(tenant ?? '')),
      eventId,
      type,
      tenant,
      headers: headers as Record<string, string>,
      payload,
      body: rawBody?.toString('base64'),
    };
  }

  /** `rawBody` is absent if the bytes were not stored, or may contain a signature. */
  async getEventWithBody(caller: AdminIdentity, id: number): Promise<{ event: EventDetail; rawBody?: Buffer }> {
    const event = await this.getEvent(caller, id);
    if (event.cleared) throw createErrorResponse(410, `The payload of event ${id} was ${event.cleared}.`);
    const body = (await this.events.readEvent(id))?.body;
    const canShowBody = body && this.settings.sources.get(event.source)?.provider.canShowBody(body);
    return { event, rawBody: canShowBody ? body : undefined };
  }

  private async getEvent(caller: AdminIdentity, id: number): Promise<EventDetail> {
    const event = await this.service.get(id);
    const visibleEvent = requireFound(canSeeTenant(caller, event?.tenant) ? event : undefined, 'event', id);
    return redactDetail(caller, omitUnserializablePayload(visibleEvent));
  }
}
