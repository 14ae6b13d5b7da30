import { Octokit } from '@octokit/core';
import { sign } from '@octokit/webhooks-methods';
import Stripe from 'stripe';
import { github, stripe } from '../../src/webhooks/providers/index.js';
import { logs, SECRET, waitUntil } from '../support/app.js';
import { getListedTime, startGithubListServer, startStripeListServer, toSeconds } from '../support/provider-lists.js';
import { createIds, startPollingApp } from './support.js';

const DAY_MS = 86_400_000;

describe('Stripe', () => {
  const createSource = ({ apiKey, baseUrl }, reconcileOptions = {}) =>
    stripe({ secret: SECRET, reconcile: { apiKey, baseUrl, startAt: getListedTime(600), ...reconcileOptions } });

  test('the official SDK can page through the local list', async () => {
    const list = await startStripeListServer();
    list.add('too old', { created: 5 });
    for (const id of createIds(150)) list.add(id, { account: 'acct_1' });
    list.add('other type', { account: 'acct_1', type: 'charge.failed' });
    const client = new Stripe(list.apiKey, { host: '127.0.0.1', port: new URL(list.baseUrl).port, protocol: 'http' });
    const listIds = async (query, options) =>
      (await client.events.list(query, options).autoPagingToArray({ limit: 1000 })).map(({ id }) => id);
    expect(await listIds({ types: ['invoice.paid'], limit: 100 }, { stripeAccount: 'acct_1' })).toEqual(
      createIds(150).reverse(),
    );
    expect([await listIds({ created: { gte: 5 } }), await listIds({ created: { gte: 6 } })]).toEqual([['too old'], []]);
  });

  test('G9: listed events that were never delivered are stored, and delivered ones are deduplicated in either order', async () => {
    const list = await startStripeListServer();
    const inbox = await startPollingApp(createSource(list));
    const events = createIds(250).map((id) => list.add(id));
    const deliver = (event) => {
      const payload = JSON.stringify(event);
      const signature = Stripe.webhooks.generateTestHeaderString({ payload, secret: SECRET });
      return inbox.post('/webhooks/source', payload, { 'stripe-signature': signature });
    };
    await deliver(events[0]);
    expect(await inbox.reconcile()).toMatchObject([{ checked: 250, found: 249 }]);
    expect(await deliver(events[1])).toMatchObject({ status: 200 });
    expect((await inbox.getHandledEvents()).map(({ id }) => id).sort()).toEqual(createIds(250).sort());
  });

  test("an object's events of one second run in the order in which they were created", async () => {
    const list = await startStripeListServer();
    const inbox = await startPollingApp(createSource(list));
    const created = toSeconds(getListedTime());
    for (const id of createIds(210)) list.add(id, { created, data: { object: { id: 'sub_1' } } });
    await inbox.reconcile();
    expect((await inbox.getHandledEvents()).map(({ id }) => id)).toEqual(createIds(210));
  });

  test('a failure on page three loses nothing, and a rate limit is retried', async () => {
    const list = await startStripeListServer();
    const startAt = new Date(Date.now() - 2 * DAY_MS);
    list.override = () => ({ status: 400 });
    const inbox = await startPollingApp(createSource(list, { overlapMs: 0, startAt }));
    for (const id of createIds(250)) list.add(id, { created: Math.floor((Date.now() - DAY_MS) / 1000) });
    const isThirdPage = (url) => url.searchParams.get('starting_after') === 'evt_50';
    list.override = (url) => isThirdPage(url) && { status: 500, headers: { 'retry-after': '0' } };
    expect(await inbox.reconcile()).toMatchObject([{ found: 0, error: expect.stringContaining('500') }]);

    let rateLimitCount = 0;
    list.override = (url) => isThirdPage(url) && rateLimitCount++ === 0 && { status: 429 };
    expect(await inbox.reconcile()).toMatchObject([{ found: 250, error: undefined }]);
    expect(await inbox.getHandledEvents()).toHaveLength(250);
  });

  test("a connected account's events get its tenant, and types narrows the list", async () => {
    const list = await startStripeListServer();
    const inbox = await startPollingApp(
      createSource(list, { tenants: [undefined, 'acct_1'], types: ['invoice.paid'] }),
    );
    list.add('own');
    list.add('connected', { account: 'acct_1' });
    list.add('filtered out', { type: 'charge.failed' });
    await inbox.reconcile();
    expect((await inbox.getHandledEvents()).map(({ id, tenant }) => `${id} ${tenant}`).sort()).toEqual([
      'connected acct_1',
      'own undefined',
    ]);
  });

  test('without types, only the types that a handler matches are stored', async () => {
    const list = await startStripeListServer();
    for (const type of ['invoice.paid', 'charge.failed', 'customer.created']) list.add(type, { type });
    const inbox = await startPollingApp(createSource(list), ['invoice.*', 'charge.failed']);
    expect((await inbox.readRows()).map(({ type }) => type).sort()).toEqual(['charge.failed', 'invoice.paid']);
  });

  test('without types or a handler, the poll fails and leaves its events to a process that has a handler', async () => {
    const list = await startStripeListServer();
    list.add('evt_1');
    const source = createSource(list, { overlapMs: 0 });
    const first = await startPollingApp(source, []);
    expect(await first.reconcile()).toMatchObject([{ error: expect.stringContaining('set reconcile.types') }]);
    await first.close();
    const second = await startPollingApp(source, ['*'], { database: first.database });
    await second.reconcile();
    expect(await second.getHandledEvents()).toMatchObject([{ id: 'evt_1' }]);
  });

  test('a poll stays a minute behind, and a later poll stores the newer events, even with no overlap', async () => {
    const list = await startStripeListServer();
    const inbox = await startPollingApp(createSource(list, { overlapMs: 0, everyMs: 100 }));
    list.add('aging', { created: toSeconds(getListedTime(57)) });
    list.add('in flight', { created: toSeconds(new Date()) });
    await waitUntil(async () => expect(await inbox.readRows()).toMatchObject([{ event_id: 'aging' }]), 20_000);
  });

  test('a wrong key is reported without being quoted', async () => {
    const inbox = await startPollingApp(createSource({ ...(await startStripeListServer()), apiKey: 'sk_wrong' }));
    const results = await inbox.reconcile();
    expect(results).toMatchObject([{ error: expect.stringMatching(/401; check the credentials/) }]);
    expect(JSON.stringify([results, logs])).not.toContain('sk_wrong');
  });

  test('a gap longer than the retention period is reported, and the rest is still read', async () => {
    const list = await startStripeListServer();
    list.add('kept', { created: Math.floor((Date.now() - 29 * DAY_MS) / 1000) });
    const startAt = new Date(Date.now() - 40 * DAY_MS);
    const inbox = await startPollingApp(createSource(list, { startAt }));
    expect(await inbox.getHandledEvents()).toMatchObject([{ id: 'kept' }]);
    expect(await inbox.reconcile()).toMatchObject([{ gap: { from: startAt } }]);
    expect(logs.join('\n')).toContain('are no longer kept');
  });
});

