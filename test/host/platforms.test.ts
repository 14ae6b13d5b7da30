import { gzipSync } from 'node:zlib';
import {
  All,
  Body,
  Catch,
  Controller,
  HttpCode,
  Injectable,
  Post,
  Scope,
  SetMetadata,
  UseFilters,
  UseGuards,
  UseInterceptors,
  ValidationPipe,
  VersioningType,
} from '@nestjs/common';
import { APP_GUARD, NestFactory, Reflector } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { ExpressAdapter } from '@nestjs/platform-express';
import { Test } from '@nestjs/testing';
import { TypeOrmModule } from '@nestjs/typeorm';
import express from 'express';
import { map } from 'rxjs';
import { WebhooksModule } from '../../src/webhooks/index.js';
import { defineProvider, hmac } from '../../src/webhooks/providers/index.js';
import { createAdminClient, TOKEN } from '../support/admin.js';
import { waitUntil, createHandler, listen, logger, logs, SECRET, signBody, startApp } from '../support/app.js';

const JSON_TYPE = { 'content-type': 'application/json' };
/** Parsing and serializing this body would change its bytes. */
const UNNORMALIZED_BODY = '{ "id":"odd",\r\n\t"type" : "t", "note":"Việt 🎉 \\u00e9" }';
const RECEIVED = { status: 200, text: '{"received":true}' };
const REJECTED = { status: 401, text: '{"statusCode":401,"message":"Unauthorized"}' };

const waitForLog = (pattern: RegExp) => waitUntil(() => expect(logs).toContainEqual(expect.stringMatching(pattern)));

@Controller('echo')
class EchoController {
  @Post()
  echo(@Body() body) {
    return { received: body };
  }
}

@Catch()
class TeapotFilter {
  catch(_error, host) {
    host.switchToHttp().getResponse().status(418).send('teapot');
  }
}

/** Signed over its query, and sent with GET. */
const queryProvider = defineProvider(() => ({
  name: 'by-query',
  methods: ['GET'],
  signatureHeaders: ['x-signature'],
  verify: ({ query, headers }, secret) =>
    headers['x-signature'] === signBody(query, secret)
      ? { valid: true }
      : { valid: false, reason: 'signature', detail: '' },
  events: (request) => [{ payload: {}, id: request.form().get('id'), type: 't' }],
}));

const createRootModule = () => ({
  module: class BareApp {},
  imports: [
    TypeOrmModule.forRoot({ type: 'better-sqlite3', database: ':memory:' }),
    WebhooksModule.forRoot({ sources: { payments: hmac({ secret: SECRET }) } }),
  ],
});

