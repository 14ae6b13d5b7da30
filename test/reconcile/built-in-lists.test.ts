import * as presets from '../../src/webhooks/providers/index.js';
import { logs } from '../support/app.js';
import { getListedTime } from '../support/provider-lists.js';
import * as servers from './list-servers.js';
import { createIds, startPollingApp } from './support.js';

const { API_KEY } = servers;
const SECRET = 'whsec_c2VjcmV0';
const paypalKeys = presets.paypal({ webhookId: 'WH1' }).definition.generateKeys();
const appleTestKeys = presets.appStore({ bundleId: 'com.example.app' }).definition.generateKeys();

/** `toDelivery` returns what the provider would send for a listed event. */
const PROVIDERS = {
  paddle: {
    startServer: servers.startPaddleServer,
    pageSize: 200,
    toCredentials: (apiKey) => ({ apiKey }),
    toDelivery: (event) => ({ payload: { ...event, notification_id: 'ntf_1' } }),
  },
  paypal: {
    startServer: servers.startPaypalServer,
    options: { webhookId: 'WH1', certificates: { 'https://api.sandbox.paypal.com/test': paypalKeys.publicKey } },
    signingKey: paypalKeys.privateKey,
    toCredentials: (clientSecret) => ({ clientId: 'client', clientSecret }),
  },
  square: {
    startServer: servers.startSquareServer,
    options: { secret: SECRET, publicUrl: 'https://example.com/webhooks/source' },
    tenant: 'MERCHANT1',
    toCredentials: (accessToken) => ({ accessToken }),
  },
  polar: {
    startServer: servers.startPolarServer,
    toCredentials: (accessToken) => ({ accessToken, endpointId: 'endpoint_1' }),
    toDelivery: ({ webhook_event: { id, payload } }) => ({ id, payload: JSON.parse(payload) }),
  },
  gocardless: {
    startServer: servers.startGocardlessServer,
    pageSize: 500,
    toCredentials: (accessToken) => ({ accessToken }),
    toDelivery: (event) => ({ payload: { events: [event] } }),
  },
  appStore: {
    startServer: servers.startAppStoreServer,
    pageSize: 20,
    options: { bundleId: 'com.example.app', testPublicKey: appleTestKeys.publicKey },
    signingKey: appleTestKeys.privateKey,
    toCredentials: (keyId) => ({ issuerId: 'issuer', keyId, privateKey: servers.APPLE_PRIVATE_KEY }),
  },
  chargebee: {
    startServer: servers.startChargebeeServer,
    options: { secret: 'user:password' },
    signingKey: 'user:password',
    toCredentials: (apiKey) => ({ site: 'acme-test', apiKey }),
  },
  workos: { startServer: servers.startWorkosServer, toCredentials: (apiKey) => ({ apiKey }) },
};

async function startProvider(
  name,
  { apiKey = API_KEY, reconcile = {}, options = {}, handlerTypes = ['thing.done'] } = {},
) {
  const provider = PROVIDERS[name];
  const { signingKey = SECRET, toDelivery = (payload) => ({ payload }) } = provider;
  const list = await provider.startServer();
  const source = presets[name]({
    ...(provider.options ?? { secret: SECRET }),
    ...options,
    reconcile: { ...provider.toCredentials(apiKey), baseUrl: list.baseUrl, startAt: getListedTime(600), ...reconcile },
  });
  const inbox = await startPollingApp(source, handlerTypes);
  const deliver = async (event, path = '/webhooks/source') => {
    const request = source.definition.compose(toDelivery(event), `https://example.com${path}`);
    const { body, headers } = source.definition.sign(request, signingKey, new Date());
    expect((await inbox.post(path, body, headers)).status).toBeLessThan(300);
  };
  return { list, inbox, deliver };
}

describe.each(Object.keys(PROVIDERS))('%s', (name) => {
  const { pageSize = 100, tenant = '' } = PROVIDERS[name];

  test('G9: every page of the window is stored oldest first, and a polled event and its delivery are one event', async () => {
    const { list, inbox, deliver } = await startProvider(name);
    const ids = createIds(pageSize + 5);
    list.add('before the first start', getListedTime(900));
    const time = getListedTime();
    const events = ids.map((id) => list.add(id, time));
    list.add('in flight', new Date());

    await deliver(events[0]);
    expect(await inbox.reconcile()).toMatchObject([{ checked: ids.length, found: ids.length - 1, error: undefined }]);
    await deliver(events[1]);
    expect(await inbox.readRows()).toMatchObject(ids.map((id) => ({ event_id: id, type: 'thing.done', tenant })));
  });

  test('a rejected key is reported without being quoted', async () => {
    const { inbox } = await startProvider(name, { apiKey: 'wrong-key' });
    const results = await inbox.reconcile();
    expect(results).toMatchObject([{ error: expect.stringContaining('401; check the credentials') }]);
    expect(JSON.stringify([results, logs])).not.toContain('wrong-key');
  });
});

