import { randomBytes } from 'node:crypto';
import { gzipSync } from 'node:zlib';
import * as fc from 'fast-check';
import { defineProvider } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { backend, createHandler, logs, SECRET, signBody, startApp, type TestApp } from '../support/app.js';

const SIZE_LIMIT = 5 * 1024 * 1024;
const handledEvents = [];
let inbox: TestApp & { database: string };

const batchProvider = defineProvider(() => ({
  ...hmac({ secret: SECRET }).definition,
  events: (request) => request.json().map((payload) => ({ payload })),
}));

const sources = {
  payments: hmac({
    secret: SECRET,
    orderingKey: ({ payload }) => payload.key,
    tenant: ({ payload }) => payload.tenant,
  }),
  other: hmac({ secret: SECRET }),
  batches: batchProvider({ secret: SECRET }),
};

beforeAll(async () => {
  const Recorder = createHandler('keeper', '*', (event) => handledEvents.push(event), { source: '*' });
  inbox = await startApp({ options: { sources }, providers: [Recorder] });
});

beforeEach(async () => {
  await inbox.waitUntilProcessed();
  for (const table of ['events', 'chunks']) await inbox.query(`DELETE FROM webhook_${table}`);
  handledEvents.length = 0;
});

const getDistinctStatuses = (responses) => [...new Set(responses.map(({ status }) => status))];
const waitForHandledEvents = async () => {
  await inbox.waitUntilProcessed();
  return handledEvents;
};

describe('G2: a request that is not correctly signed is rejected and not stored', () => {
  const body = '{"id":"evt_1","type":"payment.succeeded"}';
  test.each([
    ['no signature', {}],
    ['an empty one', { 'x-signature': '' }],
    ['one made with another secret', { 'x-signature': signBody(body, 'another') }],
    ['one for another body', { 'x-signature': signBody(`${body} `) }],
    ['half of one', { 'x-signature': signBody(body).slice(0, 32) }],
    ['one with trailing characters', { 'x-signature': `${signBody(body)}zz` }],
    ['64 characters, one of them not ASCII', { 'x-signature': `é${signBody(body).slice(1)}` }],
  ])('%s', async (_name, headers) => {
    const { status, text } = await inbox.post('/webhooks/payments', body, headers);
    expect([status, JSON.parse(text)]).toEqual([401, { statusCode: 401, message: 'Unauthorized' }]);
    expect(await inbox.readRows()).toEqual([]);
  });
});

describe('G3: duplicate deliveries of one event produce one row', () => {
  test('when overlapping batches reach two hosts at once, in opposite orders', async () => {
    const second = await startApp({ database: inbox.database, options: { sources, worker: false } });
    for (let round = 0; round < 5; round++) {
      const events = Array.from({ length: 200 }, (_, index) => ({ id: `${round}-${index}`, type: 'a' }));
      const pendingResponses = [inbox, second, inbox, second].map((host, index) =>
        host.send(JSON.stringify(index % 2 ? events.toReversed() : events), '/webhooks/batches'),
      );
      expect(getDistinctStatuses(await Promise.all(pendingResponses))).toEqual([200]);
    }
    expect(await inbox.waitUntilProcessed()).toHaveLength(1000);
    expect(new Set(handledEvents.map(({ id }) => id)).size).toBe(1000);
    expect(handledEvents).toHaveLength(1000);
  });

  test('ids are compared byte for byte, whatever their length', async () => {
    const longPrefix = 'x'.repeat(5000);
    const ids = ['evt_a', 'evt_A', 'evt_a ', 'evt_á', 'evt_a\u0301', '123', '0123', 'a:b', '😀', '😁', 'a\0', 'a\0\0'];
    ids.push(
      '\ud800',
      '\ud801',
      `${longPrefix}1`,
      `${longPrefix}2`,
      "'; DROP TABLE webhook_events; --",
      '?',
      '$1',
      '\\',
    );
    expect(getDistinctStatuses(await Promise.all([...ids, ...ids].map((id) => inbox.send({ id }))))).toEqual([200]);
    expect((await waitForHandledEvents()).map(({ id }) => id).sort()).toEqual(ids.toSorted());
  });

  test('integers above Number.MAX_SAFE_INTEGER stay distinct, and reach the handler as strings', async () => {
    const ids = ['9007199254740992', '9007199254740993'];
    for (const id of ids) await inbox.send(`{"id":${id},"type":"a"}`);
    expect((await waitForHandledEvents()).map(({ id, payload }) => [id, payload.id]).sort()).toEqual(
      ids.map((id) => [id, id]),
    );
  });

  test('another source, tenant or type makes another event', async () => {
    await inbox.send({ id: '1' });
    await inbox.send({ id: '1', tenant: 'acme' });
    await inbox.send({ id: '1', type: 'payment.refunded' });
    await inbox.send({ id: '1' }, '/webhooks/other');
    await inbox.send({ id: '1', note: 'a duplicate with another body' });
    expect(await waitForHandledEvents()).toHaveLength(4);
  });

  test('events without an id are distinguished by their bodies', async () => {
    for (const amount of [1, 2, 1]) await inbox.send(`{"type":"a","amount":${amount}}`);
    expect((await waitForHandledEvents()).map(({ payload }) => payload.amount).sort()).toEqual([1, 2]);
  });
});

