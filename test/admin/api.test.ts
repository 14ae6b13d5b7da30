import { Inject, Injectable, Module, Scope, SetMetadata, UnauthorizedException } from '@nestjs/common';
import { APP_GUARD, APP_INTERCEPTOR, Reflector, REQUEST } from '@nestjs/core';
import { map, of } from 'rxjs';
import { WebhooksService } from '../../src/webhooks/index.js';
import { defineProvider, hmac } from '../../src/webhooks/providers/index.js';
import { toSettings } from '../../src/webhooks/config/settings.js';
import { ADMIN_ROUTES, createAdminClient, TOKEN } from '../support/admin.js';
import {
  waitUntil,
  waitUntilAfter,
  createLatch,
  createHandler,
  SECRET,
  startApp,
  type TestApp,
} from '../support/app.js';

const ROUTES = ADMIN_ROUTES.map((route) => route.replace(':id', '1'));

describe.each(['express', 'fastify'] as const)('with a token, on %s', (platform) => {
  let app: TestApp;
  let call: ReturnType<typeof createAdminClient>;
  let listCompleted: Promise<void> | undefined;

  beforeAll(async () => {
    const payments = hmac({
      secret: SECRET,
      orderingKey: ({ payload }) => payload.key,
      occurredAt: ({ payload }) => payload.at && new Date(payload.at),
      reconcile: {
        async *fetch() {
          if (!listCompleted) return;
          yield { id: 'missed', type: 'polled', payload: { id: 'missed', type: 'polled' } };
          await listCompleted;
        },
      },
    });
    const maskingProvider = defineProvider(() => ({
      ...hmac({ secret: SECRET }).definition,
      mask: (payload) => ({ ...payload, signature: '***' }),
    }));
    app = await startApp({
      platform,
      options: { sources: { payments, masked: maskingProvider({ secret: SECRET }) }, admin: { token: TOKEN } },
      providers: [
        createHandler('credit', 'payment.*', () => undefined, { source: '*' }),
        {
          provide: APP_INTERCEPTOR,
          useValue: { intercept: (_, next) => next.handle().pipe(map((data) => ({ data }))) },
        },
      ],
    });
    call = createAdminClient(app);
    await app.send({ id: 'evt_confidential' });
    await app.waitUntilProcessed();
  });

  const findRowId = async (eventId: string) => (await call(`GET events?eventId=${eventId}`)).json.events[0].id;

  test.each([undefined, 'Bearer', `Bearer ${TOKEN}x`, `Bearer ${TOKEN.slice(1)}é`, `Basic ${TOKEN}`, TOKEN])(
    'no route returns data for the authorization %p',
    async (authorization) => {
      for (const route of ROUTES) {
        const { status, json } = await createAdminClient(app, authorization ? { authorization } : {})(route);
        expect([route, status, json]).toEqual([route, 401, { statusCode: 401, message: 'Unauthorized' }]);
      }
    },
  );

  test('a request from another site is rejected, even with the token', async () => {
    const crossSiteHeaders = [
      { 'sec-fetch-site': 'cross-site' },
      { 'sec-fetch-site': 'same-site' },
      { origin: 'null' },
    ];
    for (const headers of [...crossSiteHeaders, { origin: 'https://other.example' }]) {
      for (const route of ['GET events', 'POST retry?id=1']) expect((await call(route, headers)).status).toBe(403);
    }
    expect((await call('POST retry?id=1', { origin: app.url })).status).toBe(200);
  });

  test('events are listed and shown, and never cached', async () => {
    const { json, headers } = await call('GET events?status=succeeded,dead&from=2020-01-01T02:00:00+02:00');
    expect(json.events).toContainEqual(expect.objectContaining({ id: 1, eventId: 'evt_confidential' }));
    expect(headers.get('cache-control')).toBe('no-store');
    expect((await call('GET events/1')).json).toMatchObject({ payload: { id: 'evt_confidential' } });
    expect((await call('GET events/999999')).status).toBe(404);
  });

  test.each([
    ['GET events?stauts=dead', 'no parameter "stauts"'],
    ['GET events?from=2027-02-30', 'from must be a time'],
    ['GET events?to=2027-01-01T09:00', 'with its zone'],
    ['GET events?limit=ten', 'limit must be an integer'],
    ['GET events?tenant=a&tenant=b', 'tenant is given twice'],
    ['GET events/evt_1', 'The id in the path must be an integer'],
    ['GET activity?range=constructor', 'range must be one of'],
    ['POST discard', 'a filter with a condition'],
    ['POST discard?status=dead&dryRun=1', 'dryRun must be true or false'],
    ['POST replay?id=1', 'the name of a handler'],
    ['POST reconcile?source=masked', 'no source "masked" with reconcile'],
  ])('%s is rejected with its cause', async (route, message) => {
    expect(await call(route)).toMatchObject({ status: 400, json: { message: expect.stringContaining(message) } });
  });

  test('a filter in a body is rejected, not ignored', async () => {
    const response = await call('POST discard?status=dead', { 'content-type': 'application/json' }, '{"tenant":"a"}');
    expect(response).toMatchObject({ status: 400, json: { message: expect.stringContaining('no body') } });
  });

  test('a change runs in steps, and changes no more than its dry run counted', async () => {
    const service = app.app.get(WebhooksService);
    const addEvent = (id: number) => service.ingest('payments', { id, type: 'bulk' });
    await Promise.all(Array.from({ length: 1100 }, (_, id) => addEvent(id)));
    await app.waitUntilProcessed();
    const callInSteps = async (route: string) => {
      let { json } = await call(route);
      let { count } = json;
      while (json.next) count += ({ json } = await call(`${route}&cursor=${json.next}`)).json.count;
      return { count, asOf: json.asOf };
    };
    const dryRun = await callInSteps('POST discard?type=bulk&dryRun=true');
    await waitUntilAfter(dryRun.asOf);
    await addEvent(-1);
    expect([dryRun.count, (await callInSteps(`POST discard?type=bulk&to=${dryRun.asOf}`)).count]).toEqual([1100, 1100]);
    expect((await callInSteps('GET count?type=bulk')).count).toBe(1101);
  });

  test('the feed returns each new event once', async () => {
    let { next } = (await call('GET feed?type=followed')).json;
    for (const id of ['f1', 'f2']) await app.send({ id, type: 'followed' });
    const seenIds = [];
    const readFeed = async () => {
      const { json } = await call(`GET feed?type=followed&cursor=${next}`);
      seenIds.push(...json.events.map(({ eventId }) => eventId));
      next = json.next;
    };
    await waitUntil(() => readFeed().then(() => expect(seenIds).toContain('f2')));
    await readFeed();
    expect(seenIds).toEqual(['f1', 'f2']);
  });

  test("an event's key is shown in the order of event time", async () => {
    for (const at of [3000, 1000, 2000]) await app.send({ id: `at${at}`, key: 'order-1', at });
    const { json } = await call(`GET events/${await findRowId('at1000')}/related`);
    expect(json.events.map(({ eventId }) => eventId)).toEqual(['at1000', 'at2000', 'at3000']);
    expect(json.handlers).toEqual(['credit']);
  });

  test('the stored request has the bytes as received', async () => {
    const body = '{ "id":"spaced",  "type":"payment.x", "n": 9007199254740993 }';
    await app.send(body);
    const { json } = await call(`GET events/${await findRowId('spaced')}/request`);
    expect(json).toMatchObject({ provider: 'hmac', path: '/webhooks/payments', eventId: 'spaced' });
    expect(Buffer.from(json.body, 'base64').toString()).toBe(body);
  });

  test('an event is shown at any payload depth, and found with any characters in its id', async () => {
    const id = "a&b=c,'%_\\ +é\u0000";
    await app.send(`{"id":${JSON.stringify(id)},"type":"deep","data":${'['.repeat(50_000)}${']'.repeat(50_000)}}`);
    const rowId = await findRowId(encodeURIComponent(id));
    for (const route of [`GET events/${rowId}`, `GET events/${rowId}/request`]) {
      expect(await call(route)).toMatchObject({ status: 200, json: { eventId: id } });
    }
  });

  test('a signature inside a body is shown nowhere', async () => {
    await app.send({ id: 'masked', signature: 'sig-in-body' }, '/webhooks/masked');
    await app.send('{"signature": "sig-in-body"', '/webhooks/masked');
    const { events } = (await call('GET events?source=masked')).json;
    expect(events).toHaveLength(2);
    for (const { id } of events) {
      expect((await call(`GET events/${id}`)).text).not.toContain('sig-in-body');
      expect(await call(`GET events/${id}/body`)).toMatchObject({
        status: 200,
        text: expect.not.stringContaining('sig-in-body'),
      });
      const { json, text } = await call(`GET events/${id}/request`);
      expect(text + Buffer.from(json.body ?? '', 'base64').toString()).not.toContain('sig-in-body');
    }
  });

  test('reconcile reports its progress, and then its results', async () => {
    const { open, opened } = createLatch();
    listCompleted = opened;
    const response = await fetch(`${app.url}/webhook-admin/api/reconcile`, {
      method: 'POST',
      headers: { authorization: `Bearer ${TOKEN}` },
    });
    open();
    const lines = (await response.text()).trim().split('\n');
    expect(JSON.parse(lines[0])).toMatchObject({ progress: { source: 'payments' } });
    const expectedResults = [{ source: 'payments', checked: 1, found: 1 }];
    expect(JSON.parse(lines.at(-1))).toMatchObject({ results: expectedResults });
    expect((await call('GET reconciliations')).json).toMatchObject({ reconciliations: expectedResults });
  });
});

