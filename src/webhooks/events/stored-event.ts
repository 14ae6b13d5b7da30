import { getErrorMessage } from '../common/text.js';
import { toDate } from '../common/time.js';
import type { Webhook } from '../interfaces/webhook.interface.js';
import { decodeText, getTextCharset } from '../providers/core/charset.js';
import { parseJson } from '../providers/core/json.js';
import type { Content, Envelope } from './content.js';
import type { ClaimedEvent } from './job.js';

export type EventColumns = Pick<
  ClaimedEvent,
  'source' | 'tenant' | 'event_id' | 'type' | 'ordering_key' | 'occurred_at' | 'received_at'
>;

export function parseEnvelope({ envelope }: Content): Envelope {
  return envelope === null ? { headers: {} } : (JSON.parse(envelope) as Envelope);
}

/** A new copy on each call, so that one handler's changes never reach another. */
export function parsePayload({ payload, body }: Content): unknown {
  if (payload !== null) return JSON.parse(payload);
  return body === null ? undefined : parseJson(decodeText(body));
}

/** Returns the body of an unparsed request for display. Bytes that are invalid in its charset become U+FFFD. */
export function getBodyText(content: Content): string {
  const { body } = content;
  if (body === null) return '';
  try {
    return decodeText(body, getTextCharset(body, parseEnvelope(content).headers['content-type']));
  } catch {
    return body.toString();
  }
}

export function toWebhook(row: EventColumns, { exact, headers }: Envelope, payload?: unknown): Webhook {
  return {
    id: exact?.id ?? row.event_id,
    type: exact?.type ?? row.type,
    source: row.source,
    tenant: exact?.tenant ?? (row.tenant || undefined),
    payload,
    occurredAt: row.occurred_at === null ? undefined : new Date(toDate(row.occurred_at)),
    receivedAt: new Date(toDate(row.received_at)),
    orderingKey: exact?.orderingKey ?? row.ordering_key ?? undefined,
    headers: { ...headers },
  };
}

export function describeLoadFailure(error: unknown): string {
  return `The stored event could not be loaded: ${getErrorMessage(error)}`;
}
