// Each SDK is called only to sign or to verify, which makes no request.
import { validateSignature } from '@line/bot-sdk';
import { signWebhookPayload, verifyWebhookSignature } from '@notionhq/client';
import { WorkOS } from '@workos-inc/node';
import braintreeSdk from 'braintree';
import { basicAuthValidator } from 'chargebee';
import { parse as parseGocardless } from 'gocardless-nodejs/webhooks';
import { WebhookSignatureValidator } from 'mercadopago';
import { SignatureValidator } from 'mollie-api-typescript/utils/webhooks/signature_validator.js';
import { SECRET } from '../support/app.js';
import { createRawRequest, createSender, getSourceUrl } from './support.js';

const BODY = JSON.stringify({ id: '1', text: 'Cà phê ☕🎉' }, null, 2);

const { webhooks: workosWebhooks } = new WorkOS('sk_test');
const gateway = new braintreeSdk.BraintreeGateway({
  environment: braintreeSdk.Environment.Sandbox,
  merchantId: 'merchant',
  publicKey: 'public',
  privateKey: SECRET,
});
const braintree = createSender('braintree', { publicKey: 'public' });

test.each<[string, (request: { text: string; headers; query: URLSearchParams }, secret: string) => unknown]>([
  ['chargebee', ({ headers }, secret) => basicAuthValidator((_user, password) => password === secret)(headers)],
  ['gocardless', ({ text, headers }, secret) => parseGocardless(text, secret, headers['webhook-signature'])],
  ['line', ({ text, headers }, secret) => validateSignature(text, secret, headers['x-line-signature'])],
  ['mollie', ({ text, headers }, secret) => SignatureValidator.validate(text, secret, headers['x-mollie-signature'])],
  [
    'workos',
    ({ text, headers }, secret) =>
      workosWebhooks.verifyHeader({ payload: text, sigHeader: headers['workos-signature'], secret }),
  ],
  [
    'notion',
    ({ text, headers }, verificationToken) =>
      verifyWebhookSignature({ body: text, signature: headers['x-notion-signature'], verificationToken }),
  ],
  [
    'mercadoPago',
    ({ headers, query }, secret) =>
      WebhookSignatureValidator.validate({
        xSignature: headers['x-signature'],
        xRequestId: headers['x-request-id'],
        dataId: query.get('data.id'),
        secret,
      }),
  ],
])('the SDK of %s accepts a sample request, and only with the right secret', async (scheme, verify) => {
  const { url, headers, body } = createSender(scheme).signed();
  const request = { text: body.toString(), headers, query: new URL(url).searchParams };
  const isAccepted = (secret: string) =>
    Promise.try(verify, request, secret).then(
      (result) => result !== false,
      () => false,
    );
  expect([await isAccepted(SECRET), await isAccepted('other')]).toEqual([true, false]);
});

test.each<[string, (time: number) => Promise<object>]>([
  [
    'mollie',
    async () => ({ 'x-mollie-signature': `sha256=${await SignatureValidator.createSignature(BODY, SECRET)}` }),
  ],
  [
    'notion',
    async () => ({ 'x-notion-signature': await signWebhookPayload({ body: BODY, verificationToken: SECRET }) }),
  ],
  [
    'workos',
    async (time) => ({
      'workos-signature': `t=${time}, v1=${await workosWebhooks.computeSignature(time, BODY, SECRET)}`,
    }),
  ],
])('%s accepts what its SDK signs', async (scheme, createHeaders) => {
  const request = createRawRequest(getSourceUrl(scheme), BODY, await createHeaders(Date.now()));
  expect(await createSender(scheme).verify(request)).toMatchObject({ valid: true });
});

describe("Braintree's SDK", () => {
  const kinds = Object.values<string>(braintreeSdk.WebhookNotification.Kind);

  test.each(kinds)('and the preset read its sample of %s alike', async (kind) => {
    const fields = gateway.webhookTesting.sampleNotification(kind, 'id1', 'source1');
    const request = createRawRequest(getSourceUrl('braintree'), new URLSearchParams(fields).toString());
    const expected = await gateway.webhookNotification.parse(fields.bt_signature, fields.bt_payload);
    expect(await braintree.verify(request)).toMatchObject({ valid: true });
    const [event] = braintree.read(request);
    expect(event).toMatchObject({ type: kind, tenant: 'source1', occurredAt: new Date(expected.timestamp) });
    // The SDK adds fields of its own.
    expect(expected.subject).toMatchObject((event.payload as any).subject);
  });

  test('reads a sample request', async () => {
    const form = new URLSearchParams(braintree.signed().body.toString());
    expect(await gateway.webhookNotification.parse(form.get('bt_signature'), form.get('bt_payload'))).toMatchObject({
      kind: 'subscription_charged_successfully',
      subscription: { status: 'Active' },
    });
  });

  test('has the same response to a challenge', async () => {
    const challenge = 'a1'.repeat(16);
    const request = createRawRequest(`${getSourceUrl('braintree')}?bt_challenge=${challenge}`, '');
    expect(await braintree.verify({ ...request, method: 'GET' })).toMatchObject({
      handshake: { body: gateway.webhookNotification.verify(challenge) },
    });
  });
});
