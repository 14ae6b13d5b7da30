import { checkProvider } from '../../src/webhooks/providers/core/check-provider.js';
import { catalog } from '../../src/webhooks/providers/catalog.js';
import { hmacOf, momo, standardWebhooks, twilio, vnpay } from '../../src/webhooks/providers/index.js';
import { SECRET } from '../support/app.js';
import { BASE64_SECRET, createRawRequest, Sender, createSender, getSourceUrl, toWebhookRequest } from './support.js';

const NOON = new Date('2026-03-01T12:00:00Z');
const [ISO, SECONDS, MS, VIETNAM_LOCAL_TIME] = [NOON.toISOString(), +NOON / 1000, +NOON, '2026-03-01 19:00:00'];
const HASH = expect.stringMatching(/^sha256:[\da-f]{64}$/);
const matchPositionedHash = (position: string) =>
  expect.stringMatching(new RegExp(`^sha256:[\\da-f]{64}:${position}$`));

const readEvents = (scheme: string, body: unknown, headers = {}) =>
  createSender(scheme).read(createRawRequest(getSourceUrl(scheme), body, headers));
const wrapAdyenItem = (fields) => ({ notificationItems: [{ NotificationRequestItem: fields }] });

// prettier-ignore
test.each<[string, unknown, string, object?]>([
  ['standardWebhooks', { timestamp: ISO, data: { id: 'a' } }, 'a'],
  ['svix', { timestamp: MS, data: { id: 'a' } }, 'a'],
  ['svix', { created_at: ISO, data: { email_id: 'a' } }, 'a'],
  ['polar', { timestamp: ISO, data: { id: 'a' } }, 'a'],
  ['stripe', { created: SECONDS, data: { object: { id: 'a' } } }, 'a'],
  ['stripe', { created: ISO, related_object: { id: 'a' } }, 'a'],
  ['github', { action: 'edited', issue: { id: 5, updated_at: ISO } }, 'issues:5', { 'x-github-event': 'issues' }],
  ['github', { issue: { id: 5 }, comment: { id: 6, updated_at: ISO } }, 'issue_comment:6', { 'x-github-event': 'issue_comment' }],
  ['github', { alert: { number: 1, updated_at: ISO }, repository: { id: 9 } }, 'dependabot_alert:9:1', { 'x-github-event': 'dependabot_alert' }],
  ['gitlab', { object_kind: 'issue', object_attributes: { id: 5, updated_at: '2026-03-01 12:00:00 UTC' } }, 'issue:5'],
  ['gitlab', { object_kind: 'note', object_attributes: { id: 5, updated_at: '2026-03-01 14:00:00 +0200' } }, 'note:5'],
  ['shopify', '{"id":9007199254740993}', '9007199254740993', { 'x-shopify-triggered-at': '2026-03-01T12:00:00.000000001Z' }],
  ['slack', { type: 'event_callback', event_time: 1, event: { type: 'message', channel: 'C1', ts: `${SECONDS}.000100` } }, 'C1'],
  ['twilio', [{ time: ISO, data: { messageSid: 'SM1' } }], 'SM1'],
  ['paddle', { occurred_at: '2026-03-01T12:00:00.000123Z', data: { id: 'a' } }, 'a'],
  ['square', { created_at: ISO, data: { id: 'a' } }, 'a'],
  ['adyen', wrapAdyenItem({ eventDate: '2026-03-01T13:00:00+01:00', pspReference: 'b', originalReference: 'a' }), 'a'],
  ['adyen', wrapAdyenItem({ eventDate: ISO, pspReference: 'b', originalReference: '' }), 'b'],
  ['razorpay', { event: 'order.paid', created_at: SECONDS, contains: ['payment', 'order'], payload: { payment: { entity: { id: 'p' } }, order: { entity: { id: 'o' } } } }, 'o'],
  ['razorpay', { event: 'other', created_at: SECONDS, contains: ['payment'], payload: { payment: { entity: { id: 'p' } } } }, 'p'],
  ['lemonsqueezy', { data: { type: 'orders', id: '1', attributes: { updated_at: ISO } } }, 'orders:1'],
  ['sendgrid', [{ timestamp: SECONDS, sg_message_id: 'a' }], 'a'],
  ['mailgun', { 'event-data': { timestamp: SECONDS + 0.0001, message: { headers: { 'message-id': 'a' } } } }, 'a'],
  ['meta', { entry: [{ changes: [{ value: { statuses: [{ id: 'a', timestamp: String(SECONDS) }] } }] }] }, 'a'],
  ['zoom', { event_ts: MS, payload: { object: { id: 1, uuid: 'a' } } }, 'a'],
  ['discord', { type: 1, event: { timestamp: '2026-03-01T12:00:00.000123', data: { id: 'a' } } }, 'a'],
  ['linear', { createdAt: ISO, data: { id: 'a' } }, 'a'],
  ['hubspot', [{ occurredAt: MS, portalId: 1, objectId: 2, subscriptionType: 'deal.propertyChange', propertyName: 'amount' }], '1:deal:2:amount'],
  ['paypal', { create_time: ISO, resource: { id: 'a' } }, 'a'],
  ['payos', { data: { orderCode: 7, transactionDateTime: VIETNAM_LOCAL_TIME } }, '7'],
  ['sepay', { code: '', subAccount: 'a', transactionDate: VIETNAM_LOCAL_TIME }, 'a'],
  ['momo', { orderId: 'a', responseTime: MS }, 'a'],
  ['zalopay', { data: JSON.stringify({ app_trans_id: 'a', server_time: MS }) }, 'a'],
])('%s reads the ordering key and the time of %j', (scheme, body, orderingKey, headers = {}) => {
  expect(readEvents(scheme, body, headers)).toMatchObject([{ orderingKey, occurredAt: NOON }]);
});

