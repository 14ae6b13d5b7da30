import { createSearchKeys } from '../core/describers.js';
import {
  asText,
  parseLocalTime,
  getValueAt,
  isRecord,
  joinKeyParts,
  masking,
  toSignedText,
  VIETNAM_UTC_OFFSET,
} from '../core/fields.js';
import { fill, jsonRequest, withJson, withOutcome } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleNumericId } from '../core/samples.js';
import { hmacOf, matchField, missing, UnverifiableRequestError } from '../core/signatures.js';
import type { EventFields } from '../core/types.js';

const IDENTIFIERS = ['orderCode', 'paymentLinkId', 'reference'];
const CONTAINS_IDENTIFIER = new RegExp(`&(${IDENTIFIERS.join('|')})=`);

/** The validly signed data that payOS sends when a URL is registered. It must not pay a real order 123. */
const TEST_DATA = { orderCode: 123, description: 'VQRIO123', accountNumber: '12345678', reference: 'TF230204212323' };

const sortKeys = (value: unknown): unknown =>
  isRecord(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

function serializeValue(value: unknown): string {
  if (Array.isArray(value)) return JSON.stringify(value.map(sortKeys));
  return value === 'null' || value === 'undefined' ? '' : toSignedText(value);
}

function computeSignature(data: Record<string, unknown>, secret: string): string {
  const pairs = Object.keys(data)
    .sort()
    .map((name) => {
      const text = serializeValue(data[name]);
      // Nothing is escaped, so a replayed request could merge two fields and pass as a new payment.
      const isAmbiguous = IDENTIFIERS.includes(name) ? text.includes('&') : CONTAINS_IDENTIFIER.test(text);
      if (isAmbiguous || /[&=]/.test(name))
        throw new UnverifiableRequestError(
          'a signed field contains the name of another, so its signature is ambiguous',
        );
      return `${name}=${text}`;
    });
  return hmacOf(secret, [pairs.join('&')]);
}

/** Uses the serialized values, because several empty values have the same signature. */
function getEventId({ payload }: Pick<EventFields, 'payload'>): string | undefined {
  const [link, reference] = [serializeValue(payload?.paymentLinkId), serializeValue(payload?.reference)];
  return joinKeyParts(link || reference, [link, reference]);
}

function getEventType({ payload }: Pick<EventFields, 'payload'>): string {
  if (Object.entries(TEST_DATA).every(([name, value]) => asText(payload?.[name]) === String(value)))
    return 'webhook.test';
  return payload?.code === '00' ? 'payment.succeeded' : 'payment.failed';
}

/** The payload is `data` alone, since the fields around it are unsigned. */
export const payos = defineProvider(() => ({
  name: 'payos',
  signatureHeaders: [],
  verify(request, secret) {
    const { data, signature } = request.json();
    return isRecord(data)
      ? matchField('signature', signature, () => computeSignature(data, secret))
      : missing('the data field');
  },
  events: (request) => [{ payload: request.json().data }],
  id: getEventId,
  type: getEventType,
  orderingKey: ({ payload }) => asText(payload?.orderCode),
  occurredAt: ({ payload }) => parseLocalTime(VIETNAM_UTC_OFFSET, payload?.transactionDateTime),
  answers: { accepted: { status: 200, json: { success: true } } },
  mask: masking('signature'),
  searchKeys: createSearchKeys('orderCode', 'paymentLinkId', 'reference'),

  compose({ id, type, payload }, url) {
    const sample = {
      orderCode: getSampleNumericId({ id }),
      amount: 45000,
      currency: 'VND',
      paymentLinkId: 'link1',
      transactionDateTime: '2026-01-01 07:00:00',
      code: '00',
    };
    const unwrappedPayload = getValueAt(payload, 'data') ?? payload;
    const data = withOutcome(
      fill({ id, payload: unwrappedPayload }, sample, { id: 'reference', getCompositeId: getEventId }),
      type,
      getEventType,
      {
        'payment.succeeded': { code: '00' },
        'payment.failed': { code: '01' },
        'webhook.test': TEST_DATA,
      },
    );
    return jsonRequest(url, { code: '00', desc: 'success', success: true, data });
  },
  sign: (request, secret) => withJson(request, (body) => ({ ...body, signature: computeSignature(body.data, secret) })),
}));
