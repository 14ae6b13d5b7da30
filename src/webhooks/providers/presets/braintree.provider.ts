import { hash } from 'node:crypto';
import { decodeText } from '../core/charset.js';
import { createSearchKeys } from '../core/describers.js';
import { hashJson } from '../core/event-ids.js';
import { asText, asTime, getValueAt, isRecord } from '../core/fields.js';
import { fill, createFormRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';
import { maskSecretFields } from '../core/secret-fields.js';
import { hmacOf, malformed, matchAny, missing } from '../core/signatures.js';
import type { EventFields } from '../core/types.js';
import { buildXml, loadXmlParser, parseXml } from '../core/xml.js';

export interface BraintreeOptions {
  /** The public key of the API key pair. Only the response to a `bt_challenge` request needs it. */
  publicKey?: string;
}

const CHALLENGE = /^[a-f\d]{20,32}$/;

const computeSignature = (privateKey: string, text: string): string =>
  hmacOf(hash('sha1', privateKey, 'buffer'), [text], { algorithm: 'sha1' });

/** `subject` has one field, such as `subscription` or `dispute`. */
const getSubject = (payload: EventFields['payload']): unknown => Object.values(payload?.subject ?? {})[0];

const getSearchKeys = createSearchKeys('id', 'customerId', 'orderId', 'transaction.id');

/** `secret` is the private key. The payload is the XML notification as JSON, with the names of Braintree's SDK. */
export const braintree = defineProvider<BraintreeOptions>(({ publicKey }) => ({
  name: 'braintree',
  methods: ['POST', 'GET'],
  checkOptions: () => void loadXmlParser(),
  signatureHeaders: [],
  unsignedHandshake(request, [privateKey]) {
    if (request.method !== 'GET' || privateKey === undefined) return undefined;
    const challenge = request.form().get('bt_challenge') ?? '';
    if (!CHALLENGE.test(challenge)) return malformed('the bt_challenge query parameter');
    if (!publicKey) return missing('the publicKey option, which the response to bt_challenge needs,');
    return { status: 200, body: `${publicKey}|${computeSignature(privateKey, challenge)}` };
  },
  verify(request, privateKey) {
    const [pairs, content] = [request.form().get('bt_signature'), request.form().get('bt_payload')];
    if (!pairs || !content) return missing(`the ${pairs ? 'bt_payload' : 'bt_signature'} field`);
    // Anyone can get the signature of a challenge from the handshake.
    if (/[^A-Za-z\d+/=\n]/.test(content) || CHALLENGE.test(content)) return malformed('the bt_payload field');
    // There is one `publicKey|signature` pair for each API key of the account.
    const signatures = pairs.split('&', 1000).map((pair) => pair.slice(pair.indexOf('|') + 1));
    const result = matchAny(signatures, computeSignature(privateKey, content));
    return result.valid ? result : matchAny(signatures, computeSignature(privateKey, `${content}\n`));
  },
  idsFromBodyHash: true,
  events(request) {
    const xml = Buffer.from(request.form().get('bt_payload') ?? '', 'base64');
    const payload = parseXml(decodeText(xml)).notification;
    if (!isRecord(payload)) throw new Error('bt_payload has no notification element');
    return [{ payload, id: hashJson(payload) }];
  },
  type: ({ payload }) => payload?.kind,
  tenant: ({ payload }) => payload?.sourceMerchantId,
  orderingKey: ({ payload }) => asText(getValueAt(getSubject(payload), 'id')),
  occurredAt: ({ payload }) => asTime(payload?.timestamp),
  searchKeys: ({ payload }) => getSearchKeys({ payload: getSubject(payload) }),
  mask: (payload) => maskSecretFields(payload, ['bt_signature', 'paymentMethodNonce']),
  compose(event, url) {
    const sample = {
      timestamp: getSampleTime(event).toISOString(),
      kind: 'subscription_charged_successfully',
      subject: { subscription: { id: getSampleObjectId(event), status: 'Active', transactions: [] } },
    };
    const xml = buildXml('notification', fill(event, sample, { type: 'kind' }));
    return createFormRequest(url, { bt_payload: `${Buffer.from(xml).toString('base64')}\n` });
  },
  sign(request, privateKey) {
    const content = new URLSearchParams(request.body.toString()).get('bt_payload') ?? '';
    const signature = `${publicKey ?? 'test'}|${computeSignature(privateKey, content)}`;
    return { ...request, body: createFormRequest(request.url, { bt_signature: signature, bt_payload: content }).body };
  },
}));
