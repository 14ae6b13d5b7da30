import { hmac } from '../../src/webhooks/providers/index.js';
import { waitUntil, createLatch, createHandler, signBody, startApp } from '../support/app.js';

const LONG_PREFIX = 'x'.repeat(300);
const TENANTS = ['acme', 'ACME', 'acme ', 'ácme', `${LONG_PREFIX}1`, `${LONG_PREFIX}2`, 'a\0b'];

async function startTenantApp(run: (event) => unknown, handlerOptions = {}) {
  const shops = hmac({
    secret: async ({ tenant }) => `secret of ${tenant}.`,
    orderingKey: ({ payload }) => payload.key,
    occurredAt: ({ payload }) => new Date(payload.at ?? 1e12),
  });
  const app = await startApp({
    options: { sources: { shops } },
    providers: [createHandler('h', '*', run, handlerOptions)],
  });
  const send = async (tenant: string, event: object) => {
    const body = JSON.stringify({ type: 'paid', ...event });
    const headers = { 'x-signature': signBody(body, `secret of ${tenant}.`) };
    expect((await app.post(`/webhooks/shops/${encodeURIComponent(tenant)}`, body, headers)).status).toBe(200);
  };
  return { app, send };
}

test('one id is a separate event for each tenant, however similar their names are', async () => {
  const handledTenants: string[] = [];
  const { app, send } = await startTenantApp((event) => handledTenants.push(event.tenant));
  await Promise.all([...TENANTS, ...TENANTS].map((tenant) => send(tenant, { id: 'evt_1' })));
  expect(await app.waitUntilProcessed()).toHaveLength(TENANTS.length);
  expect(handledTenants.sort()).toEqual(TENANTS.toSorted());
});

test("one tenant's running event does not hold another's ordering key", async () => {
  const started: string[] = [];
  const { open, opened } = createLatch();
  const { app, send } = await startTenantApp(({ tenant, id }) => {
    started.push(`${tenant} ${id}`);
    return tenant === 'acme' && opened;
  });
  await send('acme', { id: '1', key: 'order' });
  await waitUntil(() => expect(started).toEqual(['acme 1']));
  await send('acme', { id: '2', key: 'order' });
  await send('ACME', { id: '3', key: 'order' });
  await waitUntil(() => expect(started).toEqual(['acme 1', 'ACME 3']));
  open();
  await app.waitUntilProcessed();
  expect(started).toEqual(['acme 1', 'ACME 3', 'acme 2']);
});

test("one tenant's newer event does not make another's stale", async () => {
  const applied: string[] = [];
  const { app, send } = await startTenantApp(({ id }) => applied.push(id), { skipStale: 'order' });
  await send('acme', { id: 'new', key: 'order', at: 2e12 });
  await app.waitUntilProcessed();
  await send('acme', { id: 'stale', key: 'order' });
  await send('other', { id: 'old', key: 'order' });
  await app.waitUntilProcessed();
  expect(applied).toEqual(['new', 'old']);
});
