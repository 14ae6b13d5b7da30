import { createAdminClient, TOKEN } from '../support/admin.js';
import { startApp, type TestApp } from '../support/app.js';
import { deliver, createRecorder, createSender, getSourceUrl, toSources } from './support.js';

const SCHEMES = ['adyen', 'mailgun', 'momo', 'payos', 'vnpay', 'zalopay'];
const throwOnId = () => {
  throw new Error('no id');
};
const senders = SCHEMES.flatMap((scheme) => [
  createSender(scheme),
  createSender(scheme, { id: throwOnId }, `${scheme}-unparsed`),
]);
const TOKEN_VALUE = 'tok-5f3a9c';
// prettier-ignore
const PAYLOADS_WITH_TOKENS: [string, object, string?][] = [
  ['stripe', { data: { object: { client_secret: TOKEN_VALUE, confirmation_secret: { client_secret: TOKEN_VALUE } } } }],
  ['stripe', { data: { object: { hosted_invoice_url: `https://invoice.example/${TOKEN_VALUE}` } } }],
  ['github', { forkee: { temp_clone_token: TOKEN_VALUE } }],
  ['shopify', { order_status_url: `https://shop.example/orders/1/authenticate?key=${TOKEN_VALUE}` }],
  ['paddle', { data: { management_urls: { cancel: `https://portal.example/?token=${TOKEN_VALUE}` } } }],
  ['lemonsqueezy', { data: { attributes: { urls: { customer_portal: `https://shop.example/?signature=${TOKEN_VALUE}` } } } }],
  ['polar', { data: { client_secret: TOKEN_VALUE, url: `https://checkout.example/${TOKEN_VALUE}` } }],
  ['svix', { data: { body: `Your code is ${TOKEN_VALUE}.`, data: { otp_code: TOKEN_VALUE } } }],
  ['square', { data: { object: { gift_card: { gan: TOKEN_VALUE } } } }],
  ['slack', { event_id: 'Ev1', event: { bot_access_token: TOKEN_VALUE } }, 'function_executed'],
  ['zoom', { payload: { object: { recording_files: [{ download_url: `https://zoom.example/${TOKEN_VALUE}` }] } } }],
  ['zoom', { payload: { object: { password: TOKEN_VALUE } } }],
  ['twilio', { CallSid: 'CA1', CallToken: TOKEN_VALUE }],
  ['twilio', { CallSid: 'CA2', query: { token: TOKEN_VALUE } }],
  ['momo', { orderId: 'A', callbackToken: TOKEN_VALUE }],
  ['zalopay', { pay_token: TOKEN_VALUE }, 'callback'],
];
const tokenSenders = PAYLOADS_WITH_TOKENS.map(([scheme], index) =>
  createSender(scheme, { publicUrl: getSourceUrl(`${scheme}-${index}`) }, `${scheme}-${index}`),
);
const { Recorder, getEventsFrom } = createRecorder();
let app: TestApp;

beforeAll(async () => {
  app = await startApp({
    options: { sources: toSources(...senders, ...tokenSenders), admin: { token: TOKEN } },
    providers: [Recorder],
  });
});

test.each(senders)('the admin API shows no signature of $name', async (sender) => {
  const request = sender.signed();
  const [, signature] = /(?:hmacSignature|signature|mac|SecureHash)(?:":"|=)([\w+/]+)/.exec(
    request.url + request.body.toString(),
  )!;
  await deliver(app, { ...request, headers: { ...request.headers, 'x-original-uri': request.url } });
  const row = (await app.waitUntilProcessed()).at(-1);
  expect(row.source).toBe(sender.name);

  const detail = await createAdminClient(app)(`GET events/${row.id}`);
  expect(detail.json.source).toBe(sender.name);
  const storedRequest = await createAdminClient(app)(`GET events/${row.id}/request`);
  expect(storedRequest.json).not.toHaveProperty('body');
  expect(detail.text + storedRequest.text).not.toContain(signature);
});

test.each(PAYLOADS_WITH_TOKENS.map(([, payload, type], index) => ({ sender: tokenSenders[index], payload, type })))(
  'a token in a payload of $sender.name reaches the handler, and not the admin API',
  async ({ sender, payload, type }) => {
    await deliver(app, sender.signed({ payload, type }));
    const row = (await app.waitUntilProcessed()).at(-1);
    expect(JSON.stringify(getEventsFrom(sender.name).map((event) => event.payload))).toContain(TOKEN_VALUE);

    const detail = await createAdminClient(app)(`GET events/${row.id}`);
    const storedRequest = await createAdminClient(app)(`GET events/${row.id}/request`);
    expect(detail.text).toContain('[masked]');
    expect(detail.text + storedRequest.text).not.toContain(TOKEN_VALUE);
    expect(Buffer.from(storedRequest.json.body ?? '', 'base64').toString()).not.toContain(TOKEN_VALUE);
  },
);

test.each([
  ['{"repository":{"id":1}}', true],
  ['{"repository":{"temp_clone_token":"a"}}', false],
  [`payload=${encodeURIComponent('{"temp_clone_token":"a"}')}`, false],
])('the raw body %s can be shown: %s', (body, expected) => {
  expect(createSender('github').provider.canShowBody(Buffer.from(body))).toBe(expected);
});