test('without the option there is no admin route', async () => {
  const app = await startApp();
  for (const route of ROUTES) expect((await createAdminClient(app)(route)).status).toBe(404);
  expect((await fetch(`${app.url}/webhook-admin`)).status).toBe(404);
});

test.each([
  [{}, 'needs a token, guards or authorize'],
  [{ token: undefined }, 'empty or undefined'],
  [{ token: undefined, guards: [{ canActivate: () => true }] }, 'empty or undefined'],
  [{ token: 'short' }, 'too short'],
  [{ token: `${TOKEN}\n` }, 'a line break'],
  [{ guards: [] }, 'one or more guards'],
  [{ guards: [undefined] }, 'one or more guards'],
  [{ readOnlyToken: undefined, token: TOKEN }, 'admin.readOnlyToken is empty or undefined'],
  [{ readOnlyToken: TOKEN, token: TOKEN }, 'must differ'],
  [{ authorize: 'operator' }, 'admin.authorize must be a function'],
  [true, 'must be an object'],
])('admin: %j fails startup', (admin, message) => {
  expect(() => toSettings({ sources: { payments: hmac({ secret: SECRET }) }, admin }, {})).toThrow(message);
});

describe("the app's guards", () => {
  const Public = () => SetMetadata('public', true);

  @Injectable()
  class LoginGuard {
    constructor(private readonly reflector: Reflector) {}

    canActivate(context) {
      if (this.reflector.getAllAndOverride('public', [context.getHandler(), context.getClass()])) return true;
      if (context.switchToHttp().getRequest().headers.cookie === 'user=ada') return true;
      throw new UnauthorizedException();
    }
  }

  @Injectable({ scope: Scope.REQUEST })
  class RoleGuard {
    constructor(
      @Inject(REQUEST) private readonly request,
      @Inject('role') private readonly role,
    ) {}

    canActivate() {
      return of(this.request.headers.role === this.role);
    }
  }

  @Module({ providers: [RoleGuard, { provide: 'role', useValue: 'admin' }] })
  class AuthModule {}

  test('must all pass, whatever decorators the routes have', async () => {
    const app = await startApp({
      options: { decorators: [Public()], admin: { guards: [LoginGuard, RoleGuard], decorators: [Public()] } },
      imports: [AuthModule],
    });
    const call = createAdminClient(app, {});
    for (const route of ROUTES) expect((await call(route, { role: 'admin' })).status).toBe(401);
    expect((await call('GET events', { cookie: 'user=ada', role: 'guest' })).status).toBe(403);
    expect((await call('GET events', { cookie: 'user=ada', role: 'admin' })).status).toBe(200);
  });

  test('fail startup if they cannot be instantiated', async () => {
    await expect(startApp({ options: { admin: { guards: [RoleGuard] } } })).rejects.toThrow(
      'RoleGuard could not be instantiated',
    );
  });

  test.each([
    [[], 401],
    [[Public()], 200],
  ])("a global guard allows a request only with the admin's own decorators (%#)", async (decorators, status) => {
    const app = await startApp({
      options: { decorators: [Public()], admin: { token: TOKEN, decorators } },
      providers: [{ provide: APP_GUARD, useClass: LoginGuard }],
      configure: (nest) => nest.setGlobalPrefix('v1'),
    });
    expect((await createAdminClient({ url: `${app.url}/v1` })('GET events')).status).toBe(status);
  });
});
