import { bodyHmac } from '../core/body-hmac.js';
import { getRankFromType } from '../core/describers.js';
import { asText, parseLocalTime, joinKeyParts } from '../core/fields.js';
import { generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleNumericId } from '../core/samples.js';

const DELIVERY_ID = 'x-wc-webhook-delivery-id';
const TOPIC = 'x-wc-webhook-topic';
const HTML_ENTITIES: Record<string, string> = { '&amp;': '&', '&lt;': '<', '&gt;': '>', '&quot;': '"', '&#039;': "'" };

/** WooCommerce decodes these entities in the secret before it signs. */
const decodeEntities = (secret: string): string =>
  secret.replace(/&(amp|lt|gt|quot|#039);/g, (entity) => HTML_ENTITIES[entity] ?? entity);

/** The store's URL is in an unsigned header, so it is the tenant only if the `tenant` option returns it. */
export const woocommerce = defineProvider(() => ({
  name: 'woocommerce',
  ...bodyHmac({ header: 'x-wc-webhook-signature', encoding: 'base64', key: decodeEntities }),
  unsignedHandshake: ({ body }) =>
    /^webhook_id=\d{1,20}$/.test(body.toString('latin1', 0, 40)) ? { status: 200 } : undefined,
  idsFromBodyHash: true,
  // All deliveries in one second share a delivery id, and repeated actions, such as `product.deleted`, share a body.
  events: (request) => [
    {
      payload: request.json(),
      id: [request.headers[DELIVERY_ID], request.headers[TOPIC], request.bodyHash].join(':'),
    },
  ],
  type: ({ headers }) => headers[TOPIC],
  orderingKey: ({ payload, type }) => joinKeyParts(payload?.id, [type.split('.')[0], payload?.id]),
  occurredAt: ({ payload }) => parseLocalTime('Z', payload?.date_modified_gmt),
  rank: getRankFromType,
  searchKeys: ({ payload }) => [payload?.id, payload?.customer_id].filter(Boolean).map(asText),
  // Each of these opens the order without a login.
  secretFields: ['order_key', 'payment_url'],
  compose(event, url) {
    const sample = { id: getSampleNumericId(event), status: 'processing', total: '20.00', currency: 'USD' };
    const headers = { [DELIVERY_ID]: event.id?.split(':')[0] ?? generateId(), [TOPIC]: event.type ?? 'order.created' };
    return jsonRequest(url, event.payload ?? sample, headers);
  },
}));
