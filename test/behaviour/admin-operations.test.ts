import { createServer } from 'node:net';
import { PermanentFailure, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { createAdminClient, TOKEN } from '../support/admin.js';
import { createHandler, createLatch, SECRET, signBody, startApp, waitUntil, waitUntilAfter } from '../support/app.js';

const LONG_SQL = `insert into ledger (${'column, '.repeat(40)}amount) values`;
const admin = { token: TOKEN };

test.each(['newest', 'oldest'])('the next and previous cursors page in both directions, %s first', async (order) => {
  const service = (await startApp()).app.get(WebhooksService);
  // Concurrent inserts produce several events with the same timestamp.
  await Promise.all(
    Array.from({ length: 11 }, (_, id) => service.ingest('payments', { id, type: 't' }, { handled: true })),
  );
  const readPage = (cursor?: string) => service.list({ order, limit: 3, cursor });
  const pages = [await readPage()];
  while (pages.at(-1).next) pages.push(await readPage(pages.at(-1).next));
  expect(pages.flatMap(({ events }) => events)).toEqual((await service.list({ order })).events);
  expect(pages[0].previous).toBeUndefined();
  let page = pages.at(-1);
  for (let index = pages.length - 2; index >= 0; index--) {
    page = await readPage(page.previous);
    expect(page.events).toEqual(pages[index].events);
    expect((await readPage(page.next)).events).toEqual(pages[index + 1].events);
  }
  expect(page.previous).toBeUndefined();
});

test('errors are grouped by cause, and each group is a filter for exactly its events', async () => {
  const fail = ({ payload }) => Promise.reject(new PermanentFailure(payload.message));
  const app = await startApp({ providers: [createHandler('book', '*', fail)] });
  const groups = [
    ['Order 100 not found', 'Order 7 not found', 'Order 11111 not found'],
    ['No customer ada@example.com', 'No customer bob@example.org'],
    [1, 12345].map((id) => `${LONG_SQL} (${id}): duplicate key`),
    [`${LONG_SQL} (1): deadlock detected`],
    ['connect ECONNREFUSED 127.0.0.1:5432'],
    ['connect ECONNREFUSED 127.0.0.1:6379'],
  ];
  for (const message of groups.flat()) await app.send({ message });
  await app.waitUntilProcessed();
  const service = app.app.get(WebhooksService);
  const counts = [];
  for (const { error, count } of (await service.errors()).groups)
    counts.push([count, (await service.count({ error })).count]);
  expect(counts).toEqual(groups.map(({ length }) => [length, length]));
  for (const messages of groups)
    expect((await service.count({ error: `book: ${messages[0]}` })).count).toBe(messages.length);
});

test('rejections are aggregated by source, tenant and reason', async () => {
  const app = await startApp({ options: { admin, sources: { shops: hmac({ secret: async () => SECRET }) } } });
  const sendForged = (tenant: string) =>
    app.send({}, `/webhooks/shops/${tenant}`, { 'x-signature': signBody('other') });
  const listRejections = async () => (await createAdminClient(app)('GET refusals')).json.refusals;
  for (const tenant of ['acme', 'globex', 'acme']) await sendForged(tenant);
  const { firstAt } = (await listRejections()).find(({ tenant }) => tenant === 'acme');
  await waitUntilAfter(Date.parse(firstAt) + 5);
  await sendForged('acme');
  const rejections = await listRejections();
  expect(rejections).toMatchObject([
    { source: 'shops', tenant: 'acme', reason: 'signature', count: 3, firstAt },
    { tenant: 'globex', count: 1, detail: expect.stringContaining('globex') },
  ]);
  expect(rejections[0].at > firstAt).toBe(true);

  await Promise.all(Array.from({ length: 120 }, (_, index) => sendForged(`random-${index}`)));
  const afterFlood = await listRejections();
  expect(afterFlood.length).toBeLessThan(110);
  expect(afterFlood.reduce((sum, { count }) => sum + count, 0)).toBe(124);
});

test("the chart's last point agrees with the counts", async () => {
  const app = await startApp({ options: { admin, worker: false } });
  for (const id of ['a', 'b', 'c']) await app.send({ id });
  const call = createAdminClient(app);
  const { points, stats, totals } = (await call('GET activity')).json;
  expect([points.at(-1).waiting, stats.counts.pending, totals.received]).toEqual([3, 3, 3]);
});

describe('a poll whose provider hangs', () => {
  async function startInstances() {
    const { opened } = createLatch();
    const control = { hangs: false };
    const reconcile = {
      tenants: ['acme', 'globex'],
      async *fetch({ tenant }) {
        if (!control.hangs) return;
        yield { id: `missed-${tenant}`, type: 'paid', payload: { id: `missed-${tenant}`, type: 'paid' } };
        await opened;
      },
    };
    const options = { admin, worker: false, sources: { shops: hmac({ secret: async () => SECRET, reconcile }) } };
    const first = await startApp({ options });
    const second = await startApp({ options, database: first.database });
    control.hangs = true;
    return [first, second].map((app) => createAdminClient(app));
  }

  test('is visible on every instance, and can be cancelled there by tenant', async () => {
    const [callFirst, callSecond] = await startInstances();
    const response = callFirst('POST reconcile');
    const waitForRunning = (tenants: string[]) =>
      waitUntil(async () => {
        const { running } = (await callSecond('GET reconciliations')).json;
        const expected = tenants.map((tenant) => ({
          source: 'shops',
          tenant,
          found: 1,
          elapsedMs: expect.any(Number),
        }));
        expect(running.toSorted((left, right) => left.tenant.localeCompare(right.tenant))).toMatchObject(expected);
      });
    await waitForRunning(['acme', 'globex']);
    expect((await callSecond('POST reconcile/cancel?tenant=acme')).json).toEqual({ count: 1 });
    await waitForRunning(['globex']);
    expect((await callSecond('POST reconcile/cancel')).json).toEqual({ count: 1 });
    const cancelled = { found: 1, error: 'Could not reconcile source "shops": the poll was cancelled by an operator' };
    expect((await response).json.results).toMatchObject([cancelled, cancelled]);
    expect((await callSecond('GET reconciliations')).json).toMatchObject({
      running: [],
      reconciliations: [cancelled, cancelled],
    });
  });

  test('times out', async () => {
    const [call] = await startInstances();
    const { results } = (await call('POST reconcile?tenant=acme&timeoutMs=50')).json;
    expect(results).toMatchObject([{ error: expect.stringMatching(/"shops".*yielded nothing for 50 ms/) }]);
  });
});

test('a poll of one tenant does not postpone the scheduled poll, and its repeat has no error text', async () => {
  const fetch = () => {
    throw new Error('the list is down');
  };
  const shops = hmac({ secret: async () => SECRET, reconcile: { tenants: ['acme', 'globex'], fetch } });
  const options = { sources: { shops }, worker: false };
  const receiver = await startApp({ options });
  const reconcile = () => receiver.app.get(WebhooksService).reconcile({ tenant: 'acme', idempotencyKey: 'k' });
  expect(await reconcile()).toMatchObject([{ error: 'the list is down' }]);
  expect(await reconcile()).toMatchObject([{ error: '[redacted]' }]);
  const call = createAdminClient(
    await startApp({ options: { sources: { shops }, admin }, database: receiver.database }),
  );
  await waitUntil(async () => expect((await call('GET reconciliations')).json.reconciliations).toHaveLength(2));
});

test('a failed poll names the source and the cause', async () => {
  const server = createServer((socket) => socket.destroy())
    .listen(0, '127.0.0.1')
    .unref();
  await new Promise((resolve) => server.once('listening', resolve));
  const listEvents = async function* () {
    yield await fetch(`http://127.0.0.1:${server.address().port}`);
  };
  const sources = {
    payments: hmac({ secret: SECRET, reconcile: { fetch: listEvents } }),
    shops: hmac({
      secret: async () => SECRET,
      reconcile: { fetch: listEvents, tenants: () => Promise.reject(new Error('no tenant table')) },
    }),
  };
  const call = createAdminClient(await startApp({ options: { admin, sources, worker: false } }));
  expect((await call('POST reconcile?source=payments')).json.results[0].error).toMatch(/"payments": fetch failed: \w+/);
  expect((await call('POST reconcile?source=shops')).json.message).toMatch(/"shops": .*no tenant table/);
  server.close();
});
