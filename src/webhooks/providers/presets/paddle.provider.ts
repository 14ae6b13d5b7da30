import { createPaddleList, type PaddleCredentials } from '../clients/paddle-events.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, asTime, createFieldOmitter } from '../core/fields.js';
import { listedHmac } from '../core/listed-hmac.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

export const paddle = defineProvider<unknown, PaddleCredentials>(({ reconcile }) => ({
  name: 'paddle',
  ...listedHmac({ header: 'paddle-signature', separator: ';', timeName: 'ts', signatureName: 'h1', joiner: ':' }),
  toleranceSeconds: 300,
  id: ({ payload }) => payload?.event_id,
  type: ({ payload }) => payload?.event_type,
  orderingKey: ({ payload }) => asText(payload?.data?.id),
  occurredAt: ({ payload }) => asTime(payload?.occurred_at),
  rank: getRankFromType,
  searchKeys: createSearchKeys(
    ...['id', 'customer_id', 'subscription_id', 'transaction_id'].map((name) => `data.${name}`),
  ),
  // A replayed notification has the same `event_id` and a new `notification_id`.
  stableContent: createFieldOmitter('notification_id'),
  // A client token, and the `management_urls`, which contain a session token.
  secretFields: ['token', 'update_payment_method', 'cancel'],
  poll: createPaddleList(reconcile),
  compose(event, url) {
    const data = { id: getSampleObjectId(event, 'txn_'), status: 'completed' };
    const sample = { event_type: 'transaction.completed', occurred_at: getSampleTime(event).toISOString(), data };
    return jsonRequest(url, fill(event, sample, { id: 'event_id', type: 'event_type' }));
  },
}));
