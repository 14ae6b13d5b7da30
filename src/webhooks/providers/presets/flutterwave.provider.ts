import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys } from '../core/describers.js';
import { generateDeliveryId } from '../core/event-ids.js';
import { asText, asTime, getValueAt, joinKeyParts, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { plainToken } from '../core/plain-token.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';
import { hmacOf } from '../core/signatures.js';
import type { EventFields } from '../core/types.js';

const SIGNATURE_HEADER = 'flutterwave-signature';
const v3Token = plainToken('verif-hash');
const v4Signature = bodyHmac({ header: SIGNATURE_HEADER, encoding: 'base64' });
// Some examples in the v4 documentation compare this header with the secret itself.
const v4Token = plainToken(SIGNATURE_HEADER);

/** These v3 types occur once for each object and status. Other v3 events are identified by their hash. */
const ONCE_PER_STATUS = new Set(['charge.completed', 'transfer.completed']);

function getEventId({ payload }: Pick<EventFields, 'payload'>): string | undefined {
  const { event, data, webhook_id: webhookId, id } = payload ?? {};
  if (ONCE_PER_STATUS.has(event)) return joinKeyParts(data?.id, [event, data?.id, data?.status]);
  // In the older v3 bodies, a top-level `id` is the transaction's.
  return asText(webhookId) ?? (asText(id)?.startsWith('wbk_') ? id : undefined);
}

/** `secret` is the secret hash, for v3 and v4. */
export const flutterwave = defineProvider(() => ({
  name: 'flutterwave',
  signatureHeaders: [SIGNATURE_HEADER, ...v3Token.signatureHeaders],
  staticCredential: {
    headers: { ...v3Token.staticCredential?.headers, ...v4Token.staticCredential?.headers },
    deriveToken: (secret, body) => hmacOf(secret, [body], { encoding: 'base64' }),
  },
  verify(request, secret) {
    if (!request.headers[SIGNATURE_HEADER]) return v3Token.verify(request, secret);
    const result = v4Signature.verify(request, secret);
    return result.valid ? result : v4Token.verify(request, secret);
  },
  sign: v4Signature.sign,
  events(request) {
    const payload = request.json();
    // A subscription that is reactivated and cancelled again has the same body.
    return [{ payload, id: payload?.event === 'subscription.cancelled' ? generateDeliveryId() : undefined }];
  },
  id: getEventId,
  type: ({ payload }) => payload?.event ?? payload?.type ?? payload?.['event.type'],
  orderingKey: ({ payload }) => payload?.data?.id,
  occurredAt: ({ payload }) => asTime(payload?.timestamp),
  searchKeys: createSearchKeys('data.id', 'data.tx_ref', 'data.reference', 'data.customer.id'),
  stableContent: createFieldOmitter('timestamp'),
  secretFields: ['token', 'otp', 'Otp'],
  compose(event, url) {
    const data = { id: getSampleObjectId(event, 'chg_'), status: 'succeeded', amount: 2000, currency: 'NGN' };
    const sample = { type: 'charge.completed', timestamp: getSampleTime(event).getTime(), data };
    const paths = getValueAt(event.payload, 'event')
      ? { id: 'data.id', type: 'event' }
      : { id: 'webhook_id', type: 'type' };
    return jsonRequest(url, fill(event, sample, { ...paths, getCompositeId: getEventId }));
  },
}));
