import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { generateDeliveryId } from '../core/event-ids.js';
import { asTime, createFieldOmitter } from '../core/fields.js';
import { fill, createFormRequest, jsonRequest, withQueryParameter } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';
import { getListedValues, hmacOf, matchAny, matchToken, missing } from '../core/signatures.js';
import type { ProviderDefinition } from '../core/types.js';

export interface MollieOptions {
  /** Receives the unsigned webhooks of a payment's `webhookUrl`. That URL must end in `?token=` and the `secret`. */
  classic?: boolean;
}

const HEADER = 'x-mollie-signature';
const RESOURCE_ID = /^([a-z]{2,10})_[\w.-]{1,100}$/;
const RESOURCE_NAMES = new Map([
  ['tr', 'payment'],
  ['ord', 'order'],
  ['pl', 'payment-link'],
]);

const signedEvents: ProviderDefinition = {
  name: 'mollie',
  ...bodyHmac({ header: HEADER, prefix: 'sha256=' }),
  verify({ headers, body }, secret) {
    const headerValue = headers[HEADER];
    if (!headerValue) return missing(`the ${HEADER} header, which classic webhooks lack unless classic is true,`);
    // The header is repeated for 24 hours after a rotation.
    return matchAny(getListedValues(headerValue, 'sha256'), hmacOf(secret, [body]));
  },
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => payload?.type,
  orderingKey: ({ payload }) => payload?.entityId,
  occurredAt: ({ payload }) => asTime(payload?.createdAt),
  rank: getRankFromType,
  searchKeys: createSearchKeys('entityId', '_embedded.entity.customerId'),
  stableContent: createFieldOmitter('_links'),
  compose(event, url) {
    const sample = {
      resource: 'event',
      type: 'payment-link.paid',
      entityId: getSampleObjectId(event, 'pl_'),
      createdAt: getSampleTime(event).toISOString(),
    };
    return jsonRequest(url, fill(event, sample, { id: 'id', type: 'type' }));
  },
};

/** The payload is only `{ id }`, so the handler has to fetch the resource. */
const classicNotifications: ProviderDefinition = {
  name: 'mollie',
  signatureHeaders: [],
  verify(request, secret) {
    const token = new URLSearchParams(request.query).get('token');
    return token ? matchToken(token, secret) : missing('the token query parameter');
  },
  events(request) {
    const id = request.form().get('id') ?? '';
    const prefix = RESOURCE_ID.exec(id)?.[1];
    if (!prefix) throw new Error('the id field is not a Mollie resource id');
    // Every status change of a payment has the same body.
    return [{ payload: { id }, id: generateDeliveryId(), type: `${RESOURCE_NAMES.get(prefix) ?? 'resource'}.updated` }];
  },
  orderingKey: ({ payload }) => payload?.id,
  searchKeys: createSearchKeys('id'),
  compose: (event, url) => createFormRequest(url, event.payload ?? { id: getSampleObjectId(event, 'tr_') }),
  sign: (request, secret) => withQueryParameter(request, 'token', secret),
};

export const mollie = defineProvider<MollieOptions>(({ classic }) => (classic ? classicNotifications : signedEvents));