// prettier-ignore
test.each<[string, unknown, object[]]>([
  ['gitlab', { event_name: 'user_create' }, [{ id: HASH, type: 'user_create' }]],
  ['slack', `payload=${encodeURIComponent('{"type":"view_closed"}')}`, [{ id: HASH, type: 'view_closed' }]],
  ['slack', `payload=${encodeURIComponent('{"type":"block_actions","trigger_id":"t"}')}`, [{ id: 't', type: 'block_actions' }]],
  ['twilio', 'CallSid=CA1&CallStatus=ringing', [{ id: HASH, type: 'call.ringing', orderingKey: 'CA1' }]],
  ['twilio', 'id=5&type=mine&Tag=a&Tag=b', [{ id: HASH, type: 'callback', payload: { Tag: ['a', 'b'] } }]],
  ['sendgrid', [{ event: 'open' }], [{ id: matchPositionedHash('0') }]],
  ['sendgrid', [{ sg_event_id: 'a' }, { event: 'open' }], [{ id: 'a' }, { id: matchPositionedHash('1') }]],
  ['hubspot', { objectId: 1 }, [{ id: HASH }]],
  ['hubspot', [{ eventId: 1, eventType: 'a.b' }], [{ id: '::1::', type: 'a.b' }]],
  ['meta', { entry: [{ changes: [{ field: 'a' }] }, { id: '7', changes: [{ field: 'b' }, { field: 'c' }] }] },
    [{ id: matchPositionedHash('0:0'), type: 'a' }, { id: matchPositionedHash('1:0'), type: 'b' }, { id: matchPositionedHash('1:1'), payload: { entry: { id: '7' } } }]],
  ['meta', { object: 'page', entry: [{ messaging: [1] }] }, [{ type: 'page', payload: { messaging: [1] } }]],
  ['meta', { object: 'new' }, [{ id: HASH, type: 'new' }]],
  ['meta', { entry: [{ changes: [{ value: { metadata: { phone_number_id: '1' }, contacts: [{ wa_id: 'x' }, { wa_id: 'y' }], messages: [{ id: 'm', from: 'y', type: 'image' }], statuses: [{ id: 's', status: 'sent' }] } }] }] },
    [{ id: 'm', type: 'message.image', payload: { metadata: { phone_number_id: '1' }, contact: { wa_id: 'y' } } }, { id: 's:sent' }]],
  ['discord', { type: 1, event: { type: 'ENTITLEMENT_CREATE' } }, [{ id: HASH, type: 'ENTITLEMENT_CREATE' }]],
  ['momo', { resultCode: 9000 }, [{ type: 'payment.authorized' }]],
  ['momo', { resultCode: 7002 }, [{ type: 'payment.pending' }]],
  ['payos', { code: '00', success: true, data: { code: '01' } }, [{ type: 'payment.failed', payload: { code: '01' } }]],
  ['payos', { data: { code: '00', orderCode: 123 } }, [{ type: 'payment.succeeded' }]],
  ['payos', { data: { code: '00', orderCode: 123, description: 'VQRIO123', accountNumber: '12345678', reference: 'TF230204212323' } }, [{ type: 'webhook.test' }]],
  ['zalopay', { type: 1, data: '{"app_trans_id":"a","binding_id":"b"}' }, [{ id: HASH, type: 'callback' }]],
  ['zalopay', { data: '{"app_trans_id":"a","zp_trans_id":9007199254740993}' }, [{ id: 'a:9007199254740993' }]],
])('%s finds the events in %j', (scheme, body, events) => {
  expect(readEvents(scheme, body)).toMatchObject(events);
});

