import { DAY } from '../../common/time.js';
import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, asTime, createFieldOmitter, joinTypeParts, withValueAt } from '../core/fields.js';
import { generateId, jsonRequest, withJson } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import type { WebhookRequest } from '../core/request.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';
import { missing, parseTimestamp } from '../core/signatures.js';
import type { VerificationResult } from '../core/types.js';

const scheme = bodyHmac({ header: 'linear-signature' });

/** The sending time is in the body; the header that repeats it is unsigned. */
function readSendingTime(request: WebhookRequest): VerificationResult {
  request.markVerified();
  try {
    const signedAt = parseTimestamp(asText(request.json()?.webhookTimestamp), 'milliseconds');
    return signedAt === undefined ? missing("the body's webhookTimestamp") : { valid: true, signedAt };
  } catch {
    // It is signed but cannot be parsed, so it is stored as dead and reaches no handler.
    return { valid: true };
  }
}

export const linear = defineProvider(() => ({
  name: 'linear',
  signatureHeaders: scheme.signatureHeaders,
  // A retry can keep its first `webhookTimestamp`, and the last retry is about seven hours later.
  toleranceSeconds: DAY / 1000,
  // The id header is unsigned, and every body has a time in milliseconds.
  dedupeByBody: true,
  verify(request, secret) {
    const result = scheme.verify(request, secret);
    return result.valid ? readSendingTime(request) : result;
  },
  id: ({ headers }) => headers['linear-delivery'],
  type: ({ payload }) => joinTypeParts(payload?.type, payload?.action),
  orderingKey: ({ payload }) => asText(payload?.data?.id),
  occurredAt: ({ payload }) => asTime(payload?.createdAt),
  rank: getRankFromType,
  searchKeys: createSearchKeys('data.id', 'data.identifier', 'data.issueId'),
  stableContent: createFieldOmitter('webhookTimestamp'),
  compose(event, url) {
    const { id = generateId(), type, payload } = event;
    const [name, action] = type?.split('.') ?? [];
    const sample = {
      type: 'Issue',
      action: 'create',
      createdAt: getSampleTime(event).toISOString(),
      data: { id: getSampleObjectId(event) },
    };
    const body = withValueAt(withValueAt(payload ?? sample, 'type', name), 'action', action);
    return jsonRequest(url, body, { 'linear-delivery': id });
  },
  sign(request, secret, sentAt) {
    const timestampedRequest = withJson(request, (body) => ({ ...body, webhookTimestamp: sentAt.getTime() }));
    return scheme.sign(timestampedRequest, secret, sentAt);
  },
}));
