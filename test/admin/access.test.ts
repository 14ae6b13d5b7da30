import { Get, UnauthorizedException } from '@nestjs/common';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { AdminController } from '../../src/webhooks/admin/admin-controller.decorator.js';
import { ADMIN_CONTROLLERS } from '../../src/webhooks/admin/create-admin.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { ADMIN_ROUTES, createAdminClient, TOKEN } from '../support/admin.js';
import { logs, registerCleanup, SECRET, startApp } from '../support/app.js';

const READ_ONLY_TOKEN = 'a-read-only-token-for-tests';
const toBearer = (token: string) => ({ authorization: `Bearer ${token}` });

test('the read-only token reads content and changes nothing', async () => {
  const app = await startApp({ options: { admin: { token: TOKEN, readOnlyToken: READ_ONLY_TOKEN } } });
  await app.send({ id: 'a' });
  const call = createAdminClient(app, toBearer(READ_ONLY_TOKEN));
  expect((await call('GET events/1')).json.payload.id).toBe('a');
  for (const route of ADMIN_ROUTES.filter((name) => name.startsWith('POST'))) {
    expect([route, (await call(route.replace(':id', '1'))).status]).toEqual([route, 403]);
  }
  expect((await createAdminClient(app)('GET session')).json).toMatchObject({ actor: 'token', role: 'operator' });
});

test('authorize runs after the guards, and a token neither bypasses them nor gains a role', async () => {
  const guard = {
    canActivate(context) {
      const request = context.switchToHttp().getRequest();
      if (request.headers['x-user'] === 'blocked') throw new UnauthorizedException('blocked');
      request.user = request.headers['x-user'];
      return true;
    },
  };
  const authorize = async ({ user }) => user && { actor: user, role: 'operator' };
  const admin = { token: TOKEN, readOnlyToken: READ_ONLY_TOKEN, guards: [guard], authorize };
  const call = createAdminClient(await startApp({ options: { admin } }), {});
  expect((await call('GET session')).status).toBe(401);
  expect((await call('GET session', { 'x-user': 'ada' })).json).toMatchObject({ actor: 'ada', role: 'operator' });
  expect((await call('GET session', toBearer(TOKEN))).json).toMatchObject({ actor: 'token' });
  expect((await call('GET session', { 'x-user': 'ada', ...toBearer(READ_ONLY_TOKEN) })).json.role).toBe('reader');
  expect((await call('GET session', { 'x-user': 'blocked', ...toBearer(TOKEN) })).json.message).toBe('blocked');
});

test('an invalid identity is rejected', async () => {
  const app = await startApp({ options: { admin: { authorize: ({ headers }) => JSON.parse(headers['x-identity']) } } });
  const valid = { actor: 'ada', role: 'operator' };
  const changes = [
    { role: 'admin' },
    { role: undefined },
    { actor: '' },
    { tenant: '' },
    { tenant: null },
    { tenant: 7 },
  ];
  for (const identity of [true, 'operator', ...changes.map((change) => ({ ...valid, ...change }))]) {
    expect((await createAdminClient(app, { 'x-identity': JSON.stringify(identity) })('GET events')).status).toBe(403);
  }
  expect(logs.join()).toMatch('result of admin.authorize');
});

test('a route that declares no role is forbidden', async () => {
  @AdminController()
  class UndeclaredController {
    @Get('undeclared')
    getData() {
      return 'data';
    }
  }
  ADMIN_CONTROLLERS.push(UndeclaredController);
  registerCleanup(() => ADMIN_CONTROLLERS.pop());
  const app = await startApp({ options: { admin: { token: TOKEN } } });
  expect(await createAdminClient(app)('GET undeclared')).toMatchObject({
    status: 403,
    json: { message: 'This route declares no role.' },
  });
});

test.each(['express', 'fastify'])(
  'an event can be polled without its payload, and downloaded, on %s',
  async (platform) => {
    const app = await startApp({ platform, options: { admin: { token: TOKEN } } });
    const body = `{ "id":"a", "n": 9007199254740993, "html": "<script>${'x'.repeat(2_000_000)}" }`;
    await app.send(body);
    await app.waitUntilProcessed();
    const call = createAdminClient(app);
    const { json, text } = await call('GET events/1?payload=false');
    expect([json.eventId, text.length < 2000]).toEqual(['a', true]);
    expect((await call('GET events/1/body')).text === body).toBe(true);
    const prefix = await call('GET events/1/body?maxBytes=10');
    expect(prefix.text).toBe(body.slice(0, 10));
    expect(Object.fromEntries(prefix.headers)).toMatchObject({
      'content-type': 'application/octet-stream',
      'content-disposition': expect.stringMatching(/^attachment/),
      'x-total-bytes': String(body.length),
      'x-body-form': 'raw',
    });
    await call('POST erase?id=1');
    expect((await call('GET events/1/body')).status).toBe(410);
  },
);

test('the OpenAPI document has unique operation ids, and declares every path parameter', async () => {
  let document;
  const sources = { payments: hmac({ secret: SECRET }), shops: hmac({ secret: async () => SECRET }) };
  const configure = (nest) => void (document = SwaggerModule.createDocument(nest, new DocumentBuilder().build()));
  await startApp({ options: { sources, routes: { payments: 'legacy' }, admin: { token: TOKEN } }, configure });
  const operations = Object.entries(document.paths).flatMap(([path, item]) =>
    Object.entries(item).map(([method, operation]) => ({ path, method, ...operation })),
  );
  const routes = operations.map(
    ({ method, path }) => `${method.toUpperCase()} ${path.replace('/webhook-admin/api/', '').replace('{id}', ':id')}`,
  );
  expect(routes).toEqual(expect.arrayContaining([...ADMIN_ROUTES, 'POST /webhooks/payments']));
  expect(new Set(operations.map(({ operationId }) => operationId)).size).toBe(operations.length);
  for (const { path, operationId, parameters, responses } of operations) {
    expect(operationId).toMatch(/^[\w[\].-]+$/);
    expect(Object.keys(responses)).not.toEqual([]);
    const declared = parameters.filter((parameter) => parameter.in === 'path').map(({ name }) => `{${name}}`);
    expect([path, declared]).toEqual([path, path.match(/\{\w+\}/g) ?? []]);
  }
});