test.each([
  ['slack', ['slash_command', 'block_actions', 'reaction_added']],
  [
    'twilio',
    [
      'message.delivered',
      'call.completed',
      'callback',
      'onMessageAdded',
      'com.twilio.voice.status-callback.call.completed',
    ],
  ],
  ['meta', ['message.image', 'status.read', 'history.image', 'account_update']],
  ['discord', ['interaction.3', 'APPLICATION_AUTHORIZED']],
  ['linear', ['Comment.remove']],
  ['sepay', ['transfer.out']],
  ['momo', ['payment.failed', 'payment.pending', 'payment.authorized']],
  ['payos', ['payment.failed', 'webhook.test']],
  ['vnpay', ['payment.failed']],
  ['zalopay', ['callback']],
])('%s composes each of %j, and again from its stored form', (scheme, types) => {
  const sender = createSender(scheme);
  for (const type of types) {
    const [event] = sender.read(sender.signed({ type }, NOON));
    expect(event.type).toBe(type);
    expect(sender.read(sender.signed(JSON.parse(JSON.stringify(event)), NOON))).toEqual([event]);
  }
});

test.each(['vnpay', 'zalopay'])('%s names its types when asked to compose an unknown one', (scheme) => {
  expect(() => createSender(scheme).compose({ type: 'refund' })).toThrow(/no type "refund". It has: payment.succeeded/);
});

