import { createRequire } from 'node:module';
import { sign as signForGithub, verify as verifyForGithub } from '@octokit/webhooks-methods';
import { Webhook, WebhookAsymmetric, WebhookAsymmetricSigner } from 'standardwebhooks';
import Stripe from 'stripe';
import { z } from 'zod';
import { createHandler, SECRET, startApp, type TestApp } from '../support/app.js';
import {
  BASE64_SECRET,
  deliver,
  createRawRequest,
  createRecorder,
  createSender,
  toSources,
  getSourceUrl,
} from './support.js';

const TEXT = 'Cà phê ☕🎉 \\ " \u2028';

const [stripe, github, standard, asymmetricSender] = [
  'stripe',
  'github',
  'standardWebhooks',
  'standardWebhooks-v2a',
].map((scheme) => createSender(scheme));
const { Recorder, receivedEvents } = createRecorder();
const refunds: unknown[] = [];
const schema = z.object({ data: z.object({ amount: z.coerce.number() }) });
const Refunds = createHandler('refunds', 'refund.created', ({ payload }) => refunds.push(payload), {
  source: 'stripe',
  schema,
});
let app: TestApp;

beforeAll(async () => {
  app = await startApp({
    options: { sources: toSources(stripe, github, standard, asymmetricSender) },
    providers: [Recorder, Refunds],
  });
});
beforeEach(() => void (receivedEvents.length = 0));

async function expectHandled(request, event: object) {
  expect((await deliver(app, request)).status).toBe(200);
  await app.waitUntilProcessed();
  expect(receivedEvents).toMatchObject([event]);
}

describe("Stripe's package", () => {
  test('signs a request that the preset accepts', async () => {
    const payload = JSON.stringify({ id: 'evt_1', object: 'event', type: 'invoice.paid', text: TEXT }, null, 2);
    const header = Stripe.webhooks.generateTestHeaderString({ payload, secret: SECRET });
    await expectHandled(createRawRequest(getSourceUrl('stripe'), payload, { 'stripe-signature': header }), {
      id: 'evt_1',
      payload: { text: TEXT },
    });
  });

  test('accepts a sample request', () => {
    const { body, headers } = stripe.signed({ id: 'evt_2' });
    expect(Stripe.webhooks.constructEvent(body, headers['stripe-signature'], SECRET).id).toBe('evt_2');
  });
});

describe('the Standard Webhooks package', () => {
  const body = JSON.stringify({ type: 'user.created', text: TEXT });
  const now = new Date();
  const getHeaders = (signature: string) => ({
    'webhook-id': 'msg_1',
    'webhook-timestamp': String(Math.floor(+now / 1000)),
    'webhook-signature': signature,
  });
  const symmetric = new Webhook(BASE64_SECRET);
  const asymmetric = new WebhookAsymmetric('ep_1', [asymmetricSender.provider.credential.value as string]);

  test.each([
    ['v1', standard, symmetric.sign('msg_1', now, body)],
    ['v2a', asymmetricSender, new WebhookAsymmetricSigner(asymmetricSender.key).sign('ep_1', 'msg_1', now, body)],
  ])('signs a %s request that the preset accepts', (_version, sender, signature) =>
    expectHandled(createRawRequest(getSourceUrl(sender.name), body, getHeaders(`v9,unknown ${signature}`)), {
      id: 'msg_1',
      payload: { text: TEXT },
    }),
  );

  test.each([
    ['v1', standard, symmetric],
    ['v2a', asymmetricSender, asymmetric],
  ])(
    'accepts a sample request signed with %s, and the response to its challenge',
    async (_version, sender, officialVerifier) => {
      const request = sender.signed({ type: 'a.b' });
      expect(officialVerifier.verify(request.body, request.headers)).toMatchObject({ type: 'a.b' });
      const { headers } = await deliver(
        app,
        createRawRequest(getSourceUrl(sender.name), '', { 'webhook-challenge': 'abc' }),
      );
      expect(headers['webhook-challenge-response']).toBe(officialVerifier.endpointVerificationResponse('abc'));
    },
  );
});

describe("Octokit's packages", () => {
  test('accept a sample request', async () => {
    const { body, headers } = github.signed();
    expect(await verifyForGithub(SECRET, body.toString(), headers['x-hub-signature-256'])).toBe(true);
  });

  test.each(['json', 'form'])('every example payload, sent as %s, reaches a handler unchanged', async (format) => {
    const definitions = createRequire(import.meta.url)('@octokit/webhooks-examples');
    const examples = definitions.flatMap(({ name, examples }) =>
      examples.map((payload, index) => ({ id: `${format}-${name}-${index}`, name, payload })),
    );
    expect(examples.length).toBeGreaterThan(300);
    for (const { id, name, payload } of examples) {
      const json = JSON.stringify(payload);
      const body = format === 'json' ? json : new URLSearchParams({ payload: json }).toString();
      const headers = {
        'x-github-delivery': id,
        'x-github-event': name,
        'x-hub-signature-256': await signForGithub(SECRET, body),
      };
      expect((await deliver(app, createRawRequest(getSourceUrl('github'), body, headers))).status).toBe(200);
    }
    await app.waitUntilProcessed();
    expect(receivedEvents).toHaveLength(examples.length);
    const byId = new Map(receivedEvents.map((event) => [event.id, event]));
    for (const { id, name, payload } of examples) {
      expect(byId.get(id).type).toBe(payload.action ? `${name}.${payload.action}` : name);
      expect(JSON.stringify(byId.get(id).payload)).toBe(JSON.stringify(payload));
    }
  });
});

test("a handler gets its schema's output, and a payload that fails it is dead with the reason", async () => {
  for (const amount of ['12', 'many']) {
    await deliver(app, stripe.signed({ id: amount, type: 'refund.created', payload: { data: { amount } } }));
  }
  expect((await app.waitUntilProcessed()).slice(-2)).toMatchObject([
    { status: 'succeeded' },
    { status: 'dead', last_error: expect.stringContaining('data.amount') },
  ]);
  expect(refunds).toEqual([{ data: { amount: 12 } }]);
});