describe.each(['express', 'fastify'] as const)('on %s', (platform) => {
  const startOnPlatform = (setup = {}) => startApp({ platform, database: 'sqlite::memory:', ...setup });
  const addJsonParser = (app) =>
    platform === 'express' ? app.use(express.json()) : app.useBodyParser('application/json', { bodyLimit: 100_000 });

  test.each([
    ['nothing', {}],
    ['rawBody: true', { nest: { rawBody: true } }],
    ['bodyParser: false and a parser of its own', { nest: { bodyParser: false }, configure: addJsonParser }],
  ])('with %s, signatures verify and the other routes keep their parser and limit', async (_name, setup) => {
    const notes = [];
    const providers = [createHandler('note', 't', (event) => notes.push(event.payload.note))];
    const app = await startOnPlatform({ ...setup, providers, controllers: [EchoController] });
    const large = JSON.stringify({ id: 'large', type: 'other', filler: 'x'.repeat(1_100_000) });

    expect(await app.send(UNNORMALIZED_BODY)).toMatchObject(RECEIVED);
    expect(await app.send(large)).toMatchObject(RECEIVED);
    expect(
      await app.send(UNNORMALIZED_BODY, undefined, { 'x-signature': signBody(`${UNNORMALIZED_BODY} `) }),
    ).toMatchObject(REJECTED);
    await app.waitUntilProcessed();
    expect(notes).toEqual(['Việt 🎉 é']);
    expect(await app.post('/echo', '{"a":1}', JSON_TYPE)).toMatchObject({ status: 201, text: '{"received":{"a":1}}' });
    expect(await app.post('/echo', large, JSON_TYPE)).toMatchObject({ status: 413 });
  });

  test('no content type, encoding or size lets the platform respond first', async () => {
    const app = await startOnPlatform({
      options: { sources: { payments: hmac({ secret: SECRET, maxBodyBytes: 1000 }) } },
    });
    for (const type of ['text/plain', 'application/x-www-form-urlencoded', 'multipart/form-data', ';;', '']) {
      expect(await app.send({}, undefined, { 'content-type': type })).toMatchObject(RECEIVED);
    }
    const headers = { ...JSON_TYPE, 'x-signature': signBody(UNNORMALIZED_BODY) };
    const zipped = await app.post('/webhooks/payments', gzipSync(UNNORMALIZED_BODY), {
      ...headers,
      'content-encoding': 'gzip',
    });
    expect(zipped).toMatchObject(RECEIVED);
    const chunked = { method: 'POST', headers, body: new Blob([UNNORMALIZED_BODY]).stream(), duplex: 'half' };
    expect(await fetch(`${app.url}/webhooks/payments`, chunked)).toMatchObject({ status: 200 });
    expect(await app.send('{ broken')).toMatchObject(RECEIVED);
    expect(await app.send('x'.repeat(1001))).toMatchObject({ status: 413 });
    expect(await app.send({}, '/webhooks/nobody')).toMatchObject({ status: 404 });
    await waitForLog(/No source matches POST \/webhooks\/nobody. The routes are: POST \/webhooks\/payments/);
    expect(await app.readRows()).toHaveLength(7);
  });

  test('global pipes, interceptors, filters, prefix and versioning change no response and see no handler', async () => {
    const guardedMethods = [];
    const app = await startOnPlatform({
      controllers: [EchoController],
      providers: [createHandler('fails', '*', () => Promise.reject(new Error('no')), { retry: { attempts: 1 } })],
      configure(nest) {
        nest.setGlobalPrefix('api');
        nest.enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
        // The real pipe, with its validator in place of class-validator's.
        const validatorPackage = { validate: () => Promise.reject(new Error('invalid')) };
        nest.useGlobalPipes(new ValidationPipe({ validatorPackage, transformerPackage: {} }));
        nest.useGlobalFilters(new TeapotFilter());
        nest.useGlobalGuards({ canActivate: (context) => guardedMethods.push(context.getHandler().name) > 0 });
        nest.useGlobalInterceptors({ intercept: (_context, next) => next.handle().pipe(map((data) => ({ data }))) });
      },
    });
    expect(await app.send({}, '/api/webhooks/payments')).toMatchObject(RECEIVED);
    expect(await app.send({}, '/api/webhooks/payments', { 'x-signature': 'no' })).toMatchObject(REJECTED);
    expect(await app.post('/api/v1/echo', '[]', JSON_TYPE)).toMatchObject({ text: '{"data":{"received":[]}}' });
    expect(await app.post('/api/v1/nothing', '[]', JSON_TYPE)).toMatchObject({ status: 418 });
    expect(await app.waitUntilProcessed()).toMatchObject([{ status: 'dead', last_error: 'fails: no' }]);
    expect(guardedMethods).toEqual(['receive', 'receive', 'echo']);
  });

  test('path and routes determine the URLs, under the global prefix unless it excludes them', async () => {
    const app = await startOnPlatform({
      options: {
        path: '/hooks/in/',
        routes: { payments: '/stripe/webhook', shops: 'old-shops' },
        sources: { payments: hmac({ secret: SECRET }), shops: hmac({ secret: () => SECRET }) },
      },
      configure: (nest) => nest.setGlobalPrefix('api', { exclude: ['stripe/webhook'] }),
    });
    for (const path of ['/stripe/webhook?from=old', '/api/hooks/in/payments', '/api/old-shops/a%2Fb']) {
      expect(await app.send({ id: 'same' }, path)).toMatchObject(RECEIVED);
    }
    expect(await app.readRows()).toMatchObject([{ source: 'payments' }, { source: 'shops', tenant: 'a/b' }]);
    expect(await app.send({}, '/hooks/in/payments')).toMatchObject({ status: 404 });
    await waitForLog(/"payments" with 404.*POST \/stripe\/webhook, POST \/api\/hooks\/in\/payments/);
  });

  test('an app whose sources all use GET gets no other route', async () => {
    const app = await startOnPlatform({ options: { sources: { bank: queryProvider({ secret: SECRET }) } } });
    const response = await fetch(`${app.url}/webhooks/bank?id=1`, { headers: { 'x-signature': signBody('id=1') } });
    expect(response.status).toBe(200);
    for (const path of ['/webhooks/bank', '/']) expect(await app.send({}, path)).toMatchObject({ status: 404 });
    expect(await app.readRows()).toMatchObject([{ event_id: '1' }]);
  });

  describe('under a global guard', () => {
    const createGuardProvider = (targetGetter: 'getHandler' | 'getClass', scope = Scope.DEFAULT) => {
      @Injectable({ scope })
      class LoginGuard {
        constructor(private readonly reflector: Reflector) {}

        canActivate(context) {
          return this.reflector.get('isPublic', context[targetGetter]()) === true;
        }
      }
      return { provide: APP_GUARD, useClass: LoginGuard };
    };

    test('the log names the fix for a blocked route', async () => {
      const app = await startOnPlatform({ providers: [createGuardProvider('getHandler')] });
      expect(await app.send()).toMatchObject({ status: 403 });
      await waitForLog(/"payments" with 403.*decorators: \[Public\(\)\]/);
    });

    test.each([
      ['reads the method', createGuardProvider('getHandler')],
      ['reads the class', createGuardProvider('getClass')],
      ['is request-scoped', createGuardProvider('getHandler', Scope.REQUEST)],
    ])('decorators exempt the route from a guard that %s', async (_name, provider) => {
      const options = { decorators: [SetMetadata('isPublic', true)] };
      const app = await startOnPlatform({ options, providers: [provider], controllers: [EchoController] });
      expect(await app.send()).toMatchObject(RECEIVED);
      expect(await app.send({}, undefined, { 'x-signature': 'no' })).toMatchObject(REJECTED);
      expect(await app.post('/echo', '{}', JSON_TYPE)).toMatchObject({ status: 403 });
      expect(logs.join()).not.toMatch('before this module saw it');
    });
  });

  test('each of the decorators is applied once, and none changes a response', async () => {
    const calls = [];
    const decorators = [
      UseGuards({
        canActivate: (context) => calls.push(context.switchToHttp().getRequest().headers['content-type']) > 0,
      }),
      UseInterceptors({ intercept: (_context, next) => calls.push('interceptor') && next.handle() }),
      UseFilters(TeapotFilter),
      HttpCode(202),
    ];
    const app = await startOnPlatform({ options: { decorators } });
    expect(await app.send()).toMatchObject(RECEIVED);
    expect(calls).toEqual(['application/json', 'interceptor']);
    expect(await app.send({}, undefined, { 'x-signature': 'no' })).toMatchObject(REJECTED);
  });

  test('each of admin.decorators is applied once too', async () => {
    let callCount = 0;
    const decorators = [UseGuards({ canActivate: () => ++callCount > 0 }), HttpCode(202)];
    const app = await startOnPlatform({ options: { admin: { token: TOKEN, decorators } } });
    expect(await createAdminClient(app)('GET stats')).toMatchObject({ status: 200 });
    expect(callCount).toBe(1);
  });

  test('it works under a testing module, whose adapter is created after the providers', async () => {
    const module = await Test.createTestingModule({ imports: [createRootModule()] }).compile();
    const adapter = platform === 'fastify' ? new FastifyAdapter() : new ExpressAdapter();
    const app = await listen(module.createNestApplication(adapter, { logger }));
    expect(await app.send(UNNORMALIZED_BODY)).toMatchObject(RECEIVED);
  });

  test('a body that was read by earlier middleware gets a 500, and the log names the cause and the fix', async () => {
    const adapter = platform === 'fastify' ? new FastifyAdapter() : new ExpressAdapter(express().use(express.json()));
    if (platform === 'fastify') adapter.getInstance().addHook('onRequest', (request) => request.raw.toArray());
    const app = await listen(await NestFactory.create(createRootModule(), adapter, { logger }));
    expect(await app.send()).toMatchObject({ status: 500 });
    await waitForLog(/body was read before this module saw it.*after NestFactory.create/);
    expect(await app.readRows()).toEqual([]);
  });
});

