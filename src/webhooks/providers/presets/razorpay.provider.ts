import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, asTime } from '../core/fields.js';
import { fill, generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleUnixTime } from '../core/samples.js';

export const razorpay = defineProvider(() => ({
  name: 'razorpay',
  ...bodyHmac({ header: 'x-razorpay-signature' }),
  // The id header is unsigned, and every body has a type, an entity and a time.
  dedupeByBody: true,
  id: ({ headers }) => headers['x-razorpay-event-id'],
  type: ({ payload }) => payload?.event,
  orderingKey({ payload, type }) {
    // An event can contain several entities; the prefix of its type names the main one.
    const names = [type.split('.', 1)[0], asText(payload?.contains?.[0])];
    return names.map((name) => asText(payload?.payload?.[name ?? '']?.entity?.id)).find(Boolean);
  },
  occurredAt: ({ payload }) => asTime(payload?.created_at),
  rank: getRankFromType,
  searchKeys: createSearchKeys(
    ...[
      'payment.entity.id',
      'payment.entity.order_id',
      'payment.entity.customer_id',
      'order.entity.id',
      'subscription.entity.id',
      'refund.entity.id',
    ].map((name) => `payload.${name}`),
  ),

  compose(event, url) {
    const sample = {
      entity: 'event',
      event: 'payment.captured',
      contains: ['payment'],
      payload: { payment: { entity: { id: getSampleObjectId(event, 'pay_'), amount: 2000, currency: 'INR' } } },
      created_at: getSampleUnixTime(event),
    };
    return jsonRequest(url, fill(event, sample, { type: 'event' }), {
      'x-razorpay-event-id': event.id ?? generateId(),
    });
  },
}));
