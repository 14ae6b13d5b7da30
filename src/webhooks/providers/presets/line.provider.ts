import { composeBatch, splitBatch } from '../core/batches.js';
import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getFirstText } from '../core/describers.js';
import { asTime, createFieldOmitter, withValueAt } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

/** `secret` is the channel secret. The payload is one element of `events`, with the request's `destination`. */
export const line = defineProvider(() => ({
  name: 'line',
  ...bodyHmac({ header: 'x-line-signature', encoding: 'base64' }),
  handshake: (request) => (request.json().events.length === 0 ? { status: 200 } : undefined),
  events: (request) =>
    splitBatch(request, 'events').map(({ payload, position }) => ({
      payload: withValueAt(payload, 'destination', request.json().destination),
      position,
    })),
  id: ({ payload }) => payload?.webhookEventId,
  type: ({ payload }) => payload?.type,
  tenant: ({ payload }) => payload?.destination,
  orderingKey: ({ payload }) => getFirstText(payload?.source, ['groupId', 'roomId', 'userId']),
  occurredAt: ({ payload }) => asTime(payload?.timestamp),
  searchKeys: createSearchKeys('source.userId', 'source.groupId', 'message.id'),
  stableContent: createFieldOmitter('deliveryContext', 'replyToken'),
  secretFields: ['replyToken', 'nonce'],
  compose(event, url) {
    const sample = {
      type: 'message',
      timestamp: getSampleTime(event).getTime(),
      source: { type: 'user', userId: getSampleObjectId(event, 'U') },
      message: { type: 'text', id: '1', text: 'Hello' },
      deliveryContext: { isRedelivery: false },
    };
    const body = composeBatch(event, 'events', () => fill(event, sample, { id: 'webhookEventId', type: 'type' }));
    return jsonRequest(url, body);
  },
}));
