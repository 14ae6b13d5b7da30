import { createGocardlessList, type GocardlessCredentials } from '../clients/gocardless-events.js';
import { composeBatch, splitBatch } from '../core/batches.js';
import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, asTime, createFieldOmitter, joinTypeParts } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

export const gocardless = defineProvider<unknown, GocardlessCredentials>((options) => ({
  name: 'gocardless',
  ...bodyHmac({ header: 'webhook-signature' }),
  events: (request) => splitBatch(request, 'events'),
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => joinTypeParts(payload?.resource_type, payload?.action),
  // Only a partner's events have `links.organisation`.
  tenant: ({ payload }) => payload?.links?.organisation,
  // `resource_type` is plural, and the name of its link is singular.
  orderingKey: ({ payload }) => payload?.links?.[asText(payload.resource_type)?.replace(/s$/, '') ?? ''],
  occurredAt: ({ payload }) => asTime(payload?.created_at),
  rank: getRankFromType,
  searchKeys: createSearchKeys(
    ...['payment', 'mandate', 'subscription', 'refund', 'payout', 'customer', 'billing_request'].map(
      (name) => `links.${name}`,
    ),
  ),
  // These describe the resource and its notifications at the time of delivery.
  stableContent: createFieldOmitter('resource_metadata', 'customer_notifications'),
  poll: createGocardlessList(options),
  compose(event, url) {
    const sample = {
      created_at: getSampleTime(event).toISOString(),
      resource_type: 'payments',
      action: 'confirmed',
      links: { payment: getSampleObjectId(event, 'PM') },
    };
    const [resourceType, action] = event.type?.split('.') ?? [];
    const createElement = (): unknown => {
      const payload: unknown = fill({ ...event, type: resourceType }, sample, { id: 'id', type: 'resource_type' });
      return fill({ payload, type: action }, sample, { type: 'action' });
    };
    return jsonRequest(url, composeBatch(event, 'events', createElement));
  },
}));
