import { DAY } from '../../common/time.js';
import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getFirstText, getLatestTime, getRankFromType } from '../core/describers.js';
import { generateDeliveryId } from '../core/event-ids.js';
import { asText, joinKeyParts, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';
import type { EventFields } from '../core/types.js';

/** These occur once for each `data.id`. Other types, such as `invoice.update`, repeat and are identified by their hash. */
const ONCE_PER_OBJECT = new Set(['charge.success', 'transfer.success', 'transfer.failed', 'transfer.reversed']);

const getEventId = ({ payload }: Pick<EventFields, 'payload'>): string | undefined =>
  ONCE_PER_OBJECT.has(payload?.event) ? joinKeyParts(payload.data?.id, [payload.event, payload.data?.id]) : undefined;

const REPEATED_TYPES = new Set(['charge.dispute.remind', 'subscription.disable', 'subscription.not_renew']);

/** Whether another event can have an equal body, as a second reminder or a second refund of the same amount can. */
function canRepeatBody(payload: EventFields['payload']): boolean {
  const isRefund = asText(payload?.event)?.startsWith('refund.');
  return isRefund ? !getFirstText(payload.data, ['id', 'refund_reference']) : REPEATED_TYPES.has(payload?.event);
}

/** `secret` is the API secret key. */
export const paystack = defineProvider(() => ({
  name: 'paystack',
  ...bodyHmac({ header: 'x-paystack-signature', algorithm: 'sha512' }),
  retryWindowMs: 4 * DAY,
  events(request) {
    const payload = request.json();
    return [{ payload, id: canRepeatBody(payload) ? generateDeliveryId() : undefined }];
  },
  id: getEventId,
  type: ({ payload }) => payload?.event,
  orderingKey: ({ payload }) =>
    getFirstText(payload?.data, ['reference', 'transaction_reference', 'transaction.reference', 'subscription_code']),
  occurredAt: ({ payload }) =>
    getLatestTime(['paid_at', 'updated_at', 'updatedAt'].map((name) => payload?.data?.[name])),
  rank: getRankFromType,
  searchKeys: createSearchKeys('data.reference', 'data.transaction_reference', 'data.customer.customer_code'),
  // The checkout's history, which can grow after the charge.
  stableContent: createFieldOmitter('data.log'),
  secretFields: ['authorization_code', 'email_token'],
  compose(event, url) {
    const data = {
      reference: getSampleObjectId(event),
      status: 'success',
      amount: 2000,
      currency: 'NGN',
      paid_at: getSampleTime(event).toISOString(),
    };
    const sample = { event: 'charge.success', data };
    return jsonRequest(url, fill(event, sample, { id: 'data.id', type: 'event', getCompositeId: getEventId }));
  },
}));
