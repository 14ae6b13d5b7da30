import * as fc from 'fast-check';
import { getStorableHeaders } from '../../src/webhooks/ingestion/storable-headers.js';
import { checkProvider } from '../../src/webhooks/providers/core/check-provider.js';
import { getValueAt, withValueAt } from '../../src/webhooks/providers/core/fields.js';
import type { OutgoingRequest } from '../../src/webhooks/providers/index.js';
import { createRawRequest, SCHEMES, createSender, getSourceUrl, toWebhookRequest } from './support.js';

const RUN_OPTIONS = { seed: 27, numRuns: 60 };

/** Schemes whose credential in a header is valid for any body. */
const UNSIGNED_BODY = 'chargebee gitlab googlePubSub mercadoPago postmark revenuecat sepay-key telegram xendit'.split(
  ' ',
);
/** Schemes in which each delivery is a new event. */
const ID_PER_DELIVERY = ['plaid', 'mollie-classic'];
const NOTE_PATHS = {
  awsSns: 'Message',
  mercadoPago: 'unverified.note',
  midtrans: 'unverified.note',
  vnpay: 'vnp_OrderInfo',
};

/** For schemes that sign fields and not bytes: the signed ones in the JSON body, and the signature itself. */
const toAdyenPaths = (names: string) =>
  names.split(' ').map((name) => `notificationItems.0.NotificationRequestItem.${name}`);
const SIGNED_FIELDS = {
  adyen: toAdyenPaths(
    'pspReference originalReference merchantAccountCode merchantReference amount.value amount.currency eventCode success additionalData.hmacSignature',
  ),
  appStore: ['signedPayload'],
  awsSns: ['Type', 'Message', 'MessageId', 'Timestamp', 'TopicArn', 'SignatureVersion', 'SigningCertURL', 'Signature'],
  microsoftGraph: ['value.0.clientState'],
  midtrans: ['order_id', 'status_code', 'gross_amount', 'signature_key'],
  mailgun: ['signature.timestamp', 'signature.token', 'signature.signature'],
  momo: 'amount extraData message orderId orderInfo orderType partnerCode payType requestId responseTime resultCode transId signature'.split(
    ' ',
  ),
  payos: ['data.orderCode', 'data.amount', 'data.reference', 'data.code', 'data.note', 'data.added', 'signature'],
  zalopay: ['data', 'mac'],
};
const BATCH_ARRAYS = { gocardless: 'events', line: 'events' };
const SIGNED_ID_HEADER = /^(webhook|svix)-id$|^paypal-transmission-id$/;

/** Replaces one character with a digit, so that no change is only one of case or of escaping. */
function replaceCharacter(text: string, position: number) {
  const index = position % Math.max(text.length, 1);
  return text.slice(0, index) + (text[index] === '7' ? '8' : '7') + text.slice(index + 1);
}

function withField(request: OutgoingRequest, path: string, change: (value: any) => unknown) {
  const body = JSON.parse(request.body.toString());
  const names = path.split('.');
  const last = names.pop()!;
  const parent = names.reduce((value, name) => value[name], body);
  parent[last] = change(parent[last]);
  return { ...request, body: Buffer.from(JSON.stringify(body)) };
}

/** The path of every value in a JSON document. */
const listPaths = (value: unknown, path = ''): string[] =>
  typeof value === 'object' && value !== null
    ? Object.entries(value).flatMap(([name, child]) => [path + name, ...listPaths(child, `${path}${name}.`)])
    : [];

