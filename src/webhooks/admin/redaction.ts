import type { AuditEntry } from '../interfaces/audit.interface.js';
import type { EventDetail, EventSummary } from '../interfaces/management.interface.js';
import type { AdminIdentity } from '../interfaces/webhooks-options.interface.js';
import { canSeeTenant, hasRole } from './caller.js';

export function redactSummaries<Page extends { events: EventSummary[] }>(caller: AdminIdentity, page: Page): Page {
  if (hasRole(caller, 'reader')) return page;
  return { ...page, events: page.events.map((event) => ({ ...event, error: undefined })) };
}

export function redactDetail(caller: AdminIdentity, event: EventDetail): EventDetail {
  if (hasRole(caller, 'reader')) return event;
  const handlers = event.handlers.map((handler) => ({
    ...handler,
    deferralReason: undefined,
    errors: handler.errors.map(({ attempt, at }) => ({ attempt, at, message: '' })),
  }));
  return { ...event, error: undefined, payload: undefined, unreadBody: undefined, headers: {}, handlers };
}

/** The filter and count of a change across tenants describe other tenants' events. */
export function redactAuditEntry(caller: AdminIdentity, entry: AuditEntry): AuditEntry {
  return canSeeTenant(caller, entry.tenant) ? entry : { ...entry, filter: {}, count: undefined };
}
