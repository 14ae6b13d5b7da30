import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime, joinKeyParts, createFieldOmitter } from '../core/fields.js';
import { fill, generateNumericId, jsonRequest, SAMPLE_TIME } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { createUrlMismatch } from '../core/signatures.js';
import type { EventDraft, EventFields } from '../core/types.js';

/** HubSpot signs the URL with these escapes decoded, and no others. */
const DECODED_ESCAPES = /%(3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)/g;

const scheme = bodyHmac({
  header: 'x-hubspot-signature-v3',
  encoding: 'base64',
  timestamp: { header: 'x-hubspot-request-timestamp', unit: 'milliseconds' },
  signed: ({ method, url, body }, time) => [method, url.replace(DECODED_ESCAPES, decodeURIComponent), body, time],
});

/** `eventId` alone is not unique, and the body changes with each attempt. */
function getBaseId(payload: EventFields['payload']): string | undefined {
  const { portalId, subscriptionId, eventId, objectId, occurredAt } = payload ?? {};
  return joinKeyParts(eventId ?? occurredAt, [portalId, subscriptionId, eventId, objectId, occurredAt]);
}

/** An association change has no `objectId`, and one action can change several associations. */
function getAssociationKey(payload: EventFields['payload']): string | undefined {
  const { fromObjectId, toObjectId, associationType, associationTypeId } = payload ?? {};
  return joinKeyParts(fromObjectId, [fromObjectId, toObjectId, associationType, associationTypeId]);
}

function getEventId({ payload }: Pick<EventFields, 'payload'>): string | undefined {
  const [baseId, association] = [getBaseId(payload), getAssociationKey(payload)];
  return baseId && association ? `${baseId}:${association}` : baseId;
}

function addFormerIdentity(draft: EventDraft): EventDraft {
  const formerId = getAssociationKey(draft.payload) && getBaseId(draft.payload);
  return formerId ? { ...draft, formerIdentity: { id: formerId } } : draft;
}

export const hubspot = defineProvider(() => ({
  name: 'hubspot',
  ...scheme,
  toleranceSeconds: 300,
  verify(request, secret) {
    const result = scheme.verify(request, secret);
    return !result.valid && result.reason === 'signature' ? createUrlMismatch(request.url) : result;
  },
  events: (request) => request.batch().map(addFormerIdentity),
  id: getEventId,
  type: ({ payload }) => payload?.subscriptionType ?? payload?.eventType,
  orderingKey({ payload, type }) {
    const association = getAssociationKey(payload);
    if (association) return joinKeyParts(association, [payload.portalId, 'association', association]);
    // Each object type has its own id sequence, and a change to one property must not make other properties stale.
    const { portalId, objectTypeId = type.split('.', 1)[0], objectId, propertyName } = payload ?? {};
    return joinKeyParts(objectId, [portalId, objectTypeId, objectId, ...(propertyName ? [propertyName] : [])]);
  },
  occurredAt: ({ payload }) => asTime(payload?.occurredAt),
  rank: getRankFromType,
  searchKeys: createSearchKeys('objectId', 'fromObjectId', 'toObjectId'),
  stableContent: createFieldOmitter('attemptNumber'),
  compose(event, url) {
    if (Array.isArray(event.payload)) return jsonRequest(url, event.payload);
    const sample = {
      eventId: generateNumericId(),
      subscriptionId: 1,
      portalId: 1,
      objectId: 1,
      subscriptionType: 'contact.creation',
      occurredAt: SAMPLE_TIME.getTime(),
    };
    return jsonRequest(url, [
      fill(event, sample, { id: 'eventId', type: 'subscriptionType', getCompositeId: getEventId }),
    ]);
  },
}));
