import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime, joinKeyParts } from '../core/fields.js';
import { fill, generateId, jsonRequest, SAMPLE_TIME } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';

export const lemonsqueezy = defineProvider(() => ({
  name: 'lemonsqueezy',
  ...bodyHmac({ header: 'x-signature' }),
  idsFromBodyHash: true,
  type: ({ payload }) => payload?.meta?.event_name,
  orderingKey: ({ payload }) => joinKeyParts(payload?.data?.id, [payload?.data?.type, payload?.data?.id]),
  occurredAt: ({ payload }) => asTime(payload?.data?.attributes?.updated_at),
  rank: getRankFromType,
  searchKeys: createSearchKeys(
    'data.id',
    'data.attributes.customer_id',
    'data.attributes.order_id',
    'data.attributes.subscription_id',
  ),
  // A license key, and signed URLs that need no login.
  secretFields: [
    'key',
    'receipt',
    'invoice_url',
    'update_payment_method',
    'customer_portal',
    'customer_portal_update_subscription',
  ],
  compose(event, url) {
    const attributes = { status: 'paid', total: 2000, updated_at: SAMPLE_TIME.toISOString() };
    const sample = {
      meta: { event_name: 'order_created' },
      data: { type: 'orders', id: event.id ?? generateId(), attributes },
    };
    return jsonRequest(url, fill(event, sample, { type: 'meta.event_name' }));
  },
}));
