import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

export const checkoutCom = defineProvider(() => ({
  name: 'checkoutCom',
  ...bodyHmac({ header: 'cko-signature' }),
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => payload?.type,
  // In a dispute, `data.id` is the dispute's id.
  orderingKey: ({ payload }) => payload?.data?.payment_id ?? payload?.data?.id,
  occurredAt: ({ payload }) => asTime(payload?.created_on ?? payload?.timestamp),
  rank: getRankFromType,
  searchKeys: createSearchKeys('data.id', 'data.payment_id', 'data.reference', 'data.customer.id'),
  stableContent: createFieldOmitter('_links'),
  compose(event, url) {
    const data = { id: getSampleObjectId(event, 'pay_'), amount: 2000, currency: 'USD' };
    const sample = { type: 'payment_captured', created_on: getSampleTime(event).toISOString(), data };
    return jsonRequest(url, fill(event, sample, { id: 'id', type: 'type' }));
  },
}));
