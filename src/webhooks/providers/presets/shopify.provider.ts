import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getFirstText, getLatestTime, getRankFromType } from '../core/describers.js';
import { asText, asTime, getValueAt } from '../core/fields.js';
import { generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleNumericId } from '../core/samples.js';
import type { WebhookHeaders } from '../core/types.js';

// Shopify's newer Events have the same headers without "x-".
const classicScheme = bodyHmac({ header: 'x-shopify-hmac-sha256', encoding: 'base64' });
const eventsScheme = bodyHmac({ header: 'shopify-hmac-sha256', encoding: 'base64' });

const readHeader = (headers: WebhookHeaders, name: string): string | undefined =>
  headers[`x-shopify-${name}`] ?? headers[`shopify-${name}`];

/** The object's id in the topics that have no top-level `id`. An order edit has the key of its order. */
const NESTED_ID_PATHS = [
  'order_edit.order_id',
  'fulfillment_order.id',
  'original_fulfillment_order.id',
  'fulfillment_order_merges.fulfillment_order.id',
  'product_listing.product_id',
  'collection_listing.collection_id',
  'customerId',
];

const TIME_PATHS = [
  'updated_at',
  'occurredAt',
  'order_edit.created_at',
  'order_edit.committed_at',
  'fulfillment_order.updated_at',
  'product_listing.updated_at',
  'collection_listing.updated_at',
];

/** The shop's name is unsigned, so it is the tenant only if the `tenant` option returns it. */
export const shopify = defineProvider(() => ({
  name: 'shopify',
  signatureHeaders: [...classicScheme.signatureHeaders, ...eventsScheme.signatureHeaders],
  verify: (request, secret) =>
    (request.headers['shopify-hmac-sha256'] ? eventsScheme : classicScheme).verify(request, secret),
  sign: classicScheme.sign,
  id: ({ headers }) => readHeader(headers, 'webhook-id'),
  type: ({ headers }) => readHeader(headers, 'topic'),
  orderingKey: ({ payload, headers }) =>
    asText(payload?.id ?? payload?.admin_graphql_api_id) ??
    readHeader(headers, 'resource-id') ??
    getFirstText(payload, NESTED_ID_PATHS),
  occurredAt: ({ payload, headers }) =>
    asTime(readHeader(headers, 'triggered-at')) ?? getLatestTime(TIME_PATHS.map((path) => getValueAt(payload, path))),
  rank: ({ type, headers }) => getRankFromType({ type: [type, headers['shopify-action']].filter(Boolean).join('/') }),
  searchKeys: createSearchKeys('id', 'order_id', 'order_edit.order_id', 'customer.id'),
  // Each of these opens a cart, checkout or order without a login.
  secretFields: ['token', 'cart_token', 'checkout_token', 'order_status_url', 'abandoned_checkout_url'],
  compose: ({ id = generateId(), type = 'orders/create', payload }, url) =>
    jsonRequest(url, payload ?? { id: getSampleNumericId({ id }), total_price: '20.00', currency: 'USD' }, {
      'x-shopify-webhook-id': id,
      'x-shopify-topic': type,
      'x-shopify-shop-domain': 'example.myshopify.com',
      'x-shopify-triggered-at': new Date().toISOString(),
    }),
}));
