import { createSearchKeys } from '../core/describers.js';
import { asText, asTime, joinKeyParts, masking, createFieldOmitter, toSignedText } from '../core/fields.js';
import { fill, generateId, generateNumericId, jsonRequest, withJson, withOutcome } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { hmacOf, matchField, UnverifiableRequestError } from '../core/signatures.js';
import type { EventFields } from '../core/types.js';

export interface MomoOptions {
  /** Where each tenant has its own, omit it and return each secret as `accessKey:secretKey`. */
  accessKey?: string;
}

const SIGNED_FIELDS =
  'amount extraData message orderId orderInfo orderType partnerCode payType requestId responseTime resultCode transId'.split(
    ' ',
  );

const TYPES_BY_RESULT_CODE = new Map([
  ['0', 'payment.succeeded'],
  ['9000', 'payment.authorized'],
  ...['1000', '7000', '7002', '8000'].map((code) => [code, 'payment.pending'] as const),
]);

function computeSignature(body: Record<string, unknown>, secret: string, accessKey: string | undefined): string {
  const pairs = SIGNED_FIELDS.map((name, index) => {
    const text = toSignedText(body[name]);
    // Values are not escaped, so the signed string is ambiguous if one contains its own field name or the next.
    if (SIGNED_FIELDS.slice(index, index + 2).some((adjacent) => text.includes(`&${adjacent}=`))) {
      throw new UnverifiableRequestError(
        `its ${name} contains the name of a signed field, so its signature is ambiguous`,
      );
    }
    return `&${name}=${text}`;
  });
  const colonIndex = accessKey === undefined ? secret.indexOf(':') : -1;
  return hmacOf(secret.slice(colonIndex + 1), [
    `accessKey=${accessKey ?? secret.slice(0, colonIndex)}${pairs.join('')}`,
  ]);
}

const getEventId = ({ payload }: Pick<EventFields, 'payload'>): string | undefined =>
  joinKeyParts(payload?.orderId, [payload?.partnerCode, payload?.orderId, payload?.transId, payload?.resultCode]);

const getEventType = ({ payload }: Pick<EventFields, 'payload'>): string =>
  TYPES_BY_RESULT_CODE.get(asText(payload?.resultCode) ?? '') ?? 'payment.failed';

export const momo = defineProvider<MomoOptions>(({ accessKey }) => ({
  name: 'momo',
  signatureHeaders: [],
  checkCredential(secret) {
    if (accessKey === undefined ? !/^[^:]+:./.test(secret) : !asText(accessKey)) {
      throw new Error('accessKey is empty or undefined. Is its environment variable set?');
    }
  },
  verify: (request, secret) =>
    matchField('signature', request.json().signature, () => computeSignature(request.json(), secret, accessKey)),
  id: getEventId,
  type: getEventType,
  orderingKey: ({ payload }) => asText(payload?.orderId),
  occurredAt: ({ payload }) => asTime(payload?.responseTime),
  answers: { accepted: { status: 204 } },
  mask: masking('signature', 'callbackToken'),
  searchKeys: createSearchKeys('orderId', 'transId', 'requestId'),
  // `responseTime` is the time of the notification, and is signed.
  stableContent: createFieldOmitter('responseTime', 'signature'),
  compose(event, url) {
    const sample = {
      partnerCode: 'MOMO',
      orderId: event.id ?? generateId(),
      transId: generateNumericId(),
      amount: 45000,
      resultCode: 0,
      responseTime: Date.now(),
    };
    const outcomes = {
      'payment.succeeded': { resultCode: 0 },
      'payment.authorized': { resultCode: 9000 },
      'payment.pending': { resultCode: 7000 },
      'payment.failed': { resultCode: 1006 },
    };
    const payment: unknown = fill(event, sample, { id: 'transId', getCompositeId: getEventId });
    return jsonRequest(url, withOutcome(payment, event.type, getEventType, outcomes));
  },
  sign: (request, secret) =>
    withJson(request, (body) => ({ ...body, signature: computeSignature(body, secret, accessKey) })),
}));
