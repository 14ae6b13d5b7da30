// Providers whose requests have no event id, no signed body, or no secret at first.
import { jest } from '@jest/globals';
import { catalog } from '../../src/webhooks/providers/catalog.js';
import { checkProvider } from '../../src/webhooks/providers/core/check-provider.js';
import { notion, type OutgoingRequest } from '../../src/webhooks/providers/index.js';
import { logs, SECRET, startApp, type TestApp } from '../support/app.js';
import { createRawRequest, createRecorder, createSender, deliver, getSourceUrl, Sender, toSources } from './support.js';

const SCHEMES =
  'airtable docusign flutterwave intercom line mercadoPago microsoftGraph midtrans mollie-classic notion paystack plaid revenuecat woocommerce xendit';
const senders = Object.fromEntries(SCHEMES.split(' ').map((scheme) => [scheme, createSender(scheme)]));
const unconfiguredNotion = new Sender('new-notion', notion({ secret: undefined }), SECRET);
const { Recorder, receivedEvents } = createRecorder();
let app: TestApp;

beforeAll(async () => {
  const sources = toSources(...Object.values(senders), unconfiguredNotion);
  app = await startApp({ options: { sources }, providers: [Recorder] });
});
beforeEach(() => void (receivedEvents.length = 0));

async function deliverAll(...requests: OutgoingRequest[]) {
  const statuses: number[] = [];
  for (const request of requests) statuses.push((await deliver(app, request)).status);
  await app.waitUntilProcessed();
  return statuses;
}

const withBodyFields = (request: OutgoingRequest, fields: object) =>
  createRawRequest(request.url, { ...JSON.parse(request.body.toString()), ...fields }, request.headers);

describe('distinct events', () => {
  const graphChange = { subscriptionId: 's', changeType: 'updated', resource: 'drives/1/root' };
  const refund = { order_id: 'o1', status_code: '200', gross_amount: '9.00', transaction_status: 'partial_refund' };
  const createPair = (payload: object) => [{ payload }, { payload }];

  test.each<[string, string, object[]]>([
    ['mollie-classic', 'two status changes', createPair({ id: 'tr_1' })],
    ['plaid', 'two updates of an item', createPair({ item_id: 'i1' })],
    ['microsoftGraph', 'two changes of a drive', createPair({ value: [graphChange] })],
    [
      'microsoftGraph',
      'two versions of a message',
      ['a', 'b'].map((etag) => ({ payload: { value: [{ ...graphChange, resourceData: { '@odata.etag': etag } }] } })),
    ],
    [
      'mercadoPago',
      'two changes without a notification id',
      createPair({ data: { id: '1' }, unverified: { topic: 'payment' } }),
    ],
    ['flutterwave', 'two cancellations', createPair({ event: 'subscription.cancelled', data: { id: 1 } })],
    ['paystack', 'two reminders', createPair({ event: 'charge.dispute.remind', data: { id: 1 } })],
    [
      'paystack',
      'two updates of an invoice',
      [false, true].map((paid) => ({ payload: { event: 'invoice.update', data: { id: 1, paid } } })),
    ],
    ['woocommerce', 'two deletions of a product', createPair({ id: 1 })],
    ['woocommerce', 'two orders in one second', [1, 2].map((id) => ({ id: 'delivery', payload: { id } }))],
    [
      'airtable',
      'two notifications in one second',
      [1, 2].map((ms) => ({ id: 'ach1', payload: { timestamp: `2026-01-01T00:00:00.00${ms}Z` } })),
    ],
    [
      'midtrans',
      'two partial refunds',
      ['1.00', '2.00'].map((amount) => ({ payload: { unverified: { ...refund, refund_amount: amount } } })),
    ],
  ])('%s runs %s', async (scheme, _description, events) => {
    const sender = senders[scheme];
    await deliverAll(...events.map((event) => sender.signed(event)));
    expect(receivedEvents).toHaveLength(2);
  });
});