test('with a secret for each tenant, a polled event gets the tenant in the URL of its delivery', async () => {
  const reconcile = { tenants: ['acme'], apiKey: ({ tenant }) => tenant === 'acme' && API_KEY };
  const { list, inbox, deliver } = await startProvider('paddle', { reconcile, options: { secret: () => SECRET } });
  const event = list.add('evt_1', getListedTime());
  expect(await inbox.reconcile()).toMatchObject([{ found: 1 }]);
  await deliver(event, '/webhooks/source/acme');
  expect(await inbox.readRows()).toMatchObject([{ tenant: 'acme' }]);
});

test('paddle: paging stops at the first page that is wholly before the window', async () => {
  const { list, inbox } = await startProvider('paddle');
  for (const id of createIds(1000)) list.add(id, getListedTime(900));
  list.add('recent', getListedTime());
  list.requests.length = 0;
  expect(await inbox.reconcile()).toMatchObject([{ found: 1 }]);
  expect(list.requests).toHaveLength(2);
});

test('square: errors in a 200 response fail the poll', async () => {
  const { list, inbox } = await startProvider('square');
  list.override = () => ({ body: { errors: [{ code: 'INVALID_CURSOR' }] } });
  expect(await inbox.reconcile()).toMatchObject([{ error: expect.stringContaining('INVALID_CURSOR') }]);
});

test('polar: an archived payload is reported and not stored', async () => {
  const { list, inbox } = await startProvider('polar');
  list.add('archived', getListedTime()).webhook_event.payload = null;
  list.add('kept', getListedTime());
  expect(await inbox.reconcile()).toMatchObject([{ error: expect.stringContaining('skipped event "archived"') }]);
  expect(await inbox.readRows()).toMatchObject([{ event_id: 'kept' }]);
});

describe('a GoCardless partner', () => {
  const withOrganisation = (event) => ({ ...event, links: { ...event.links, organisation: 'OR1' } });

  test('a polled event gets the organisation that its delivery names', async () => {
    const reconcile = { tenants: ['OR1'], accessToken: () => API_KEY };
    const { list, inbox, deliver } = await startProvider('gocardless', { reconcile });
    const event = list.add('EV1', getListedTime());
    expect(await inbox.reconcile()).toMatchObject([{ found: 1 }]);
    await deliver(withOrganisation(event));
    expect(await inbox.getHandledEvents()).toMatchObject([{ tenant: 'OR1', payload: withOrganisation(event) }]);
  });

  test('without tenants, the poll fails instead of storing a delivered event again', async () => {
    const { list, inbox, deliver } = await startProvider('gocardless');
    await deliver(withOrganisation(list.add('EV1', getListedTime())));
    expect(await inbox.reconcile()).toMatchObject([
      { found: 0, error: expect.stringMatching(/"OR1".*reconcile.tenants/) },
    ]);
  });
});

test('chargebee: a site that is not a host name label is rejected before any request', async () => {
  const { list, inbox } = await startProvider('chargebee', { reconcile: { site: 'acme/path' } });
  expect(await inbox.reconcile()).toMatchObject([{ error: expect.stringContaining('reconcile.site must be') }]);
  expect(list.requests).toEqual([]);
});

test('workos: a type pattern fails the poll, and exact reconcile.types replace it', async () => {
  const failing = await startProvider('workos', { handlerTypes: ['thing.*'] });
  expect(await failing.inbox.reconcile()).toMatchObject([
    { error: expect.stringMatching(/"thing.\*".*reconcile.types/) },
  ]);
  const { list, inbox } = await startProvider('workos', {
    handlerTypes: ['thing.*'],
    reconcile: { types: ['thing.done'] },
  });
  list.add('event_1', getListedTime());
  expect(await inbox.reconcile()).toMatchObject([{ found: 1, error: undefined }]);
});

test('appStore: every app in bundleId is polled', async () => {
  const bundleId = ['com.example.app', 'com.example.other'];
  const { list, inbox } = await startProvider('appStore', { options: { bundleId } });
  for (const id of bundleId) list.add(id, getListedTime()).data.bundleId = id;
  await inbox.reconcile();
  expect(await inbox.readRows()).toMatchObject(bundleId.map((id) => ({ event_id: id })));
});
