// Undocumented behaviour of Nest and Fastify that the module relies on. Each test names the file that relies on it.
import { Controller, Get, Post, RequestMethod, All, UseGuards, UseInterceptors } from '@nestjs/common';
import { ApplicationConfig, NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { decorateRoutes } from '../../src/webhooks/http/route-decorators.js';
import { registerCleanup } from '../support/app.js';

test("express-internals.ts: Nest registers each route through the adapter's method, with a string path", async () => {
  @Controller()
  class WildcardController {
    @All('all/{*path}') handleAll() {}
    @Get('get/:id') handleGet() {}
    @Post('post/:id') handlePost() {}
  }
  const adapter = new ExpressAdapter();
  const app = await NestFactory.create({ module: class {}, controllers: [WildcardController] }, adapter, {
    logger: false,
  });
  registerCleanup(() => app.close());
  const calls = [];
  for (const method of ['all', 'get', 'post']) adapter[method] = (path) => calls.push(`${method} ${path}`);
  await app.init();
  expect(calls).toEqual(['all /all/{*path}', 'get /get/:id', 'post /post/:id']);
});

test('fastify-internals.ts: assigned headers hide the body from the parsers, and null restores them', async () => {
  const fastify = new FastifyAdapter().getInstance();
  registerCleanup(() => fastify.close());
  fastify.addHook('onRequest', async (request) => {
    request.headers = { 'content-type': undefined, 'content-length': undefined };
  });
  fastify.post('/', (request) => {
    request.headers = null;
    return { isParsed: request.body !== undefined, type: request.headers['content-type'] };
  });
  const response = await fastify.inject({ method: 'POST', url: '/', body: { id: 1 } });
  expect(response.json()).toEqual({ isParsed: false, type: 'application/json' });
});

test('routes.service.ts: the injected ApplicationConfig has the global prefix and its compiled exclusions', async () => {
  const providers = [{ provide: 'config', inject: [ApplicationConfig], useFactory: (config) => config }];
  const app = await NestFactory.create({ module: class {}, providers }, { logger: false });
  registerCleanup(() => app.close());
  app.setGlobalPrefix('api', { exclude: ['old/:id', { path: 'other', method: RequestMethod.POST }] });
  const config = app.get('config');
  const { exclude } = config.getGlobalPrefixOptions();
  expect(config.getGlobalPrefix()).toBe('api');
  expect(exclude.map(({ requestMethod, pathRegex }) => [requestMethod, pathRegex.test('/old/:tenant')])).toEqual([
    [RequestMethod.ALL, true],
    [RequestMethod.POST, false],
  ]);
});

test('route-decorators.ts: guards and interceptors are metadata arrays, which are set only on the class', () => {
  class TestController {
    handle() {}
  }
  const [guard, interceptor] = [{ canActivate: () => true }, { intercept: () => {} }];
  decorateRoutes(TestController, ['handle'], [UseGuards(guard), UseInterceptors(interceptor)]);
  const getMetadata = (target) => Reflect.getOwnMetadataKeys(target).flatMap((key) => Reflect.getMetadata(key, target));
  expect(getMetadata(TestController)).toEqual([guard, interceptor]);
  expect(getMetadata(Reflect.get(TestController.prototype, 'handle'))).toEqual([]);
});