test.each<[string, (request: OutgoingRequest) => OutgoingRequest]>([
  ['docusign', (request) => withBodyFields(request, { retryCount: 1 })],
  ['intercom', (request) => withBodyFields(request, { delivery_attempts: 2, delivery_status: 'retry' })],
  ['notion', (request) => withBodyFields(request, { attempt_number: 2 })],
  [
    'line',
    (request) =>
      createRawRequest(request.url, request.body.toString().replace('"isRedelivery":false', '"isRedelivery":true')),
  ],
  ['mercadoPago', (request) => request],
  ['midtrans', (request) => request],
  ['airtable', (request) => request],
])('a retry from %s has the same id and stable content, and runs once', async (scheme, createRetry) => {
  const sender = senders[scheme];
  const first = sender.compose();
  const requests = [sender.sign(first), sender.sign(createRetry(first))];
  const [content, retryContent] = requests.map((request) => {
    const [{ payload }] = sender.read(request);
    return sender.provider.definition.stableContent?.(payload) ?? payload;
  });
  expect(retryContent).toEqual(content);
  expect((await deliverAll(...requests)).every((status) => status < 300)).toBe(true);
  expect(receivedEvents).toHaveLength(1);
});

test('a retry from Xendit without webhook-id runs once, although it has a later `created`', async () => {
  const createAttempt = (created: string) =>
    senders.xendit.signedBody({ event: 'payment.capture', created, data: { payment_id: 'p1' } });
  await deliverAll(createAttempt('2026-01-01T00:00:00Z'), createAttempt('2026-01-01T00:15:00Z'));
  expect(receivedEvents).toHaveLength(1);
});

test.each([
  [null, 2],
  ['f1', 1],
])('two equal Paystack refunds with the refund_reference %j are %d events', async (reference, eventCount) => {
  const request = senders.paystack.signedBody({ event: 'refund.processed', data: { refund_reference: reference } });
  await deliverAll(request, request);
  expect(receivedEvents).toHaveLength(eventCount);
});

describe('an unsigned status', () => {
  test('from Midtrans is neither the type nor a top-level field, and does not displace the real notification', async () => {
    const payload = { order_id: 'o2', status_code: '201', gross_amount: '9.00', transaction_status: 'pending' };
    const pending = senders.midtrans.signed({ id: 't1', payload });
    const settlement = senders.midtrans.signed({
      id: 't1',
      payload: { ...payload, status_code: '200', transaction_status: 'settlement' },
    });
    await deliverAll(withBodyFields(pending, { transaction_status: 'settlement' }), settlement);
    expect(receivedEvents.map(({ type, payload }) => [type, Object.keys(payload)])).toEqual(
      Array(2).fill(['transaction.updated', ['order_id', 'unverified']]),
    );
  });

  test('from Mercado Pago is neither the type nor a top-level field, and a signature is valid for only one body', async () => {
    const request = senders.mercadoPago.signed({ type: 'order.created', payload: { data: { id: 'ORD1' } } });
    const altered = withBodyFields(request, { action: 'order.processed', data: { id: 'ORD2', status: 'processed' } });
    expect(await deliverAll(altered, request)).toEqual([200, 401]);
    expect(receivedEvents.map(({ type, payload }) => [type, payload])).toEqual([
      ['order.updated', { data: { id: 'ORD1' }, unverified: expect.anything() }],
    ]);
  });

  test('in a classic Mollie request is dropped, and the request needs the token', async () => {
    const sender = senders['mollie-classic'];
    const request = sender.compose({ payload: { id: 'tr_2', status: 'paid' } });
    expect(await deliverAll(request, sender.sign(request))).toEqual([401, 200]);
    expect(receivedEvents.map(({ type, payload }) => [type, payload])).toEqual([['payment.updated', { id: 'tr_2' }]]);
  });
});

test('a sandbox purchase from RevenueCat does not run on a source that has received a production event', async () => {
  const createPurchase = (environment: string) => senders.revenuecat.signed({ payload: { event: { environment } } });
  expect(await deliverAll(createPurchase('PRODUCTION'), createPurchase('SANDBOX'))).toEqual([200, 200]);
  expect(receivedEvents.map(({ payload }) => payload.event.environment)).toEqual(['PRODUCTION']);
});

