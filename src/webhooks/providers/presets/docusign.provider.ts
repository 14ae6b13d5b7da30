import { DAY } from '../../common/time.js';
import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { hashJson } from '../core/event-ids.js';
import { asTime, joinKeyParts, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleTime } from '../core/samples.js';
import { hmacOf, matchAny, missing } from '../core/signatures.js';
import type { EventFields } from '../core/types.js';

const HEADER_PREFIX = 'x-docusign-signature-';

// The envelope's summary can be newer in a retry.
const getStableContent = createFieldOmitter('retryCount', 'data.envelopeSummary');

function getEventId({ payload }: Pick<EventFields, 'payload'>): string {
  const { event, data, generatedDateTime } = payload ?? {};
  const parts = [event, data?.envelopeId, data?.recipientId, generatedDateTime];
  const id = generatedDateTime && joinKeyParts(data?.envelopeId, parts);
  return id || hashJson(createFieldOmitter('retryCount')(payload));
}

/** For Connect's JSON format. `secret` is one of the account's HMAC keys. */
export const docusign = defineProvider(() => ({
  name: 'docusign',
  ...bodyHmac({ header: `${HEADER_PREFIX}1`, encoding: 'base64' }),
  verify({ headers, body }, secret) {
    // There is one numbered header for each active key.
    const signatures = Object.entries(headers).flatMap(([name, value]) =>
      name.startsWith(HEADER_PREFIX) && value ? [value] : [],
    );
    if (signatures.length === 0) return missing(`the ${HEADER_PREFIX}1 header`);
    return matchAny(signatures, hmacOf(secret, [body], { encoding: 'base64' }));
  },
  // A body can include the envelope's documents.
  maxBodyBytes: 25 * 1024 * 1024,
  retryWindowMs: 15 * DAY,
  id: getEventId,
  type: ({ payload }) => payload?.event,
  tenant: ({ payload }) => payload?.data?.accountId,
  orderingKey: ({ payload }) => payload?.data?.envelopeId,
  occurredAt: ({ payload }) => asTime(payload?.generatedDateTime),
  rank: ({ type }) => getRankFromType({ type: type.replaceAll('-', '.') }),
  searchKeys: createSearchKeys('data.envelopeId', 'data.templateId'),
  stableContent: getStableContent,
  secretFields: ['accessCode'],
  compose(event, url) {
    const sample = {
      event: 'envelope-completed',
      retryCount: 0,
      generatedDateTime: getSampleTime(event).toISOString(),
      data: { accountId: 'sample' },
    };
    return jsonRequest(url, fill(event, sample, { id: 'data.envelopeId', type: 'event', getCompositeId: getEventId }));
  },
}));
