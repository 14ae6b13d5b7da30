import { createChargebeeList, type ChargebeeCredentials } from '../clients/chargebee-events.js';
import { basicAuth } from '../core/basic-auth.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, asTime, getValueAt, isRecord, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleUnixTime } from '../core/samples.js';
import type { EventFields } from '../core/types.js';
import { DAY } from '../../common/time.js';

/**
 * The key is the resource that the type is about. A key for the whole customer would let `skipStale` skip one
 * invoice's event because another invoice has a later one.
 */
function getOrderingKey({ payload, type }: EventFields): string | undefined {
  const content: unknown = payload?.content;
  if (!isRecord(content)) return undefined;
  const namedResource = Object.keys(content)
    .filter((name) => `_${type}`.includes(`_${name}_`))
    .toSorted((left, right) => right.length - left.length)[0];
  // `payment_succeeded`, `refund_initiated` and the like are about a transaction.
  const resource = namedResource ?? 'transaction';
  const id = asText(getValueAt(content[resource], 'id'));
  return id && `${resource}:${id}`;
}

/** `secret` is the `username:password` of the webhook's Basic authentication. */
export const chargebee = defineProvider<unknown, ChargebeeCredentials>(({ reconcile }) => ({
  name: 'chargebee',
  ...basicAuth(),
  retryWindowMs: 4 * DAY,
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => payload?.event_type,
  orderingKey: getOrderingKey,
  occurredAt: ({ payload }) => asTime(payload?.occurred_at),
  rank: getRankFromType,
  searchKeys: createSearchKeys(
    ...['customer', 'subscription', 'invoice', 'transaction'].map((name) => `content.${name}.id`),
    'content.invoice.customer_id',
  ),
  // These describe the delivery, not the event.
  stableContent: createFieldOmitter('webhook_status', 'webhook_failure_reason', 'webhooks'),
  poll: createChargebeeList(reconcile),
  compose(event, url) {
    const sample = {
      event_type: 'subscription_created',
      occurred_at: getSampleUnixTime(event),
      content: { subscription: { id: getSampleObjectId(event), status: 'active' } },
    };
    return jsonRequest(url, fill(event, sample, { id: 'id', type: 'event_type' }));
  },
}));
