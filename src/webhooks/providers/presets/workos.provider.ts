import { createWorkosList, type WorkosCredentials } from '../clients/workos-events.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime } from '../core/fields.js';
import { listedHmac, V1_HEADER_FORMAT } from '../core/listed-hmac.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

export const workos = defineProvider<unknown, WorkosCredentials>(({ reconcile }) => ({
  name: 'workos',
  ...listedHmac({ header: 'workos-signature', ...V1_HEADER_FORMAT, unit: 'milliseconds' }),
  toleranceSeconds: 180,
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => payload?.event,
  orderingKey: ({ payload }) => payload?.data?.id,
  occurredAt: ({ payload }) => asTime(payload?.created_at),
  rank: getRankFromType,
  searchKeys: createSearchKeys('data.id', 'data.user_id', 'data.organization_id', 'data.user.id'),
  poll: createWorkosList(reconcile),
  compose(event, url) {
    const data = { object: 'user', id: getSampleObjectId(event, 'user_'), email: 'user@example.com' };
    const sample = { event: 'user.created', created_at: getSampleTime(event).toISOString(), data };
    return jsonRequest(url, fill(event, sample, { id: 'id', type: 'event' }));
  },
}));