test('any id, type, key, tenant and payload reach the handler as they were sent', async () => {
  const unit = fc.oneof(fc.string({ unit: 'binary', maxLength: 1 }), fc.constantFrom('\0', ' ', '\ud800', "'", '?'));
  const text = fc.string({ unit, minLength: 1, maxLength: 300, size: 'max' }).filter((value) => value.trim() !== '');
  const data = fc.jsonValue().filter((value) => !/\d{16}/.test(JSON.stringify(value)));
  const sent = await fc.sample(fc.record({ id: text, type: text, key: text, tenant: text, data }), {
    seed: 7,
    numRuns: 100,
  });
  const bodies = sent.map((event, index) => JSON.stringify({ ...event, index }));
  expect(getDistinctStatuses(await Promise.all(bodies.map((body) => inbox.send(body))))).toEqual([200]);
  const receivedEvents = (await waitForHandledEvents()).sort((left, right) => left.payload.index - right.payload.index);
  expect(receivedEvents.map(({ id, type, orderingKey, tenant }) => [id, type, orderingKey, tenant])).toEqual(
    sent.map(({ id, type, key, tenant }) => [id, type, key, tenant]),
  );
  expect(receivedEvents.map(({ payload }) => JSON.stringify(payload))).toEqual(bodies);
});

test('the row keeps the bytes as received, its times, and no header that holds a secret', async () => {
  const body = Buffer.from('{ "id" : "evt_1",\r\n\t"type":"a", "note":"Thanh toán 💸 \\u00e9\\/" }');
  const secrets = { authorization: 'Bearer hidden', cookie: 'a=hidden', 'x-api-key': 'hidden', 'x-my-token': 'hidden' };
  await inbox.send(body, '/webhooks/payments', {
    ...secrets,
    'x-waws-unencoded-url': '/?hash=hidden',
    'x-request-id': 'kept',
  });
  expect(await waitForHandledEvents()).toMatchObject([
    { payload: { note: 'Thanh toán 💸 é/' }, headers: { 'x-request-id': 'kept' } },
  ]);
  const [row] = await inbox.readRows('*');
  expect(Buffer.compare(row.body, body)).toBe(0);
  expect([row.received_at, row.processed_at]).not.toContain(null);
  expect(JSON.stringify([row, handledEvents, logs])).not.toMatch(new RegExp(`hidden|${signBody(body)}`));
});

test.each([
  ['of 500 kB', 500_000],
  ['at the size limit', SIZE_LIMIT],
])('a body %s is stored completely, once', async (_name, size) => {
  const template = '{"id":"large","type":"a","text":""}';
  const text = randomBytes(size)
    .toString('base64')
    .slice(0, size - template.length);
  const body = template.replace('""', `"${text}"`);
  expect(getDistinctStatuses(await Promise.all([inbox.send(body), inbox.send(body)]))).toEqual([200]);
  expect((await waitForHandledEvents()).map(({ payload }) => payload.text === text)).toEqual([true]);
});

test('a gzip body is accepted, signed before or after compression', async () => {
  const [first, second] = ['1', '2'].map((id) => JSON.stringify({ id, type: 'a' }));
  const gzip = { 'content-encoding': 'gzip' };
  await inbox.send(gzipSync(first), '/webhooks/payments', gzip);
  await inbox.send(gzipSync(second), '/webhooks/payments', { ...gzip, 'x-signature': signBody(second) });
  expect((await waitForHandledEvents()).map(({ id }) => id).sort()).toEqual(['1', '2']);
});

test('2,000 events in one request are each stored once, with their own payload', async () => {
  const events = Array.from({ length: 2000 }, (_, index) => ({ id: `evt_${index}`, type: 'a', index }));
  expect(await inbox.send(JSON.stringify(events), '/webhooks/batches')).toMatchObject({ status: 200 });
  const rows = await inbox.readRows('payload, body');
  expect(rows.map(({ payload, body }) => body ?? payload).sort()).toEqual(
    events.map((event) => JSON.stringify(event)).sort(),
  );
  expect(await waitForHandledEvents()).toHaveLength(2000);
});

test('a row that the database rejects fails neither the other rows of its insert batch nor the retry of its request', async () => {
  const [addConstraint, dropConstraint] =
    backend === 'sqlite'
      ? [
          "CREATE TRIGGER reject_bad_id BEFORE INSERT ON webhook_events WHEN NEW.event_id = 'bad' BEGIN SELECT RAISE(ABORT, 'no'); END",
          'DROP TRIGGER reject_bad_id',
        ]
      : [
          "ALTER TABLE webhook_events ADD CONSTRAINT reject_bad_id CHECK (event_id <> 'bad')",
          'ALTER TABLE webhook_events DROP CONSTRAINT reject_bad_id',
        ];
  await inbox.query(addConstraint);
  const ids = Array.from({ length: 30 }, (_, index) => (index === 20 ? 'bad' : `good-${index}`));
  const batch = JSON.stringify(['first', 'bad'].map((id) => ({ id, type: 'a' })));
  const responses = await Promise.all([...ids.map((id) => inbox.send({ id })), inbox.send(batch, '/webhooks/batches')]);
  await inbox.query(dropConstraint);
  expect(responses.map(({ status }) => status)).toEqual([...ids.map((id) => (id === 'bad' ? 503 : 200)), 503]);
  expect(await inbox.send(batch, '/webhooks/batches')).toMatchObject({ status: 200 });
  expect((await waitForHandledEvents()).map(({ id }) => id).sort()).toEqual([...ids, 'first'].sort());
});

test.each([
  ['invalid JSON', '{"id":"evt_1",'],
  ['zero bytes', ''],
  ['bytes that are not UTF-8', Buffer.from('{"id":"caf\xe9"}', 'latin1')],
])('G10: a signed body of %s is acknowledged, and kept as dead with the cause', async (_name, body) => {
  expect(getDistinctStatuses([await inbox.send(body), await inbox.send(body)])).toEqual([200]);
  const rows = await inbox.readRows('status, last_error, body');
  expect(rows).toMatchObject([{ status: 'dead', last_error: expect.stringContaining('could not be read') }]);
  expect(Buffer.compare(rows[0].body, Buffer.from(body))).toBe(0);
});
