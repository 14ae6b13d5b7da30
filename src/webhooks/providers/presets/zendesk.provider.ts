import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getFirstText, getRankFromType } from '../core/describers.js';
import { asText, asTime, getValueAt } from '../core/fields.js';
import { fill, generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleNumericId, getSampleTime } from '../core/samples.js';

const INVOCATION_ID = 'x-zendesk-webhook-invocation-id';

/** The body of a trigger or automation is the user's own template, in which `id` can be the ticket's. */
const isZendeskEvent = (payload: unknown): boolean => asText(getValueAt(payload, 'type'))?.startsWith('zen:') ?? false;

export const zendesk = defineProvider(() => ({
  name: 'zendesk',
  ...bodyHmac({
    header: 'x-zendesk-webhook-signature',
    encoding: 'base64',
    timestamp: { header: 'x-zendesk-webhook-signature-timestamp', unit: 'iso', preamble: (time) => time },
  }),
  id: ({ payload, headers }) => (isZendeskEvent(payload) ? payload.id : undefined) ?? headers[INVOCATION_ID],
  type: ({ payload }) => asText(payload?.type) ?? 'trigger',
  orderingKey({ payload }) {
    if (isZendeskEvent(payload)) return payload.subject;
    const ticketId = getFirstText(payload, ['ticket.id', 'ticket_id']);
    return ticketId && `zen:ticket:${ticketId}`;
  },
  occurredAt: ({ payload }) => (isZendeskEvent(payload) ? asTime(payload.time) : undefined),
  rank: getRankFromType,
  searchKeys: createSearchKeys('detail.id', 'detail.requester_id', 'ticket.id', 'ticket_id'),
  compose(event, url) {
    const ticketId = String(getSampleNumericId(event));
    const sample = {
      type: 'zen:event-type:ticket.created',
      subject: `zen:ticket:${ticketId}`,
      time: getSampleTime(event).toISOString(),
      detail: { id: ticketId },
    };
    const { id = generateId(), payload } = event;
    const isTrigger = event.type === 'trigger' && payload !== undefined;
    const body: unknown = isTrigger ? payload : fill(event, sample, { type: 'type' });
    const bodyWithId = isZendeskEvent(body) ? fill({ id: event.id, payload: body }, sample, { id: 'id' }) : body;
    return jsonRequest(url, bodyWithId, { [INVOCATION_ID]: id });
  },
}));