describe('GitHub', () => {
  const createSource = ({ token, hook, baseUrl }, options = {}, reconcileOptions = {}) =>
    github({
      secret: SECRET,
      ...options,
      reconcile: { token, hook, baseUrl, startAt: getListedTime(600), ...reconcileOptions },
    });
  const deliver = async (inbox, { request }) => {
    const body = JSON.stringify(request.payload);
    const headers = { ...request.headers, 'X-Hub-Signature-256': await sign(SECRET, body) };
    expect(await inbox.post('/webhooks/source', body, headers)).toMatchObject({ status: 200 });
  };

  test('the official SDK can page through the local list and read a delivery', async () => {
    const list = await startGithubListServer();
    for (const guid of createIds(40)) list.add(guid);
    const client = new Octokit({ auth: list.token, baseUrl: list.baseUrl });
    const route = 'GET /repos/{owner}/{repo}/hooks/{hook_id}/deliveries';
    const hook = { owner: 'acme', repo: 'shop', hook_id: 7 };
    const first = await client.request(route, hook);
    const second = await client.request(`GET ${/<(.*)>/.exec(first.headers.link)[1]}`);
    expect([...first.data, ...second.data].map(({ guid }) => guid)).toEqual(createIds(40).reverse());
    const detail = await client.request(`${route}/{delivery_id}`, { ...hook, delivery_id: first.data[0].id });
    expect(detail.data.request.payload.issue.title).toBe('evt_39');
  });

  test('G9: failed deliveries are fetched once each, and those that arrived are not fetched', async () => {
    const list = await startGithubListServer();
    for (const guid of createIds(300)) list.add(`old ${guid}`, { delivered_at: '2020-01-01T00:00:00Z' });
    const inbox = await startPollingApp(createSource(list));
    const [arrived] = [...createIds(120), 'evt_5'].map((guid) => list.add(guid));
    await deliver(inbox, arrived);

    list.requests.length = 0;
    expect(await inbox.reconcile()).toMatchObject([{ found: 119 }]);
    const handled = await inbox.getHandledEvents();
    expect(handled.map(({ id, type, payload }) => [id, type, payload.issue.title]).sort()).toEqual(
      createIds(120)
        .map((id) => [id, 'issues.opened', id])
        .sort(),
    );
    expect((await inbox.readRows()).map((row) => row.event_id)).toEqual(createIds(120));
    expect(JSON.stringify(handled)).not.toContain('hidden');
    expect(list.requests).toHaveLength(119 + 3);
  });

  test.each([
    ['a tenant', { tenant: () => 'acme' }],
    ['an id', { id: ({ payload }) => `issue ${payload.issue.title}` }],
  ])('with %s function, only unknown deliveries are fetched, once', async (_name, options) => {
    const list = await startGithubListServer();
    const inbox = await startPollingApp(createSource(list, options));
    for (const guid of createIds(3)) await deliver(inbox, list.add(guid));
    const missed = list.add('missed');
    expect(await inbox.reconcile()).toMatchObject([{ found: 1, error: undefined }]);
    await inbox.reconcile();
    await deliver(inbox, missed);
    const fetchedIds = list.requests.flatMap(({ pathname }) => /deliveries\/(\d+)$/.exec(pathname)?.[1] ?? []);
    expect(fetchedIds).toEqual([missed.id]);
    expect(await inbox.getHandledEvents()).toHaveLength(4);
  });

  test('a poll stays a minute behind, and a later poll stores the newer events, even with no overlap', async () => {
    const list = await startGithubListServer();
    const inbox = await startPollingApp(createSource(list, {}, { overlapMs: 0, everyMs: 100 }));
    list.add('aging', { delivered_at: getListedTime(57).toISOString() });
    for (const guid of createIds(101)) list.add(guid, { delivered_at: new Date().toISOString() });
    await waitUntil(async () => expect(await inbox.readRows()).toMatchObject([{ event_id: 'aging' }]), 20_000);
  });

  test('a delivery that keeps failing is reported, blocks no newer one, and is retried behind the checkpoint', async () => {
    const list = await startGithubListServer();
    const [failing] = ['failing', 'newer'].map((guid) => list.add(guid));
    list.override = (url) => url.pathname.endsWith(failing.id) && { status: 500, headers: { 'retry-after': '0' } };
    const inbox = await startPollingApp(createSource(list, {}, { overlapMs: 0 }));
    const [result] = await inbox.reconcile();
    expect(result.error).toMatch(/^skipped event "failing": GET .* 500$/);
    expect(result.since.getTime()).toBeGreaterThan(Date.parse(failing.delivered_at));
    expect(await inbox.readRows()).toMatchObject([{ event_id: 'newer' }]);
    expect(logs.join('\n')).toContain('skipped event "failing"');

    list.override = () => undefined;
    expect(await inbox.reconcile()).toMatchObject([{ found: 1, error: undefined }]);
  });

  test('with more failing deliveries than the skip limit, the checkpoint stays and none is lost', async () => {
    const list = await startGithubListServer();
    for (const guid of createIds(101)) list.add(guid);
    list.override = (url) => /deliveries\/\d/.test(url.pathname) && { status: 404 };
    const inbox = await startPollingApp(createSource(list, {}, { overlapMs: 0 }));
    expect(logs.join('\n')).toContain('101 payloads could not be fetched');
    list.override = () => undefined;
    expect(await inbox.reconcile()).toMatchObject([{ found: 101, error: undefined }]);
  });

  test('a delivery with a null payload is reported and not stored, so its real delivery still runs', async () => {
    const list = await startGithubListServer();
    const inbox = await startPollingApp(createSource(list));
    const [empty] = ['empty', 'newer'].map((guid) => list.add(guid));
    const { request } = empty;
    empty.request = { ...request, payload: null };
    expect(await inbox.reconcile()).toMatchObject([{ found: 1, error: expect.stringMatching(/"empty".*no payload/) }]);
    await deliver(inbox, { request });
    const titles = (await inbox.getHandledEvents()).map(({ payload }) => payload.issue.title);
    expect(titles.sort()).toEqual(['empty', 'newer']);
    expect(await inbox.reconcile()).toMatchObject([{ error: undefined }]);
  });

  test('a long rate limit ends the poll, and the next poll stores the remaining events', async () => {
    const list = await startGithubListServer();
    const inbox = await startPollingApp(createSource(list));
    const newest = createIds(3)
      .map((guid) => list.add(guid))
      .at(-1);
    const headers = { 'x-ratelimit-remaining': '0', 'x-ratelimit-reset': String(Math.floor(Date.now() / 1000) + 3600) };
    list.override = (url) => url.pathname.endsWith(newest.id) && { status: 403, headers };
    expect(await inbox.reconcile()).toMatchObject([{ found: 2, error: expect.stringContaining('rate limit') }]);
    list.override = () => undefined;
    expect(await inbox.reconcile()).toMatchObject([{ found: 1, error: undefined }]);
  });
});
