import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime, joinKeyParts, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleUnixTime } from '../core/samples.js';

/** `secret` is the app's client secret. */
export const intercom = defineProvider(() => ({
  name: 'intercom',
  ...bodyHmac({ header: 'x-hub-signature', prefix: 'sha1=', algorithm: 'sha1' }),
  handshake: (request) => (request.json().topic === 'ping' ? { status: 200 } : undefined),
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => payload?.topic,
  tenant: ({ payload }) => payload?.app_id,
  orderingKey({ payload }) {
    const item = payload?.data?.item;
    return joinKeyParts(item?.id, [item?.type, item?.id]);
  },
  occurredAt: ({ payload }) => asTime(payload?.created_at),
  rank: getRankFromType,
  searchKeys: createSearchKeys('data.item.id', 'data.item.external_id', 'data.item.source.author.id'),
  stableContent: createFieldOmitter('delivery_attempts', 'delivery_status', 'delivered_at', 'first_sent_at'),
  compose(event, url) {
    const sample = {
      type: 'notification_event',
      topic: 'conversation.user.created',
      app_id: 'sample',
      created_at: getSampleUnixTime(event),
      data: { item: { type: 'conversation', id: getSampleObjectId(event) } },
    };
    return jsonRequest(url, fill(event, sample, { id: 'id', type: 'topic' }));
  },
}));
