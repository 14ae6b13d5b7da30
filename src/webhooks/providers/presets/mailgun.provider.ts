import { createSearchKeys } from '../core/describers.js';
import { asText, asTime, getValueAt, isRecord, joinKeyParts, masking } from '../core/fields.js';
import { fill, generateId, jsonRequest, SAMPLE_TIME, withJson } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { hashContent } from '../core/request.js';
import { hmacOf, malformed, matchAny, missing, parseTimestamp, toUnixSeconds } from '../core/signatures.js';
import type { EventFields } from '../core/types.js';

/** Mailgun's own id is unique only within a day. */
const getEventId = ({ payload }: Pick<EventFields, 'payload'>): string | undefined =>
  joinKeyParts(payload?.id, [payload?.id, asText(payload?.timestamp)?.split('.')[0]]);

export const mailgun = defineProvider(() => ({
  name: 'mailgun',
  signatureHeaders: [],
  verify(request, secret) {
    const signatureFields: unknown = request.json()?.signature;
    if (!isRecord(signatureFields)) return missing('the signature field');
    const [time, token] = [asText(signatureFields.timestamp), asText(signatureFields.token)];
    const signedAt = parseTimestamp(time);
    if (signedAt === undefined || token === undefined) return malformed('the signature field');
    const signatures = [signatureFields.signature, signatureFields['parent-signature']].map(
      (signature) => asText(signature) ?? '',
    );
    // Recorded as one string, since digits could be moved from the timestamp to the token under the same signature.
    const signedText = `${time}${token}`;
    const result = matchAny(signatures, hmacOf(secret, [signedText]), signedAt);
    if (!result.valid) return result;
    return {
      ...result,
      singleUse: { token: signedText, content: JSON.stringify(request.json()['event-data'] ?? null) },
    };
  },
  events(request) {
    const payload: unknown = request.json()['event-data'];
    if (!isRecord(payload)) throw new Error('it has no event-data');
    // Not the body's hash, which a replayed request could change with whitespace.
    return [{ payload, id: getEventId({ payload }) ?? hashContent(JSON.stringify(payload)) }];
  },
  id: getEventId,
  type: ({ payload }) => payload?.event,
  orderingKey: ({ payload }) => asText(payload?.message?.headers?.['message-id']),
  occurredAt: ({ payload }) => asTime(payload?.timestamp),
  mask: masking('signature.token', 'signature.signature', 'signature.parent-signature'),
  searchKeys: createSearchKeys('recipient', 'message.headers.message-id'),

  compose(event, url) {
    const sample = {
      event: 'delivered',
      timestamp: Number(toUnixSeconds(SAMPLE_TIME)),
      recipient: 'user@example.com',
      message: { headers: { 'message-id': `${event.id ?? generateId()}@example.com` } },
    };
    const payload = getValueAt(event.payload, 'event-data') ?? event.payload;
    return jsonRequest(url, {
      'event-data': fill({ ...event, payload }, sample, { id: 'id', type: 'event', getCompositeId: getEventId }),
    });
  },
  sign(request, secret, sentAt) {
    const [timestamp, token] = [toUnixSeconds(sentAt), generateId()];
    const signature = { timestamp, token, signature: hmacOf(secret, [timestamp, token]) };
    return withJson(request, (body) => ({ ...body, signature }));
  },
}));