describe.each(SCHEMES)('%s', (scheme) => {
  const sender = createSender(scheme);
  const [sample] = sender.read(sender.signed());
  const withNote = (note: string) => ({ type: sample.type, payload: withValueAt(sample.payload, notePath, note) });
  const notePath = NOTE_PATHS[scheme] ?? 'note';
  const notes = fc.string({
    unit: fc.oneof(fc.constantFrom(...'"\\&=+%:*~!() \n'.split('')), fc.string({ unit: 'binary', maxLength: 1 })),
  });

  test('has a sample with a type, and a new id each time', () => {
    checkProvider(sender.provider);
    expect(sample.type).not.toBe('unknown');
    expect(sender.read(sender.signed())[0].id).not.toBe(sample.id);
  });

  test('derives one event id from one sample id, whenever it is sent, unless each delivery is an event', () => {
    const getId = (id: string, sentAt: number) => sender.read(sender.signed({ id }, new Date(sentAt)))[0].id;
    expect(getId('1234', 1e12) === getId('1234', 2e12)).toBe(!ID_PER_DELIVERY.includes(scheme));
    expect(getId('1234', 1e12)).not.toBe(getId('1235', 1e12));
  });

  test('composes a stored event again as the same event', () => {
    const stored = JSON.parse(JSON.stringify(sample));
    const [recomposed] = sender.read(sender.signed(stored));
    const id = ID_PER_DELIVERY.includes(scheme) ? expect.any(String) : sample.id;
    expect(recomposed).toMatchObject({ id, type: sample.type, orderingKey: sample.orderingKey });
  });

  test('a signed request verifies, and its payload round-trips', () =>
    fc.assert(
      fc.property(notes, async (note) => {
        const request = sender.signed(withNote(note));
        expect(await sender.verify(request)).toMatchObject({ valid: true, handshake: undefined });
        expect(getValueAt(sender.read(request)[0].payload, notePath)).toBe(
          scheme === 'mollie-classic' ? undefined : note,
        );
      }),
      RUN_OPTIONS,
    ));

  test('a change to anything that is signed is rejected', () =>
    fc.assert(
      fc.property(notes, fc.nat(), async (note, position) => {
        const unsigned = sender.compose(withNote(note));
        const request = sender.sign(unsigned);
        const alteredRequests: OutgoingRequest[] = Object.entries(request.headers)
          .filter(
            ([name]) => !(name in unsigned.headers) || (SIGNED_ID_HEADER.test(name) && !UNSIGNED_BODY.includes(scheme)),
          )
          .filter(([name]) => !name.endsWith('-settings'))
          .map(([name, value]) => ({
            ...request,
            headers: { ...request.headers, [name]: replaceCharacter(value, position) },
          }));

        if (scheme in SIGNED_FIELDS) {
          alteredRequests.push(
            ...SIGNED_FIELDS[scheme].map((path) =>
              withField(request, path, (value) => replaceCharacter(String(value ?? ''), position)),
            ),
          );
        } else if (scheme === 'vnpay' || scheme.startsWith('twilio')) {
          for (const [name, value] of toWebhookRequest(request).form()) {
            const form = toWebhookRequest(request).form();
            form.set(name, replaceCharacter(value, position));
            const text = form.toString();
            alteredRequests.push(
              scheme === 'vnpay'
                ? { ...request, url: `${getSourceUrl(scheme)}?${text}` }
                : { ...request, body: Buffer.from(text) },
            );
          }
        } else if (scheme === 'braintree') {
          for (const [name, value] of toWebhookRequest(request).form()) {
            const form = toWebhookRequest(request).form();
            form.set(
              name,
              value.replace(/[^|]+$/, (signedPart) => replaceCharacter(signedPart, position)),
            );
            alteredRequests.push({ ...request, body: Buffer.from(form.toString()) });
          }
        } else if (scheme === 'mercadoPago' || scheme === 'mollie-classic') {
          alteredRequests.push({
            ...request,
            url: request.url.replace(/[^=]+$/, (value) => replaceCharacter(value, position)),
          });
        } else if (!UNSIGNED_BODY.includes(scheme)) {
          alteredRequests.push({
            ...request,
            body: Buffer.from(replaceCharacter(request.body.toString('latin1'), position), 'latin1'),
          });
        }
        if (/twilio|square|hubspot/.test(scheme))
          alteredRequests.push({ ...request, url: replaceCharacter(request.url, position) });

        expect(alteredRequests).not.toEqual([]);
        for (const alteredRequest of alteredRequests)
          expect({ alteredRequest, ...(await sender.verify(alteredRequest)) }).toMatchObject({ valid: false });
      }),
      { ...RUN_OPTIONS, numRuns: 30 },
    ));

  test('random data in any header, the query or the body is rejected without an exception', () => {
    const request = sender.signed();
    const text = fc.oneof(fc.string({ unit: 'binary' }), fc.stringMatching(/^[\dv1tsh=,;. a-f%&?]*$/), fc.json());
    const randomParts = fc.record({
      headers: fc.record(Object.fromEntries(Object.keys(request.headers).map((name) => [name, text])), {
        requiredKeys: [],
      }),
      query: text,
      body: fc.oneof(
        text.map((body) => Buffer.from(body)),
        fc.uint8Array().map((bytes) => Buffer.from(bytes)),
      ),
    });
    return fc.assert(
      fc.property(randomParts, async ({ headers, query, body }) => {
        const baseHeaders = UNSIGNED_BODY.includes(scheme) ? {} : request.headers;
        const alteredRequest = {
          ...request,
          url: `${getSourceUrl(scheme)}?${query}`,
          headers: { ...baseHeaders, ...headers },
          body,
        };
        expect(await sender.verify(alteredRequest)).toMatchObject({ valid: false });
        for (const outcome of ['refused', 'tryAgain'] as const) {
          expect(sender.provider.getResponse(outcome, toWebhookRequest(alteredRequest)).status).toBeGreaterThanOrEqual(
            200,
          );
        }
      }),
      { ...RUN_OPTIONS, numRuns: 150 },
    );
  });

  test('any value in any field of the body yields a verification result, and only string ids and types', async () => {
    const signed = sender.signed();
    const request = toWebhookRequest(signed).looksLikeJson ? signed : createRawRequest(signed.url, {}, signed.headers);
    const paths = [...listPaths(JSON.parse(request.body.toString())), 'added'];
    await fc.assert(
      fc.property(fc.constantFrom(...paths), fc.jsonValue({ maxDepth: 2 }), async (path, value) => {
        const alteredRequest = withField(request, path, () => value);
        const result = await sender.verify(alteredRequest);
        expect(result).toHaveProperty('valid');
        // Whatever a sender could sign has to be readable; fields that hold the signature are verified first.
        if (scheme in SIGNED_FIELDS && (!result.valid || scheme === 'mailgun')) return;
        if (scheme === 'braintree' || scheme === 'mollie-classic') return;
        // A body without its envelope is stored unparsed.
        if (scheme === 'googlePubSub' && path === 'message') return;
        if (path === BATCH_ARRAYS[scheme] && !Array.isArray(value)) return;
        for (const { id, type } of sender.read(alteredRequest))
          expect([typeof id, typeof type]).toEqual(['string', 'string']);
      }),
      { ...RUN_OPTIONS, numRuns: 150 },
    );
  });

  test('omits its signature from stored headers and masked payloads', () => {
    const request = sender.signed();
    const { definition } = sender.provider;
    const [{ payload }] = sender.read(request);
    const exposedText = JSON.stringify([
      getStorableHeaders(sender.provider, request.headers),
      definition.mask?.(payload) ?? payload,
    ]);
    const body = scheme in SIGNED_FIELDS && JSON.parse(request.body.toString());
    const signatures = [
      ...definition.signatureHeaders.flatMap((name) => request.headers[name] ?? []),
      ...(body
        ? [
            SIGNED_FIELDS[scheme]
              .at(-1)
              .split('.')
              .reduce((value, name) => value[name], body),
          ]
        : []),
      ...['vnp_SecureHash', 'token'].flatMap((name) => new URL(request.url).searchParams.getAll(name)),
      ...new URLSearchParams(request.body.toString()).getAll('bt_signature'),
    ];
    expect(signatures).toHaveLength(1);
    expect(exposedText).not.toContain(signatures[0]);
    // Its presence is what withholds the raw body.
    if (definition.signatureHeaders.length === 0 && scheme !== 'mollie-classic') expect(definition.mask).toBeDefined();
  });
});
