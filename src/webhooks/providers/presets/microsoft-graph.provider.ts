import { composeBatch, splitBatch } from '../core/batches.js';
import { createSearchKeys } from '../core/describers.js';
import { generateDeliveryId, hashJson } from '../core/event-ids.js';
import { asText, getValueAt, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest, withJson } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId } from '../core/samples.js';
import { maskSecretFields } from '../core/secret-fields.js';
import { malformed, matchToken, createMismatchFailure, missing } from '../core/signatures.js';
import type { EventFields } from '../core/types.js';

const MAX_VALIDATION_TOKEN_LENGTH = 2048;

// A subscription can be renewed, and its content encrypted again, between retries.
const getStableContent = createFieldOmitter('subscriptionExpirationDateTime', 'encryptedContent');

/** Without an id or an etag, as for a drive, the notifications of different changes are equal. */
function getEventId(notification: EventFields['payload']): string {
  if (asText(notification.id)) return String(notification.id);
  return notification.resourceData?.['@odata.etag'] ? hashJson(getStableContent(notification)) : generateDeliveryId();
}

/** `secret` is the `clientState` of the subscriptions. */
export const microsoftGraph = defineProvider(() => ({
  name: 'microsoftGraph',
  signatureHeaders: [],
  staticCredential: { fields: ['clientState'] },
  bodyHasSecret: true,
  unsignedHandshake(request) {
    const token = new URLSearchParams(request.query).get('validationToken');
    if (token === null) return undefined;
    if (token.length > MAX_VALIDATION_TOKEN_LENGTH) return malformed('the validationToken query parameter');
    return { status: 200, body: token, headers: { 'x-content-type-options': 'nosniff' } };
  },
  // During a rotation, one batch can mix subscriptions that have different secrets.
  verify(request, _secret, secrets) {
    const states = new Set(splitBatch(request, 'value').map(({ payload }) => getValueAt(payload, 'clientState')));
    if (states.size === 0 || states.has(undefined)) return missing('the clientState field');
    const isKnown = (state: unknown): boolean =>
      typeof state === 'string' && secrets.some((secret) => matchToken(state, secret).valid);
    return states.values().every(isKnown)
      ? { valid: true }
      : createMismatchFailure("check each subscription's clientState");
  },
  events: (request) =>
    splitBatch(request, 'value').map((element) => {
      const payload = createFieldOmitter('clientState')(element.payload);
      return { payload, id: getEventId(payload), idScope: asText(getValueAt(payload, 'subscriptionId')) };
    }),
  type: ({ payload }) => payload?.lifecycleEvent ?? payload?.changeType,
  tenant: ({ payload }) => payload?.tenantId,
  orderingKey: ({ payload }) => payload?.resource,
  rank: ({ type }) => (type === 'created' || type === 'deleted' ? type : undefined),
  searchKeys: createSearchKeys('subscriptionId', 'resourceData.id'),
  stableContent: getStableContent,
  answers: { accepted: { status: 202 } },
  mask: (payload) => maskSecretFields(payload, ['clientState']),
  compose(event, url) {
    const id = getSampleObjectId(event);
    const sample = {
      subscriptionId: 'sample',
      changeType: 'created',
      resource: `me/messages/${id}`,
      resourceData: { id },
    };
    const type = getValueAt(event.payload, 'lifecycleEvent') ? 'lifecycleEvent' : 'changeType';
    return jsonRequest(
      url,
      composeBatch(event, 'value', () => fill(event, sample, { id: 'id', type })),
    );
  },
  sign: (request, clientState) =>
    withJson(request, (body) => ({
      ...body,
      value: body.value.map((element: object) => ({ ...element, clientState })),
    })),
}));