test("Microsoft Graph's clientState is not stored", async () => {
  await deliverAll(senders.microsoftGraph.signed({ id: 'graph1' }));
  const [{ payload, body }] = await app.query("SELECT payload, body FROM webhook_events WHERE event_id = 'graph1'");
  expect(String(payload)).toContain('graph1');
  expect(`${payload} ${body}`).not.toContain(SECRET);
});

describe('a Notion verification token', () => {
  const createHandshake = (source: string, token: unknown) =>
    createRawRequest(getSourceUrl(source), { verification_token: token });

  test('is logged while there is no secret, and does not become the secret', async () => {
    expect(await deliverAll(createHandshake('new-notion', SECRET), unconfiguredNotion.signed())).toEqual([200, 401]);
    expect(logs.join()).toContain(`received the verification token ${SECRET}.`);
    expect(logs.join()).toContain('set secret to the verification token');
    expect(receivedEvents).toEqual([]);
  });

  test.each([
    ['notion', 'secret_while_configured'],
    ['new-notion', 'secret_with\n\x1b[2Jcontrol'],
  ])('is not logged by %s if it is %j', async (source, token) => {
    expect(await deliverAll(createHandshake(source, token))).toEqual([401]);
    expect(logs.join()).not.toContain(token.slice(0, 11));
  });

  test('goes to onVerificationToken, ten times a minute at most', async () => {
    const onVerificationToken = jest.fn<(token: string) => void>();
    const sender = createSender('notion', { onVerificationToken });
    const results = await Promise.all(
      Array.from({ length: 11 }, () => sender.verify(createHandshake('notion', 'secret_abc'))),
    );
    expect(onVerificationToken.mock.calls).toEqual(Array(10).fill(['secret_abc']));
    expect(results.at(-1)).toMatchObject({ handshake: { status: 429 } });
  });
});

test.each([
  ['chargebee', 'password-only'],
  ['chargebee', 'undefined:undefined'],
  ['postmark', 'user:'],
  ['telegram', '123456:bot-token'],
  ['airtable', 'not base64'],
])('%s fails at startup with the secret %j', (name, secret) => {
  expect(() => checkProvider(catalog[name]({ secret }))).toThrow(/^secret must be/);
});

// prettier-ignore
test.each<[string, object, object]>([
  ['chargebee', { event_type: 'subscription_renewed', content: { customer: { id: 'c' }, subscription: { id: 's' }, invoice: { id: 'i' } } }, { orderingKey: 'subscription:s' }],
  ['chargebee', { event_type: 'pending_invoice_created', content: { invoice: { id: 'i' } } }, { orderingKey: 'invoice:i', rank: 'created' }],
  ['chargebee', { event_type: 'payment_succeeded', content: { customer: { id: 'c' }, transaction: { id: 't' } } }, { orderingKey: 'transaction:t' }],
  ['gocardless', { events: [{ resource_type: 'billing_requests', links: { billing_request: 'BR1', organisation: 'OR1' } }] }, { orderingKey: 'BR1', tenant: 'OR1' }],
  ['checkoutCom', { data: { id: 'dsp_1', payment_id: 'pay_1' } }, { orderingKey: 'pay_1' }],
  ['telegram', { update_id: 1, edited_message: { chat: { id: -5 }, date: 1, edit_date: 2 } }, { orderingKey: '-5', occurredAt: new Date(2000) }],
  ['line', { destination: 'U0', events: [{ source: { groupId: 'G1', userId: 'U1' } }] }, { orderingKey: 'G1', tenant: 'U0' }],
  ['woocommerce', { id: 1, date_modified_gmt: '2026-03-01T12:00:00' }, { occurredAt: new Date('2026-03-01T12:00:00Z') }],
  ['docusign', { event: 'envelope-deleted', generatedDateTime: '2026-03-01T12:00:00.1234567Z' }, { rank: 'deleted', occurredAt: new Date('2026-03-01T12:00:00.123Z') }],
  ['bitbucket', { repository: { uuid: 'r' }, pullrequest: { id: 2 } }, { orderingKey: 'r:2' }],
])('%s describes %j', (scheme, body, expected) => {
  expect(createSender(scheme).read(createRawRequest(getSourceUrl(scheme), body))).toMatchObject([expected]);
});
