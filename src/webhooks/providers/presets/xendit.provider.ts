import { createSearchKeys, getFirstText, getRankFromType } from '../core/describers.js';
import { hashJson } from '../core/event-ids.js';
import { asTime, getValueAt, createFieldOmitter } from '../core/fields.js';
import { fill, generateId, jsonRequest } from '../core/outgoing.js';
import { plainToken } from '../core/plain-token.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

// In an envelope, `created` is the time of the delivery attempt.
const getStableContent = createFieldOmitter('created');

/** `secret` is the account's webhook verification token. */
export const xendit = defineProvider(() => ({
  name: 'xendit',
  ...plainToken('x-callback-token'),
  // Not the payment's id, which all events of that payment share.
  id: ({ payload, headers }) => headers['webhook-id'] ?? hashJson(getStableContent(payload)),
  // The older APIs send the object without an envelope.
  type: ({ payload }) => getFirstText(payload, ['event', 'status']) ?? 'callback',
  orderingKey: ({ payload }) => getFirstText(payload, ['data.id', 'data.payment_id', 'data.payment_request_id', 'id']),
  occurredAt: ({ payload }) => asTime(payload?.data?.updated ?? payload?.updated ?? payload?.created),
  rank: getRankFromType,
  searchKeys: createSearchKeys(
    'id',
    'external_id',
    'data.id',
    'data.payment_id',
    'data.reference_id',
    'data.customer_id',
  ),
  stableContent: getStableContent,
  compose(event, url) {
    const data = { payment_id: getSampleObjectId(event, 'py-'), status: 'SUCCEEDED', request_amount: 45000 };
    const sample = { event: 'payment.capture', created: getSampleTime(event).toISOString(), data };
    const type = getValueAt(event.payload, 'status') ? 'status' : 'event';
    return jsonRequest(url, fill(event, sample, { type }), { 'webhook-id': event.id ?? generateId() });
  },
}));
