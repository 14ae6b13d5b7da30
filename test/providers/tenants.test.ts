import type { OutgoingRequest } from '../../src/webhooks/providers/index.js';
import { logs, SECRET, startApp, type TestApp } from '../support/app.js';
import { deliver, createRawRequest, createRecorder, Sender, createSender, toSources, getSourceUrl } from './support.js';

describe.each(['express', 'fastify'] as const)('on %s', (platform) => {
  const secrets = { acme: SECRET, rotating: ['old', SECRET], other: 'another secret', empty: '', 'a b/ç': SECRET };
  const secret = async ({ tenant }) => {
    if (tenant === 'failing') throw new Error('the vault is sealed');
    return tenant === 'hanging' ? new Promise(() => {}) : secrets[tenant.length >= 100 ? 'acme' : tenant];
  };
  const [github, vnpay, slack] = ['github', 'vnpay', 'slack'].map((scheme) => createSender(scheme, { secret }));
  const square = createSender('square', { secret, publicUrl: `${getSourceUrl('square')}/{tenant}` });
  const asymmetricSender = createSender('discord');
  const discord = createSender('discord', {
    publicKey: ({ tenant }) => (tenant === 'acme' ? asymmetricSender.provider.credential.value : 'junk'),
  });
  const [stripe, shopify] = [createSender('stripe'), createSender('shopify')];
  const shops = createSender('shopify', { tenant: ({ headers }) => headers['x-shopify-shop-domain'] }, 'shops');
  const { Recorder, receivedEvents } = createRecorder();
  let app: TestApp;

  beforeAll(async () => {
    const sources = toSources(github, vnpay, slack, square, discord, stripe, shopify, shops);
    app = await startApp({ platform, options: { sources }, providers: [Recorder] });
  });
  beforeEach(() => void (receivedEvents.length = 0));

  const signForTenant = (sender: Sender, tenant: string) =>
    sender.sign(sender.provider.definition.compose!({}, `${getSourceUrl(sender.name)}/${encodeURIComponent(tenant)}`));
  const getResponseTo = async (request: OutgoingRequest) => {
    const { status, text, headers } = await deliver(app, request);
    return { status, text, headers: { ...headers, date: undefined } };
  };
  const getReceivedTenants = async () => {
    await app.waitUntilProcessed();
    return receivedEvents.map(({ tenant }) => tenant);
  };

  test.each(['acme', 'rotating', 'a b/ç', 'x'.repeat(100)])('the tenant %s comes from the URL', async (tenant) => {
    for (const sender of [github, vnpay, square]) await deliver(app, signForTenant(sender, tenant));
    expect(await getReceivedTenants()).toEqual([tenant, tenant, tenant]);
  });

  test('a tenant of over 100 characters is rejected only by Fastify', async () => {
    const { status } = await deliver(app, signForTenant(github, 'x'.repeat(101)));
    expect(Math.floor(status / 100)).toBe(platform === 'express' ? 2 : 4);
    await app.waitUntilProcessed();
  });

  test('an unknown tenant gets exactly the response to a wrong signature', async () => {
    for (const sender of [github, vnpay]) {
      const mismatchResponse = await getResponseTo(signForTenant(sender, 'other'));
      expect(mismatchResponse.text).toMatch(/Unauthorized|"97"/);
      for (const tenant of ['nobody', 'empty', 'constructor', '__proto__']) {
        expect(await getResponseTo(signForTenant(sender, tenant))).toEqual(mismatchResponse);
      }
    }
    expect(await getResponseTo(signForTenant(new Sender('github', github.provider, ''), 'empty'))).toMatchObject({
      status: 401,
    });
    expect(await getReceivedTenants()).toEqual([]);
    expect(logs.join()).toContain('returned no secret for the tenant (tenant "nobody")');
  });

  test("Slack's unsigned ssl_check does not reveal which tenants exist", async () => {
    const sendSslCheck = (tenant: string) =>
      getResponseTo(createRawRequest(`${getSourceUrl('slack')}/${tenant}`, 'token=a&ssl_check=1'));
    expect(await sendSslCheck('acme')).toMatchObject({ status: 200, text: '' });
    expect(await sendSslCheck('nobody')).toEqual(await sendSslCheck('acme'));
    expect(await getReceivedTenants()).toEqual([]);
  });

  test('a lookup that fails or times out gets a retryable response', async () => {
    const requests = [
      signForTenant(github, 'failing'),
      signForTenant(github, 'hanging'),
      signForTenant(vnpay, 'failing'),
    ];
    expect(await Promise.all(requests.map(getResponseTo))).toMatchObject([
      { status: 503, text: expect.not.stringContaining('vault') },
      { status: 503 },
      { status: 200, text: expect.stringContaining('"99"') },
    ]);
    expect(logs.join()).toContain('the vault is sealed');
  });

  test('public keys are looked up too, and an invalid one gets a retryable response', async () => {
    expect(await getResponseTo(signForTenant(asymmetricSender, 'acme'))).toMatchObject({ status: 200 });
    expect(await getResponseTo(signForTenant(asymmetricSender, 'broken'))).toMatchObject({ status: 503 });
    expect(await getReceivedTenants()).toEqual(['acme']);
  });

  test('the URL must have a tenant exactly where the secret is looked up', async () => {
    expect(await getResponseTo(github.signed())).toMatchObject({ status: 404 });
    expect(await getResponseTo(signForTenant(stripe, 'acme'))).toMatchObject({ status: 404 });
  });

  test('with one URL, a signed field names the tenant', async () => {
    for (const account of ['acct_1', 'acct_2', 'acct_1']) {
      await deliver(app, stripe.signed({ payload: { id: 'evt_1', account } }));
      await app.waitUntilProcessed();
    }
    expect(await getReceivedTenants()).toEqual(['acct_1', 'acct_2']);
  });

  test("an unsigned header names it only through the user's function", async () => {
    await deliver(app, shopify.signed());
    await app.waitUntilProcessed();
    await deliver(app, shops.signed());
    expect(await getReceivedTenants()).toEqual([undefined, 'example.myshopify.com']);
  });
});
