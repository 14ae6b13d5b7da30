import { createSquareList, type SquareCredentials } from '../clients/square-events.js';
import { bodyHmac } from '../core/body-hmac.js';
import { getRankFromType } from '../core/describers.js';
import { asText, asTime } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { splitUrl, WebhookRequest } from '../core/request.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';
import { createUrlMismatch } from '../core/signatures.js';

const scheme = bodyHmac({
  header: 'x-square-hmacsha256-signature',
  encoding: 'base64',
  signed: ({ url, body }) => [url, body],
});

/** Captures the query of a URL with its `?` and without the fragment. */
const REGISTERED_QUERY = /^[^?#]*(\?[^#]*)/;

export const square = defineProvider<unknown, SquareCredentials>(({ publicUrl = '', reconcile }) => ({
  name: 'square',
  ...scheme,
  checkOptions() {
    if (!publicUrl) throw new Error('publicUrl is needed, because Square signs the notification URL as registered.');
  },
  verify(request, secret) {
    let result = scheme.verify(request, secret);
    if (result.valid || result.reason !== 'signature') return result;
    // Square signs the registered query, which a proxy may have rewritten.
    const registeredUrl = splitUrl(request.url).base + (REGISTERED_QUERY.exec(publicUrl)?.[1] ?? '');
    if (registeredUrl !== request.url) {
      result = scheme.verify(new WebhookRequest(request.method, registeredUrl, request.headers, request.body), secret);
    }
    return result.valid ? result : createUrlMismatch(request.url);
  },
  id: ({ payload }) => payload?.event_id,
  type: ({ payload }) => payload?.type,
  tenant: ({ payload }) => payload?.merchant_id,
  orderingKey: ({ payload }) => asText(payload?.data?.id),
  occurredAt: ({ payload }) => asTime(payload?.created_at),
  rank: getRankFromType,
  searchKeys({ payload }) {
    const object = payload?.data?.object?.[payload.data.type];
    return [payload?.data?.id, object?.order_id, object?.payment_id, object?.customer_id].map(asText);
  },
  // A gift card's account number is enough to spend its balance.
  secretFields: ['gan', 'gift_card_gan'],
  poll: createSquareList(reconcile),
  compose(event, url) {
    const data = { type: 'payment', id: getSampleObjectId(event), object: { payment: { status: 'COMPLETED' } } };
    const sample = {
      merchant_id: 'MERCHANT1',
      type: 'payment.updated',
      created_at: getSampleTime(event).toISOString(),
      data,
    };
    return jsonRequest(url, fill(event, sample, { id: 'event_id', type: 'type' }));
  },
}));
