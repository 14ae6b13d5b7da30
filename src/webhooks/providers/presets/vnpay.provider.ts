import { createSearchKeys } from '../core/describers.js';
import { asText, parseLocalTime, joinKeyParts, masking, VIETNAM_UTC_OFFSET } from '../core/fields.js';
import { fill, generateNumericId, toForm, withOutcome } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { splitUrl } from '../core/request.js';
import { hmacOf, malformed, MISMATCH, missing, safeEqual } from '../core/signatures.js';
import type { AcceptDecision, HttpResponse, EventFields } from '../core/types.js';

const SIGNATURE_FIELD = 'vnp_SecureHash';

const createResponse = (code: string, message: string): HttpResponse => ({
  status: 200,
  json: { RspCode: code, Message: message },
  // A cached response to the GET would prevent its retry from arriving.
  headers: { 'cache-control': 'no-store' },
});

const ALREADY_CONFIRMED = createResponse('02', 'Order already confirmed');

/** Responses for `beforeAccept`. None of them stores the event. */
export const vnpayAnswers = {
  unknownOrder: { reject: createResponse('01', 'Order not found') },
  wrongAmount: { reject: createResponse('04', 'Invalid amount') },
  alreadyConfirmed: { reject: ALREADY_CONFIRMED },
} satisfies Record<string, AcceptDecision>;

const isSigned = (name: string): boolean =>
  name.startsWith('vnp_') && name !== SIGNATURE_FIELD && name !== `${SIGNATURE_FIELD}Type`;

/** Returns the signed fields sorted by name, each with its undecoded `name=value` pair. */
function getSignedFields(query: string): { name: string; value: string; rawPair: string }[] {
  const rawPairs = query.split('&').filter(Boolean);
  // The leading "&" keeps a leading "?" from being dropped.
  return [...new URLSearchParams(`&${query}`)]
    .map(([name, value], index) => ({ name, value, rawPair: rawPairs[index] ?? '' }))
    .filter(({ name }) => isSigned(name))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
}

/** VNPay's samples differ in which punctuation they escape and in whether they sign empty values, so each variant is tried. */
function* generateSignedStrings(query: string): Generator<string, void> {
  const allFields = getSignedFields(query);
  const nonEmptyFields = allFields.filter(({ value }) => value !== '');
  for (const fields of nonEmptyFields.length < allFields.length ? [allFields, nonEmptyFields] : [allFields]) {
    const text = fields
      .map(({ name, value }) => `${encodeURIComponent(name)}=${encodeURIComponent(value)}`.replaceAll('%20', '+'))
      .join('&');
    for (const punctuation of [/[!'()*~]/g, /[!'()~]/g]) {
      yield text.replace(punctuation, (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`);
    }
    yield text;
    yield fields.map(({ rawPair }) => rawPair).join('&');
  }
}

const computeSignature = (secret: string, text: string): string => hmacOf(secret, [text], { algorithm: 'sha512' });

function getBaseId(payload: EventFields['payload']): string | undefined {
  const { vnp_TmnCode, vnp_TxnRef, vnp_TransactionNo, vnp_ResponseCode } = payload ?? {};
  return joinKeyParts(vnp_ResponseCode, [vnp_TmnCode, vnp_TxnRef, vnp_TransactionNo, vnp_ResponseCode]);
}

/** Response code `00` can come with a status other than success, such as `01` (incomplete) or `04` (reversed). */
const hasDistinctStatus = (payload: EventFields['payload']): boolean =>
  payload?.vnp_ResponseCode === '00' && (payload.vnp_TransactionStatus || '00') !== '00';

const getEventId = ({ payload }: Pick<EventFields, 'payload'>): string | undefined =>
  hasDistinctStatus(payload) ? `${getBaseId(payload)}:${payload.vnp_TransactionStatus}` : getBaseId(payload);

const getEventType = ({ payload }: Pick<EventFields, 'payload'>): string =>
  payload?.vnp_ResponseCode === '00' && payload.vnp_TransactionStatus === '00' ? 'payment.succeeded' : 'payment.failed';

const SUCCEEDED = { vnp_ResponseCode: '00', vnp_TransactionStatus: '00' };

export const vnpay = defineProvider(() => ({
  name: 'vnpay',
  methods: ['GET'],
  signatureHeaders: [],
  verify(request, secret) {
    const form = request.form();
    const signature = form.get(SIGNATURE_FIELD)?.toLowerCase();
    if (!signature) return missing(`the ${SIGNATURE_FIELD} parameter`);
    const names = [...form.keys()].filter((name) => name.startsWith('vnp_'));
    if (new Set(names).size < names.length) return malformed('the query, which repeats a parameter,');
    // The payment link that a customer holds is signed in the same way, but has no outcome.
    if (!form.get('vnp_ResponseCode')) return missing('the vnp_ResponseCode parameter');
    for (const text of generateSignedStrings(request.query))
      if (safeEqual(signature, computeSignature(secret, text))) return { valid: true };
    return MISMATCH;
  },
  events(request) {
    const payload = Object.fromEntries([...request.form()].filter(([name]) => isSigned(name)));
    return [{ payload, formerIdentity: hasDistinctStatus(payload) ? { id: getBaseId(payload) } : undefined }];
  },
  id: getEventId,
  type: getEventType,
  orderingKey: ({ payload }) => asText(payload?.vnp_TxnRef),
  occurredAt: ({ payload }) => parseLocalTime(VIETNAM_UTC_OFFSET, payload?.vnp_PayDate),
  answers: {
    accepted: createResponse('00', 'Confirm Success'),
    duplicate: ALREADY_CONFIRMED,
    refused: createResponse('97', 'Invalid signature'),
    tryAgain: createResponse('99', 'Unknown error'),
  },
  mask: masking(SIGNATURE_FIELD),
  searchKeys: createSearchKeys('vnp_TxnRef', 'vnp_TransactionNo', 'vnp_BankTranNo'),

  compose(event, url) {
    const sample = {
      vnp_TmnCode: 'TESTTMN1',
      vnp_TxnRef: 'ORDER1',
      vnp_TransactionNo: String(generateNumericId()),
      vnp_Amount: '4500000',
      vnp_PayDate: '20260101070000',
    };
    const payment = { ...SUCCEEDED, ...fill(event, sample, { id: 'vnp_TransactionNo', getCompositeId: getEventId }) };
    const fields = withOutcome(payment, event.type, getEventType, {
      'payment.succeeded': SUCCEEDED,
      'payment.failed': { vnp_ResponseCode: '24', vnp_TransactionStatus: '02' },
    });
    const query = toForm(fields).toString();
    return { method: 'GET', url: `${url}${url.includes('?') ? '&' : '?'}${query}`, headers: {}, body: Buffer.alloc(0) };
  },
  sign(request, secret) {
    const { base, query } = splitUrl(request.url);
    const form = new URLSearchParams(query);
    const [text = ''] = generateSignedStrings(query);
    form.set(SIGNATURE_FIELD, computeSignature(secret, text));
    return { ...request, url: `${base}?${form.toString()}` };
  },
}));