describe('encodings of the signed content', () => {
  const createGetRequest = (url: string, headers = {}) => ({
    ...createRawRequest(url, '', headers),
    method: 'GET' as const,
  });

  test.each([
    ['vnp_Note=%21%28a%29%2A%7E+b', 'vnp_Note=!(a)*~%20b'],
    ['vnp_Note=%21%28a%29*%7E+b', 'vnp_Note=!(a)*~%20b'],
    ['vnp_Note=!(a)*~+b', 'vnp_Note=%21%28a%29%2A%7E+b'],
    ['vnp_Note=a%20b%3a', 'vnp_Note=a%20b%3a'],
    ['vnp_Bank=&vnp_Note=a', 'vnp_Note=a&vnp_Bank='],
    ['vnp_Note=a', 'vnp_Bank=&vnp_Note=a'],
  ])('VNPay signs %s and sends %s', async (signed, sent) => {
    const hash = hmacOf(SECRET, [`${signed}&vnp_ResponseCode=00`], { algorithm: 'sha512' }).toUpperCase();
    const request = createGetRequest(
      `${getSourceUrl('v')}?mine=1&vnp_ResponseCode=00&${sent}&vnp_SecureHashType=x&vnp_SecureHash=${hash}`,
    );
    const sender = new Sender('v', vnpay({ secret: SECRET }), SECRET);
    expect(await sender.verify(request)).toMatchObject({ valid: true });
    expect(Object.keys(sender.read(request)[0].payload as object).join()).not.toMatch(/mine|Hash/);
  });

  test("VNPay's time is parsed as UTC+7", () => {
    expect(createSender('vnpay').read(createGetRequest('?vnp_PayDate=20260301190000'))[0].occurredAt).toEqual(NOON);
  });

  test.each([
    ['https://a.example:443/x?b=1', 'https://a.example/x?b=1'],
    ['http://a.example:80/x', 'http://a.example/x'],
    ['https://a.example/x', 'https://a.example:8443/x'],
    ["https://a.example/x?b=it's", 'https://a.example/x?b=it%27s'],
  ])('Twilio signs %s and it arrives as %s', async (signed, arrived) => {
    const createSignatureHeaders = (text: string) => ({
      'x-twilio-signature': hmacOf(SECRET, [text], { algorithm: 'sha1', encoding: 'base64' }),
    });
    const sender = createSender('twilio');
    expect(await sender.verify(createGetRequest(arrived, createSignatureHeaders(signed)))).toMatchObject({
      valid: true,
    });
    const form = createRawRequest(
      arrived,
      'b%5B%5D=2&b%5B%5D=1&b%5B%5D=2&a=&Z=+x',
      createSignatureHeaders(`${signed}Z xab[]1b[]2`),
    );
    expect(await sender.verify(form)).toMatchObject({ valid: true });
  });

  test("Twilio's JSON must have the hash that its URL has", async () => {
    const sender = createSender('twilio');
    const request = sender.signedBody([{ id: 'a' }]);
    expect(await sender.verify(request)).toMatchObject({ valid: true });
    expect(await sender.verify({ ...request, body: Buffer.from('[{"id":"b"}]') })).toMatchObject({ valid: false });
    expect(await sender.verify({ ...request, method: 'GET' })).toMatchObject({ valid: false });
  });

  test('HubSpot signs the URL with only some escapes decoded', async () => {
    const time = String(Date.now());
    const signature = hmacOf(SECRET, [`POST${getSourceUrl('h')}?a=b:c@d%20%26[]${time}`], { encoding: 'base64' });
    const headers = { 'x-hubspot-request-timestamp': time, 'x-hubspot-signature-v3': signature };
    const request = createRawRequest(`${getSourceUrl('h')}?a=b%3Ac%40d%20%26`, '[]', headers);
    expect(await createSender('hubspot').verify(request)).toMatchObject({ valid: true });
  });

  test('Square signs the registered URL, even if a proxy adds a query', async () => {
    const sender = createSender('square');
    expect(await sender.verify({ ...sender.signed(), url: `${getSourceUrl('square')}?via=proxy` })).toMatchObject({
      valid: true,
    });
  });

  test('payOS signs empty values and arrays in its own serialization', async () => {
    const signature = hmacOf(SECRET, ['Z=a=b&c&items=[{"a":2,"b":1}]&n=&t=true&u=']);
    const data = { u: 'undefined', n: null, items: [{ b: 1, a: 2 }], t: true, Z: 'a=b&c' };
    expect(await createSender('payos').verify(createRawRequest('', { data, signature }))).toMatchObject({
      valid: true,
    });
  });

  test("Mailgun's parent signature is accepted", async () => {
    const signature = { timestamp: 5, token: 't', signature: 'other', 'parent-signature': hmacOf(SECRET, ['5t']) };
    expect(await createSender('mailgun').verify(createRawRequest('', { signature }))).toMatchObject({ valid: true });
  });

  test("MoMo's access key can come with the secret", async () => {
    const combinedSender = new Sender('momo', momo({ secret: `access:${SECRET}` }), '');
    expect(await combinedSender.verify(createSender('momo').signed())).toMatchObject({ valid: true });
  });

  test("SendGrid's key can be PEM", async () => {
    const sender = createSender('sendgrid');
    const publicKey = `-----BEGIN PUBLIC KEY-----\r\n${sender.provider.credential.value as string}\r\n-----END PUBLIC KEY-----\r\n`;
    expect(await createSender('sendgrid', { publicKey }).verify(sender.signed())).toMatchObject({ valid: true });
  });

  test('Standard Webhooks accepts a secret and a public key together', async () => {
    const asymmetricSender = createSender('standardWebhooks-v1a');
    const combinedSender = new Sender(
      's',
      standardWebhooks({ secret: BASE64_SECRET, publicKey: asymmetricSender.provider.credential.value }),
      '',
    );
    for (const sender of [asymmetricSender, createSender('standardWebhooks')]) {
      expect(await combinedSender.verify(sender.signed())).toMatchObject({ valid: true });
    }
  });

  test('Twilio accepts both kinds of key only if both are configured', async () => {
    const combinedSender = new Sender('twilio', twilio({ secret: SECRET, sharedKeySecret: SECRET }), '');
    const [shared, plain] = [createSender('twilio-shared', {}, 'twilio'), createSender('twilio')];
    for (const sender of [shared, plain])
      expect(await combinedSender.verify(sender.signed())).toMatchObject({ valid: true });
    expect(await shared.verify(plain.signed())).toMatchObject({ valid: false });
  });
});

