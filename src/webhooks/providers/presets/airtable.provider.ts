import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys } from '../core/describers.js';
import { asTime, joinKeyParts } from '../core/fields.js';
import { decodeExactly } from '../core/keys.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleTime } from '../core/samples.js';
import type { EventFields } from '../core/types.js';

/** The time, in milliseconds, is all that differs between two notifications of one webhook. */
const getEventId = ({ payload }: Pick<EventFields, 'payload'>): string | undefined =>
  joinKeyParts(payload?.timestamp, [payload?.webhook?.id, payload?.timestamp]);

/** `secret` is `macSecretBase64`. A notification has no data: the handler lists the webhook's payloads from its cursor. */
export const airtable = defineProvider(() => ({
  name: 'airtable',
  ...bodyHmac({
    header: 'x-airtable-content-mac',
    prefix: 'hmac-sha256=',
    key: (secret) => Buffer.from(secret, 'base64'),
  }),
  checkCredential(secret) {
    if (!decodeExactly(secret, 'base64')) throw new Error("secret must be the webhook's macSecretBase64.");
  },
  id: getEventId,
  type: () => 'payloads.available',
  orderingKey: ({ payload }) => payload?.webhook?.id,
  occurredAt: ({ payload }) => asTime(payload?.timestamp),
  searchKeys: createSearchKeys('base.id', 'webhook.id'),
  answers: { accepted: { status: 204 } },
  compose(event, url) {
    const sample = { base: { id: 'appSample' }, timestamp: getSampleTime(event).toISOString() };
    return jsonRequest(url, fill(event, sample, { id: 'webhook.id', getCompositeId: getEventId }));
  },
}));
