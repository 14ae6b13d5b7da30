import { hmacOf } from '../../src/webhooks/providers/index.js';
import { SECRET } from '../support/app.js';
import { createRawRequest, createSender, getSourceUrl } from './support.js';

const parseBody = (request) => JSON.parse(request.body.toString());

describe('a replayed request that moves text between signed fields is rejected', () => {
  test('Adyen', async () => {
    const sender = createSender('adyen');
    const request = sender.signed({
      payload: { pspReference: 'P', merchantAccountCode: 'M', merchantReference: 'order:1' },
    });
    expect(await sender.verify(request)).toMatchObject({ valid: true });
    const body = parseBody(request);
    const shifted = {
      pspReference: 'P:',
      originalReference: 'M',
      merchantAccountCode: 'order',
      merchantReference: '1',
    };
    Object.assign(body.notificationItems[0].NotificationRequestItem, shifted);
    expect(await sender.verify(createRawRequest('', body))).toMatchObject({
      valid: false,
      detail: expect.stringContaining('colon'),
    });
  });

  test('payOS', async () => {
    const sender = createSender('payos');
    const { data, signature } = parseBody(sender.signed({ id: 'R' }));
    const { transactionDateTime, ...rest } = data;
    const merged = { ...rest, reference: `R&transactionDateTime=${transactionDateTime}` };
    expect(await sender.verify(createRawRequest('', { data: merged, signature }))).toMatchObject({
      detail: expect.stringContaining('ambiguous'),
    });
  });

  test('MoMo', async () => {
    const sender = createSender('momo');
    const buildSuffix = (code: number) =>
      `&orderType=&partnerCode=&payType=&requestId=&responseTime=&resultCode=${code}&transId=1`;
    // A failed payment whose customer wrote the tail of a successful one into its description.
    const signature = hmacOf(SECRET, [
      `accessKey=access&amount=5&extraData=&message=&orderId=A&orderInfo=${buildSuffix(0)}${buildSuffix(1006)}`,
    ]);
    const forged = { amount: 5, orderId: 'A', resultCode: 0, transId: `1${buildSuffix(1006)}`, signature };
    expect(await sender.verify(createRawRequest('', forged))).toMatchObject({
      detail: expect.stringContaining('ambiguous'),
    });

    const ordinary = sender.signed({ payload: { orderId: 'A', extraData: 'user=1&orderId=A&amount=5' } });
    expect(await sender.verify(ordinary)).toMatchObject({ valid: true });
  });
});

test("payOS's representations of an empty value are one event", () => {
  const sender = createSender('payos');
  const ids = ['', null, 'null'].map(
    (reference) => sender.read(createRawRequest('', { data: { paymentLinkId: 'L', reference } }))[0].id,
  );
  expect(ids).toEqual(['L:', 'L:', 'L:']);
});

test('Adyen rejects an empty array, and an object in place of a signed value', async () => {
  const sender = createSender('adyen');
  expect(await sender.verify(createRawRequest('', { notificationItems: [] }))).toMatchObject({ valid: false });
  const body = parseBody(sender.signed());
  body.notificationItems[0].NotificationRequestItem.originalReference = { unsigned: true };
  expect(await sender.verify(createRawRequest('', body))).toMatchObject({ valid: false });
});

test("VNPay rejects a customer's payment link, and a repeated parameter", async () => {
  const sender = createSender('vnpay');
  const link = sender.sign({
    ...sender.compose(),
    url: `${getSourceUrl('vnpay')}?vnp_Amount=100&vnp_Command=pay&vnp_TxnRef=1`,
  });
  expect(await sender.verify(link)).toMatchObject({
    valid: false,
    detail: expect.stringContaining('vnp_ResponseCode'),
  });
  const request = sender.signed();
  expect(await sender.verify({ ...request, url: `${request.url}&vnp_Amount=` })).toMatchObject({ valid: false });
});

describe('the options select the scheme, never the request', () => {
  test.each([
    ['gitlab-signed', { secret: SECRET }, 'gitlab'],
    ['sepay', { apiKey: SECRET }, 'sepay-key'],
  ])('%s with %j rejects %s', async (scheme, options, weakerScheme) => {
    expect(await createSender(scheme, options).verify(createSender(weakerScheme).signed())).toMatchObject({
      valid: false,
    });
  });

  test('a public key is never used as an HMAC secret', async () => {
    const asymmetricSender = createSender('standardWebhooks-v1a');
    const secret = (asymmetricSender.provider.credential.value as string).replace('whpk_', 'whsec_');
    const forged = asymmetricSender.provider.definition.sign!(asymmetricSender.compose(), secret, new Date());
    expect(await asymmetricSender.verify(forged)).toMatchObject({ valid: false });
  });

  test("GitHub's SHA-1 header alone is rejected", async () => {
    const headers = { 'x-hub-signature': `sha1=${hmacOf(SECRET, ['{}'], { algorithm: 'sha1' })}` };
    expect(await createSender('github').verify(createRawRequest('', '{}', headers))).toMatchObject({
      reason: 'missing',
    });
  });
});

test("Linear's time is the one in the body", async () => {
  const body = JSON.stringify({ type: 'Issue' });
  const headers = { 'linear-signature': hmacOf(SECRET, [body]), 'linear-timestamp': String(Date.now()) };
  expect(await createSender('linear').verify(createRawRequest('', body, headers))).toMatchObject({ reason: 'missing' });
});

test.each([
  ['zoom', { event: 'endpoint.url_validation', payload: { plainToken: 'v0:1:{}' } }],
  ['slack', { type: 'url_verification', challenge: 'a' }],
  ['discord', { type: 1 }],
])('%s responds to no unsigned handshake', async (scheme, body) => {
  expect(await createSender(scheme).verify(createRawRequest('', body))).toEqual(
    expect.objectContaining({ valid: false }),
  );
});

test('a form with over 10,000 fields is rejected before it is sorted', async () => {
  const request = createRawRequest(getSourceUrl('twilio'), 'a=1&'.repeat(10_001), { 'x-twilio-signature': 'x' });
  expect(await createSender('twilio').verify(request)).toMatchObject({ detail: 'it has over 10000 fields' });
});

test('a captured Meta body is rejected as a GET, whose query is unsigned', async () => {
  const sender = createSender('meta');
  const captured = sender.signed();
  const asGet = { ...captured, method: 'GET', url: `${captured.url}?${'a&'.repeat(10_001)}` };
  expect([await sender.verify(captured), await sender.verify(asGet)]).toMatchObject([
    { valid: true },
    { valid: false },
  ]);
});
