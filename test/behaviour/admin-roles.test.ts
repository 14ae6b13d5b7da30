import { PermanentFailure, RetryLater, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { ADMIN_ROUTES, createAdminClient } from '../support/admin.js';
import { createHandler, SECRET, signBody, startApp, waitUntil, type TestApp } from '../support/app.js';

const ROLES = ['viewer', 'reader', 'operator'];
const FILTER = 'source=shops&status=dead';

/** For each route: the lowest role, a query with which it succeeds, and whether it needs access to all tenants. */
const EXPECTED_ACCESS: Record<string, [role: string, query?: string, needsAllTenants?: true]> = {
  'GET session': ['viewer'],
  'GET setup': ['viewer'],
  'GET stats': ['viewer'],
  'GET activity': ['viewer'],
  'GET refusals': ['viewer'],
  'GET events': ['viewer'],
  'GET events/:id': ['viewer'],
  'GET events/:id/related': ['viewer'],
  'GET events/:id/request': ['reader'],
  'GET events/:id/body': ['reader'],
  'GET count': ['viewer'],
  'GET errors': ['reader'],
  'GET feed': ['viewer', 'cursor=0_0'],
  'GET conflicts': ['viewer'],
  'GET conflicts/:id': ['viewer'],
  'GET audit': ['viewer'],
  'GET audit/:id': ['viewer'],
  'GET reconciliations': ['viewer'],
  'GET quarantine': ['viewer'],
  'POST conflicts/:id/accept': ['operator'],
  'POST retry': ['operator', FILTER],
  'POST replay': ['operator', `${FILTER}&handler=book`],
  'POST discard': ['operator', FILTER],
  'POST erase': ['operator', 'orderingKey=order'],
  'POST reconcile': ['operator', 'source=shops'],
  'POST reconcile/cancel': ['operator'],
  'POST reverify': ['operator', 'source=shops'],
  'POST quarantine/clear': ['operator', 'source=shops'],
  'GET handlers': ['viewer', '', true],
  'GET pauses': ['viewer'],
  'POST pause': ['operator', 'source=shops'],
  'POST resume': ['operator', 'source=shops'],
  'POST backfill': ['operator', 'handler=book'],
  'POST groups/remove': ['operator', 'name=retired', true],
  'POST reencrypt': ['operator', '', true],
  'POST prune': ['operator', '', true],
};
const READ_ROUTES = ADMIN_ROUTES.filter((route) => route.startsWith('GET'));
const CHANGE_ROUTES = ADMIN_ROUTES.filter((route) => route.startsWith('POST'));

let app: TestApp;
let service: WebhooksService;
/** By tenant, then by the first segment of a route's path. */
const ids: Record<string, Record<string, number>> = {};

const createCaller = (role: string, tenant?: string) =>
  createAdminClient(app, { 'x-identity': JSON.stringify({ actor: `${role}@${tenant ?? 'staff'}`, role, tenant }) });
const buildRequest = (route: string, owner = 'acme') =>
  `${route.replace(':id', String(ids[owner][route.split(/[ /]/)[1]]))}?${EXPECTED_ACCESS[route][1] ?? ''}`;

// Everything that a viewer must not see contains "confidential", and everything of a tenant contains its name.
beforeAll(async () => {
  const reconcile = {
    tenants: ['acme', 'globex'],
    fetch: ({ tenant }) => {
      throw new Error(`confidential poll error of ${tenant}`);
    },
  };
  const shops = hmac({ secret: async () => SECRET, orderingKey: () => 'order', reconcile });
  const handleEvent = ({ tenant, type }) => {
    if (type === 'deferred') throw new RetryLater(600_000, `confidential deferral of ${tenant}`);
    throw new PermanentFailure(`confidential error of ${tenant}`);
  };
  app = await startApp({
    options: {
      sources: { shops, payments: hmac({ secret: SECRET, reconcile: { async *fetch() {} } }) },
      quarantine: {},
      encryption: { keys: [Buffer.alloc(32, 1).toString('base64')] },
      admin: { authorize: ({ headers }) => JSON.parse(headers['x-identity'] ?? 'null') },
    },
    providers: [createHandler('book', '*', handleEvent, { source: 'shops' })],
  });
  const retiredOptions = { sources: { unused: hmac({ secret: SECRET }) }, worker: { group: 'retired' } };
  const retiredHandler = createHandler('export', '*', () => undefined, { source: 'unused' });
  await (await startApp({ database: app.database, options: retiredOptions, providers: [retiredHandler] })).close();
  service = app.app.get(WebhooksService);
  for (const [tenant, deadCount] of Object.entries({ acme: 2, globex: 5 })) {
    const send = (event, headers = {}) =>
      app.send({ note: `confidential ${tenant}`, ...event }, `/webhooks/shops/${tenant}`, {
        'x-note': `confidential ${tenant}`,
        ...headers,
      });
    for (let index = 0; index < deadCount; index++) await send({ id: `${tenant}-${index}` });
    await send({ id: `${tenant}-0`, amount: 2 });
    await send({}, { 'x-signature': signBody('another body') });
    await waitUntil(async () => expect((await service.count({ tenant, status: 'dead' })).count).toBe(deadCount));
    const [event] = (await service.list({ tenant })).events;
    const { auditId } = await service.retry({ tenant, id: event.id }, { actor: `operator@${tenant}` });
    await waitUntil(async () => expect((await service.count({ tenant, status: 'dead' })).count).toBe(deadCount));
    await send({ id: `${tenant}-deferred`, type: 'deferred' });
    await waitUntil(async () => expect((await service.list({ tenant })).events[0].error).toMatch('deferral'));
    ids[tenant] = {
      events: event.id,
      conflicts: (await service.listConflicts({ tenant })).conflicts[0].id,
      audit: auditId,
    };
  }
  // A change across tenants, which appears in the history of one event of each tenant.
  await service.retry({ id: [ids.acme.events, ids.globex.events] });
  await service.reconcile({ source: 'shops' });
  await waitUntil(async () => expect((await service.count({ status: 'dead' })).count).toBe(7));
  await waitUntil(async () =>
    expect((await createCaller('viewer')('GET feed?cursor=0_0')).json.events).toHaveLength(9),
  );
});

test('every route has its expected access in this test', () => {
  expect(ADMIN_ROUTES.toSorted()).toEqual(Object.keys(EXPECTED_ACCESS).sort());
});

test.each(ADMIN_ROUTES)('%s rejects anonymous callers and lower roles', async (route) => {
  const [role, , needsAllTenants] = EXPECTED_ACCESS[route];
  expect((await createAdminClient(app, {})(buildRequest(route))).status).toBe(401);
  for (const lowerRole of ROLES.slice(0, ROLES.indexOf(role))) {
    for (const tenant of [undefined, 'acme'])
      expect((await createCaller(lowerRole, tenant)(buildRequest(route))).status).toBe(403);
  }
  if (needsAllTenants) expect((await createCaller('operator', 'acme')(buildRequest(route))).status).toBe(403);
});

test.each(READ_ROUTES)("%s shows no content to a viewer, and nothing of another tenant's", async (route) => {
  const [lowestRole, , needsAllTenants] = EXPECTED_ACCESS[route];
  for (const role of ROLES.slice(ROLES.indexOf(lowestRole))) {
    for (const tenant of needsAllTenants ? [undefined] : [undefined, 'acme']) {
      const { status, text } = await createCaller(role, tenant)(buildRequest(route));
      expect([role, tenant, status]).toEqual([role, tenant, 200]);
      if (role === 'viewer') expect(text).not.toMatch(/confidential/);
      if (tenant) expect(text).not.toMatch('globex');
    }
  }
});

test.each(['events', 'events/:id', 'errors', 'feed', 'conflicts', 'conflicts/:id', 'reconciliations'])(
  'GET %s shows content to a reader',
  async (path) => {
    expect((await createCaller('reader', 'acme')(buildRequest(`GET ${path}`))).text).toMatch(/confidential.*acme/);
  },
);

test('a viewer sees no deferral reason, and cannot filter by content', async () => {
  const [{ id }] = (await service.list({ type: 'deferred' })).events;
  expect((await createCaller('reader')(`GET events/${id}`)).json.handlers[0].deferralReason).toMatch('confidential');
  expect((await createCaller('viewer')(`GET events/${id}`)).text).not.toMatch('confidential');
  for (const path of ['events', 'count', 'feed']) {
    expect((await createCaller('viewer')(`GET ${path}?error=x`)).status).toBe(403);
    expect((await createCaller('viewer')(`GET ${path}?payload=x`)).status).toBe(403);
  }
  expect((await createCaller('reader', 'acme')('GET count?payload=confidential')).json.count).toBe(3);
});

test.each(ADMIN_ROUTES.filter((route) => route.includes(':id')))(
  "%s reports another tenant's id as missing",
  async (route) => {
    expect((await createCaller('operator', 'acme')(buildRequest(route, 'globex'))).status).toBe(404);
  },
);

test.each(ADMIN_ROUTES)('%s does not accept another tenant as a parameter', async (route) => {
  const { status } = await createCaller('operator', 'acme')(`${buildRequest(route)}&tenant=globex`);
  expect([400, 403]).toContain(status);
});

test("a tenant's counts include only its own events", async () => {
  const call = createCaller('reader', 'acme');
  const counts = { pending: 1, processing: 0, succeeded: 0, unhandled: 0, dead: 2, discarded: 0 };
  expect((await call('GET stats')).json).toMatchObject({ counts, oldestDueMs: 0 });
  expect((await call('GET count')).json.count).toBe(3);
  expect((await call('GET errors')).json.groups).toMatchObject([{ count: 2 }]);
  const totals = {
    received: 3,
    dead: 2,
    waiting: 1,
    duplicate: 0,
    conflict: 0,
    refused: 0,
    failed: 0,
    succeeded: 0,
    found: 0,
  };
  expect((await call('GET activity')).json).toMatchObject({ totals, stats: { counts } });
  expect((await call('GET refusals')).json.refusals).toMatchObject([{ tenant: 'acme', count: 1 }]);
  expect((await call('GET quarantine')).json).not.toHaveProperty('usedBytes');
  expect((await call('GET audit')).json.entries).toMatchObject([{ id: ids.acme.audit }]);
  const [crossTenantEntry, ownEntry] = (await call(buildRequest('GET events/:id'))).json.history;
  expect([crossTenantEntry.filter, crossTenantEntry.count, ownEntry.count]).toEqual([{}, undefined, 1]);
  expect((await createCaller('reader', 'initech')('GET stats')).json).toMatchObject({
    counts: { dead: 0 },
    oldestWaitingMs: 0,
  });
});

test('the session has the identity and its permissions', async () => {
  expect((await createCaller('viewer', 'acme')('GET session')).json).toEqual({
    actor: 'viewer@acme',
    role: 'viewer',
    tenant: 'acme',
    permissions: { readContent: false, change: false, allTenants: false },
  });
});

test("a tenant's operator pauses only that tenant", async () => {
  const call = createCaller('operator', 'acme');
  expect((await call('POST pause?handler=book')).status).toBe(403);
  await call('POST pause?source=shops');
  expect((await service.listHandlers()).pauses).toEqual([{ source: 'shops', tenant: 'acme' }]);
  await call('POST resume?source=shops');
  expect((await service.listHandlers()).pauses).toEqual([]);
});

test('a tenant is not a filter condition, and cannot poll a source without tenants', async () => {
  const call = createCaller('operator', 'acme');
  for (const route of ['POST discard', 'POST erase', 'POST reconcile?source=payments'])
    expect((await call(route)).status).toBe(400);
});

test("every change is audited, and a tenant's changes leave the other tenant unchanged", async () => {
  const readOtherTenant = () =>
    Promise.all(
      ['GET events', 'GET conflicts', 'GET quarantine', 'GET audit', 'GET reconciliations'].map(
        async (route) => (await createCaller('reader', 'globex')(route)).text,
      ),
    );
  const before = await readOtherTenant();
  expect((await createCaller('operator', 'acme')(`POST erase?id=${ids.globex.events}`)).json.count).toBe(0);
  const runChanges = async (routes: string[], tenant?: string) => {
    for (const route of routes) {
      const [previousEntry] = (await service.listAuditLog({ limit: 1 })).entries;
      const { status, text } = await createCaller('operator', tenant)(buildRequest(route));
      expect([route, status, text]).toEqual([route, 200, expect.not.stringMatching(/globex|statusCode/)]);
      const { entries } = await service.listAuditLog({ limit: 2 });
      expect(entries).toMatchObject([
        { actor: `operator@${tenant ?? 'staff'}`, tenant, state: 'completed' },
        previousEntry,
      ]);
    }
  };
  const { true: globalRoutes, undefined: tenantRoutes } = Object.groupBy(
    CHANGE_ROUTES,
    (route) => EXPECTED_ACCESS[route][2],
  );
  // Erasing deletes the conflict, so it comes last.
  await runChanges([...tenantRoutes.filter((route) => route !== 'POST erase'), 'POST erase'], 'acme');
  expect(await readOtherTenant()).toEqual(before);
  expect((await service.get(ids.globex.events)).payload.note).toBe('confidential globex');
  await runChanges(globalRoutes);
});