test('earlier middleware that only observes the body does not take it from concurrent requests', async () => {
  const observeBody = (request, _response, next) => {
    request.on('data', () => {});
    next();
  };
  const adapter = new ExpressAdapter(express().use(observeBody));
  const app = await listen(await NestFactory.create(createRootModule(), adapter, { logger }));
  const responses = await Promise.all(Array.from({ length: 20 }, () => app.send()));
  expect(responses).toMatchObject(responses.map(() => RECEIVED));
});

describe('a catch-all route on Express', () => {
  @Controller()
  class CatchAll {
    @All('{*path}')
    handleAll() {
      return 'catch-all';
    }
  }

  test.each([undefined, 'api'])('in the root module does not receive webhooks, under the prefix %s', async (prefix) => {
    const sources = { payments: hmac({ secret: SECRET }), shops: hmac({ secret: () => SECRET }) };
    const configure = (nest) => prefix && nest.setGlobalPrefix(prefix);
    const app = await startApp({ controllers: [CatchAll], options: { sources }, configure });
    const base = prefix ? `/${prefix}` : '';
    for (const path of ['payments', 'shops/acme']) {
      expect(await app.send({}, `${base}/webhooks/${path}`)).toMatchObject(RECEIVED);
    }
    expect(await app.post(`${base}/other`, '')).toMatchObject({ text: 'catch-all' });
  });

  test('in the form of a middleware that responds is named in the log', async () => {
    const app = await startApp({ configure: (nest) => nest.use((_request, response) => response.end('catch-all')) });
    expect(await app.send()).toMatchObject({ text: 'catch-all' });
    await waitForLog(/not stored. A middleware of the app/);
  });
});

test('an entry of decorators that is not a decorator fails startup', () => {
  expect(() => WebhooksModule.forRoot({ sources: {}, decorators: [undefined] })).toThrow(/such as \[Public\(\)\]/);
});
