import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime, joinKeyParts } from '../core/fields.js';
import { listedHmac, V1_HEADER_FORMAT } from '../core/listed-hmac.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleTime } from '../core/samples.js';
import type { EventFields } from '../core/types.js';

/** `created_at` distinguishes repetitions, such as an invitee who is marked as a no-show twice. */
function getEventId({ payload: body }: Pick<EventFields, 'payload'>): string | undefined {
  if (!body?.created_at) return undefined;
  return joinKeyParts(body.payload?.uri, [body.event, body.payload?.uri, body.created_at]);
}

/** `secret` is the subscription's signing key. */
export const calendly = defineProvider(() => ({
  name: 'calendly',
  ...listedHmac({ header: 'calendly-webhook-signature', ...V1_HEADER_FORMAT }),
  toleranceSeconds: 180,
  id: getEventId,
  type: ({ payload }) => payload?.event,
  orderingKey: ({ payload }) => payload?.payload?.uri,
  occurredAt: ({ payload }) => asTime(payload?.created_at),
  rank: getRankFromType,
  searchKeys: createSearchKeys('payload.uri', 'payload.email', 'payload.event'),
  // Each of these changes the booking without a login.
  secretFields: ['cancel_url', 'reschedule_url'],
  compose(event, url) {
    const payload = { email: 'user@example.com', status: 'active' };
    const sample = { event: 'invitee.created', created_at: getSampleTime(event).toISOString(), payload };
    return jsonRequest(url, fill(event, sample, { id: 'payload.uri', type: 'event', getCompositeId: getEventId }));
  },
}));