test.each([
  ['standardWebhooks', 300],
  ['svix', 300],
  ['polar', 300],
  ['gitlab-signed', 300],
  ['stripe', 300],
  ['slack', 300],
  ['paddle', 300],
  ['hubspot', 300],
  ['sepay', 300],
  ['linear', 86_400],
  ...['sendgrid', 'mailgun', 'zoom', 'discord', 'paypal'].map((scheme) => [scheme, undefined] as const),
])('%s allows %s seconds in the past and the future, or the configured toleranceSeconds', async (scheme, seconds) => {
  const sender = createSender(scheme, seconds ? {} : { toleranceSeconds: 900 });
  const verifyAt = (signer: Sender, offset: number) =>
    signer.verify(signer.signed({}, new Date(Date.now() + offset * 1000)));
  for (const direction of [1, -1]) {
    expect(await verifyAt(sender, direction * ((seconds ?? 900) - 30))).toMatchObject({ valid: true });
    expect(await verifyAt(sender, direction * ((seconds ?? 900) + 30))).toMatchObject({ reason: 'timestamp' });
  }
  if (!seconds) expect(await verifyAt(createSender(scheme), -1e6)).toMatchObject({ valid: true });
});

test.each([
  ['zalopay', 200, { return_code: 0 }],
  ['vnpay', 200, { RspCode: '99' }],
  ['momo', 503, {}],
  ['mailgun', 503, {}],
])('%s has its own retryable response', (scheme, status, json) => {
  const sender = createSender(scheme);
  expect(sender.provider.getResponse('tryAgain', toWebhookRequest(sender.signed()))).toMatchObject({ status, json });
});

test.each<[string, object, RegExp]>([
  ...Object.keys(catalog)
    .filter((name) => name !== 'notion')
    .map((name): [string, object, RegExp] => [name, {}, /is empty or undefined/]),
  ['stripe', { secret: 'sk_test_1' }, /is an API key/],
  ['svix', { secret: 'not base64!' }, /whsec_/],
  ['standardWebhooks', { publicKey: Buffer.alloc(32).toString('base64') }, /"whpk_" and 32 bytes/],
  ['standardWebhooks', { secret: BASE64_SECRET, publicKey: Buffer.alloc(32).toString('base64') }, /"whpk_"/],
  ['standardWebhooks', { secret: BASE64_SECRET, publicKey: () => 'b' }, /set only secret/],
  ['gitlab', { secret: 'plain', signingToken: undefined }, /signingToken is empty/],
  ['sepay', { apiKey: '' }, /apiKey is empty/],
  ['twilio', { secret: 'a', sharedKeySecret: '' }, /sharedKeySecret must be/],
  ['square', { secret: 'a' }, /publicUrl is needed/],
  ['adyen', { secret: 'not hex' }, /in hex/],
  ['discord', { publicKey: 'abcd' }, /32 bytes in hex/],
  ['sendgrid', { publicKey: 'abcd' }, /verification key/],
  ['meta', { secret: 'a', verifyToken: undefined }, /verifyToken is empty/],
  ['momo', { secret: 'a' }, /accessKey is empty/],
  ['paypal', { webhookId: 'A', certificates: { 'https://api.paypal.com/a': 'junk' } }, /must be PEM/],
  ['zoom', { secret: 'a', reconcile: { fetch() {} } }, /body's hash/],
])('%s with %j fails at startup', (name, options, message) => {
  expect(() => checkProvider(catalog[name](options))).toThrow(message);
});
