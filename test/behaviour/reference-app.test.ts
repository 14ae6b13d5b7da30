import { Test } from '@nestjs/testing';
import request from 'supertest';
import { AppModule } from '../../src/app.module.js';
import { readConfig } from '../../src/config.js';
import { webhookTester, type WebhookTester } from '../../src/webhooks/testing/index.js';
import { createTestDatabase, listen, logger, redisUrl, SECRET, type TestApp } from '../support/app.js';

let shop: TestApp;
let webhooks: WebhookTester;

beforeAll(async () => {
  const config = readConfig({
    WEBHOOK_SECRET: SECRET,
    ADMIN_TOKEN: 'an-admin-token-of-32-characters!',
    DATABASE_URL: await createTestDatabase(),
    REDIS_URL: redisUrl,
  });
  const module = await Test.createTestingModule({ imports: [AppModule.with(config)] }).compile();
  shop = await listen(module.createNestApplication({ logger }));
  webhooks = webhookTester(shop.app, { timeoutMs: 60_000 });
});

beforeEach(() => webhooks.reset());

const getJson = async (path) => (await request(shop.url).get(path).expect(200)).body;
const postJson = async (path, body) => (await request(shop.url).post(path).send(body).expect(201)).body;

async function createOrder(amount = 1000) {
  const wallet = await postJson('/wallets', {});
  return postJson('/orders', { walletId: wallet.id, amount });
}

async function getState({ id, walletId }) {
  const ledger = await getJson(`/wallets/${walletId}/ledger`);
  return {
    status: (await getJson(`/orders/${id}`)).status,
    balance: (await getJson(`/wallets/${walletId}`)).balance,
    ledger: ledger.map(({ amount }) => amount).sort((left, right) => right - left),
  };
}

const sendOrderEvent = (order, type, data = {}, options = {}) =>
  webhooks.send('payments', { type, data: { ...data, orderId: order.id } }, options);

const listPermutations = (items) =>
  items.length === 0
    ? [[]]
    : items.flatMap((item, index) => listPermutations(items.toSpliced(index, 1)).map((rest) => [item, ...rest]));

test('a correctly signed payment credits the wallet', async () => {
  const order = await createOrder();
  expect(await sendOrderEvent(order, 'payment.succeeded', { amount: 1000 })).toMatchObject({ status: 200 });
  expect(await webhooks.drain()).toMatchObject([{ status: 'succeeded' }]);
  expect(await getState(order)).toEqual({ status: 'paid', balance: 1000, ledger: [1000] });
});

test('an incorrectly signed payment is rejected and not stored', async () => {
  const order = await createOrder();
  const sent = await sendOrderEvent(order, 'payment.succeeded', { amount: 1000 }, { wrongSignature: true });
  expect(sent).toMatchObject({ status: 401 });
  expect(await webhooks.drain()).toEqual([]);
  expect(await getState(order)).toEqual({ status: 'pending', balance: 0, ledger: [] });
});

// Signed without webhookTester, so that a provider bug cannot affect both signing and verification.
test('50 concurrent duplicate deliveries produce one row, 50 successes and one ledger entry', async () => {
  const order = await createOrder();
  const event = { id: 'duplicated', data: { orderId: order.id, amount: 1000 } };
  const responses = await Promise.all(Array.from({ length: 50 }, () => shop.send(event)));
  expect(responses.map(({ status }) => status)).toEqual(Array(50).fill(200));
  expect(await webhooks.drain()).toMatchObject([{ status: 'succeeded', handlers: [{ attempts: 1 }] }]);
  expect(await getState(order)).toEqual({ status: 'paid', balance: 1000, ledger: [1000] });
});

test("every arrival order of an order's events ends in the same state", async () => {
  const orderEvents = [
    { type: 'payment.failed', data: {} },
    { type: 'payment.succeeded', data: { amount: 1000 } },
    { type: 'payment.refunded', data: { amount: 300, refundId: 're_a' } },
    { type: 'payment.refunded', data: { amount: 700, refundId: 're_A' } },
  ];
  const orders = await Promise.all(
    listPermutations(orderEvents).map(async (events) => {
      const order = await createOrder();
      for (const { type, data } of events) await sendOrderEvent(order, type, data);
      return order;
    }),
  );
  await webhooks.drain();
  const expected = { status: 'refunded', balance: 0, ledger: [1000, -300, -700] };
  expect(await Promise.all(orders.map(getState))).toEqual(Array(24).fill(expected));
});

test('a payment or refund that two events report is booked once', async () => {
  const order = await createOrder();
  const sendPayment = () => sendOrderEvent(order, 'payment.succeeded', { amount: 1000, paymentId: 'pay_1' });
  const sendRefund = () => sendOrderEvent(order, 'payment.refunded', { amount: 100, refundId: 're_1' });
  for (const sendEvent of [sendPayment, sendPayment, sendRefund, sendRefund]) await sendEvent();
  await webhooks.drain();
  expect(await getState(order)).toEqual({ status: 'partly_refunded', balance: 900, ledger: [1000, -100] });
});

test.each([
  ['another amount', { data: { amount: 999 } }, /999 was paid/],
  ['another currency', { data: { amount: 1000, currency: 'eur' } }, /not EUR/],
  ['a second payment', { data: { amount: 1000, paymentId: 'pay_2' } }, /paid already/],
  ['too large a refund', { type: 'payment.refunded', data: { amount: 1001 } }, /exceed/],
  ['a negative refund', { type: 'payment.refunded', data: { amount: -5 } }, /schema/],
])('%s moves no money and is dead with the reason', async (_name, { type = 'payment.succeeded', data }, reason) => {
  const order = await createOrder();
  await sendOrderEvent(order, 'payment.succeeded', { amount: 1000, paymentId: 'pay_1' });
  await webhooks.drain();
  await sendOrderEvent(order, type, data);
  const expectedOutcome = { status: 'dead', error: expect.stringMatching(reason) };
  expect(await webhooks.drain({ allowFailures: true })).toMatchObject([expectedOutcome]);
  expect(await getState(order)).toEqual({ status: 'paid', balance: 1000, ledger: [1000] });
});

test('its own routes reject bad input, and it reports its health', async () => {
  const { walletId } = await createOrder();
  await request(shop.url).post('/orders').send({ walletId, amount: 1.5 }).expect(400);
  await request(shop.url).post('/orders').send({ walletId: 'nobody', amount: 1 }).expect(404);
  await request(shop.url).get('/orders/%00').expect(400);
  expect(await getJson('/health')).toMatchObject({ status: 'ok' });
});
