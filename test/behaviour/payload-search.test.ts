import { randomBytes } from 'node:crypto';
import { WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { createSender, deliver, toSources } from '../providers/support.js';
import { createHandler, logs, SECRET, startApp, type TestApp } from '../support/app.js';

const Handler = createHandler('handler', '*', () => undefined, { source: '*' });
const getCustomerKeys = ({ payload }) => [payload.customer, ...(payload.orders ?? [])];

async function findEventIds(app: TestApp, filter: object) {
  return (await app.app.get(WebhooksService).list(filter)).events.map(({ eventId }) => eventId);
}

describe.each([
  ['without encryption', undefined],
  ['with encryption', { keys: [randomBytes(32).toString('base64')] }],
])('%s', (_name, encryption) => {
  async function startWithSearchKeys(searchKeys = getCustomerKeys, options = {}) {
    const sources = { payments: hmac({ secret: SECRET, searchKeys }) };
    const app = await startApp({ providers: [Handler], options: { sources, encryption, ...options } });
    const countKeys = async () => (await app.query('SELECT digest FROM webhook_search_keys')).length;
    return { app, service: app.app.get(WebhooksService), countKeys };
  }

  test('payload finds text wherever it is, newest first', async () => {
    const [stripe, twilio] = [createSender('stripe'), createSender('twilio')];
    const sources = { payments: hmac({ secret: SECRET }), ...toSources(stripe, twilio) };
    const app = await startApp({ providers: [Handler], options: { sources, encryption } });
    await app.send({ id: 'nested', data: { items: [{ order: 'order-77', amount: 123456 }] } });
    await app.send('{"id": "escaped", "name": "Nguy\\u1ec5n \\"Tom\\"", "url": "a\\/b", "path": "C:\\\\x\\ny 100%_"}');
    await app.send('{"id":"large-integer","number":12345678901234567890}');
    await app.send({ id: 'medium', padding: 'x'.repeat(100_000), order: 'order-77' });
    await app.send({ id: 'chunked', padding: 'x'.repeat(1024 * 1024 - 60), order: 'y'.repeat(50) + 'order-77' });
    await app.send('not JSON: order-88 \\"quoted\\"');
    await app.send({ id: 'decomposed', name: 'Rene\u0301e\u00a0Roy' });
    await deliver(app, twilio.signed({ payload: { Body: 'a form & its text', SmsStatus: 'received' } }));
    await deliver(app, stripe.signed({ id: 'evt_1', payload: { data: { object: { client_secret: 'pi_secret_1' } } } }));

    const expectedIds = {
      'order-77': ['chunked', 'medium', 'nested'],
      [`${'y'.repeat(50)}order`]: ['chunked'],
      '"amount":123456': ['nested'],
      'Nguyễn "Tom"': ['escaped'],
      'Renée Roy': ['decomposed'],
      '88 "quoted"': [expect.stringMatching(/^unread:/)],
      'a/b': ['escaped'],
      'C:\\x\ny': ['escaped'],
      '"url": "a': ['escaped'],
      '%_': ['escaped'],
      '12345678901234567890': ['large-integer'],
      'order-88': [expect.stringMatching(/^unread:/)],
      'form & its': [expect.stringMatching(/^sha256:/)],
      client_secret: ['evt_1'],
      pi_secret_1: [],
      'ORDER-77': [],
      'content-type': [],
    };
    for (const [payload, ids] of Object.entries(expectedIds)) {
      expect([payload, await findEventIds(app, { payload })]).toEqual([payload, ids]);
    }
    expect(await findEventIds(app, { payload: 'order-77', source: 'stripe' })).toEqual([]);
    expect(await app.app.get(WebhooksService).count({ payload: 'order-77' })).toMatchObject({ count: 3 });
  });

  test('a payload search continues from its cursor, and reads a bounded number of bytes in each step', async () => {
    const { app, service } = await startWithSearchKeys();
    for (const id of 'abcde') await app.send({ id, padding: 'x'.repeat(2_200_000), note: id === 'd' ? '' : 'needle' });
    const pages: string[][] = [];
    let cursor: string | undefined;
    do {
      const page = await service.list({ payload: 'needle', budgetMs: 0, cursor });
      pages.push(page.events.map(({ eventId }) => eventId));
      cursor = page.next;
    } while (cursor);
    expect(pages).toEqual([['e'], ['c', 'b'], ['a']]);
  });

  test('search and erase match search keys', async () => {
    const { app, service, countKeys } = await startWithSearchKeys();
    await Promise.all([
      app.send({ id: 'first', customer: 'cus_1', orders: [7, 7, '', null] }),
      app.send({ id: 'other', customer: 'cus_2' }),
      app.send({ id: 'without-keys' }),
    ]);
    await app.send({ id: 'large', customer: 'cus_1', padding: 'x'.repeat(1_100_000) });
    await service.ingest(
      'payments',
      { id: 'ingested', type: 'imported', payload: { customer: 'cus_1' } },
      { handled: true },
    );
    await app.send({ id: 'other', customer: 'cus_1' });
    await app.send({ id: 'other', customer: 'cus_3' });
    await app.waitUntilProcessed();

    expect(await findEventIds(app, { search: 'cus_1' })).toEqual(['ingested', 'large', 'first']);
    expect(await findEventIds(app, { search: '7', source: 'payments' })).toEqual(['first']);
    expect(await findEventIds(app, { search: 'cus_1', eventId: 'other' })).toEqual([]);
    const { next: cursor } = await service.list({ search: 'cus_1', limit: 2 });
    expect(await findEventIds(app, { search: 'cus_1', cursor })).toEqual(['first']);

    expect(await service.erase({ search: 'cus_1' })).toMatchObject({ count: 3 });
    expect((await app.send({ id: 'first', customer: 'cus_1' })).status).toBe(200);
    expect(await findEventIds(app, { search: 'cus_1' })).toEqual([]);
    expect(await countKeys()).toBe(1);
    const { conflicts } = await service.listConflicts();
    expect(conflicts).toMatchObject([{ payload: { customer: 'cus_3' } }]);
    const { id } = await service.acceptConflict(conflicts[0].id);
    expect((await service.list({ search: 'cus_3' })).events).toMatchObject([{ id }]);
  });

  test('erase with a payload condition leaves the conflicts that do not match', async () => {
    const { app, service } = await startWithSearchKeys();
    for (const note of ['original', 'erase-me', 'keep-me']) await app.send({ id: 'event', note });
    expect(await service.erase({ eventId: 'event', payload: 'erase-me' })).toMatchObject({ count: 0 });
    expect((await service.listConflicts()).conflicts).toMatchObject([{ payload: { note: 'keep-me' } }]);
  });

  test.each([
    ['payloadsMs', { payloads: 1 }],
    ['rowsMs', { rows: 1 }],
  ])('retention.%s removes search keys', async (option, expected) => {
    const { app, service, countKeys } = await startWithSearchKeys(undefined, { retention: { [option]: 2 ** 33 } });
    for (const id of ['old', 'new']) await app.send({ id, customer: 'cus_1' });
    await app.waitUntilProcessed();
    await service.prune();
    await app.query("UPDATE webhook_events SET received_at = '2020-01-01 00:00:00' WHERE event_id = 'old'");
    expect(await service.prune()).toMatchObject(expected);
    expect(await countKeys()).toBe(1);
    expect(await findEventIds(app, { search: 'cus_1' })).toEqual(['new']);
  });
});

test.each([
  ['throws', ({ payload }) => payload.absent.id, 'has no search keys', 0],
  ['rejects', () => Promise.reject(new Error('rejected')), 'must return an array', 0],
  ['returns too many keys', () => Array.from({ length: 101 }, (_, index) => index), 'returned 101 keys', 100],
])('a searchKeys function that %s loses no event', async (_name, searchKeys, warning, keyCount) => {
  const app = await startApp({
    providers: [Handler],
    options: { sources: { payments: hmac({ secret: SECRET, searchKeys }) } },
  });
  expect((await app.send()).status).toBe(200);
  expect(await app.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }]);
  expect(logs.join()).toContain(warning);
  expect(await app.query('SELECT digest FROM webhook_search_keys')).toHaveLength(keyCount);
});

test.each([0, 1_100_000])(
  'an event with %d bytes of padding commits with its search keys or not at all',
  async (length) => {
    const sources = { payments: hmac({ secret: SECRET, searchKeys: getCustomerKeys }) };
    const app = await startApp({ providers: [Handler], options: { sources } });
    await app.query('DROP TABLE webhook_search_keys');
    expect((await app.send({ customer: 'cus_1', padding: 'x'.repeat(length) })).status).toBe(503);
    expect(await app.readRows()).toEqual([]);
  },
);

test('a preset supplies search keys', async () => {
  const stripe = createSender('stripe');
  const app = await startApp({ options: { sources: toSources(stripe), worker: false } });
  await deliver(app, stripe.signed({ id: 'evt_1', payload: { data: { object: { id: 'pi_1', customer: 'cus_1' } } } }));
  expect(await findEventIds(app, { search: 'cus_1' })).toEqual(['evt_1']);
});
