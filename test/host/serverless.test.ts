import { once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { gzipSync } from 'node:zlib';
import serverlessExpress from '@codegenie/serverless-express';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter, type NestExpressApplication } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { TypeOrmModule } from '@nestjs/typeorm';
import express from 'express';
import { WebhooksModule } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { listen, logger, logs, SECRET, signBody, startApp, waitUntil } from '../support/app.js';

const limits = { requests: 3, bytes: 100_000 };

async function startWithAdapter(adapter) {
  const sources = { payments: hmac({ secret: SECRET, maxBodyBytes: 50_000 }) };
  const imports = [
    TypeOrmModule.forRoot({ type: 'better-sqlite3', database: ':memory:' }),
    WebhooksModule.forRoot({ sources, limits }),
  ];
  const options = { logger, forceCloseConnections: true };
  return listen(await NestFactory.create<NestExpressApplication>({ module: class {}, imports }, adapter, options));
}

test('serverless-express, whose responses emit no close event, never exhausts the limits', async () => {
  const server = express();
  const app = await startWithAdapter(new ExpressAdapter(server));
  const handler = serverlessExpress({ app: server });
  const invoke = async (body, signature = signBody(body)) => {
    const event = {
      version: '2.0',
      rawPath: '/webhooks/payments',
      rawQueryString: '',
      headers: { 'content-type': 'application/json', 'x-signature': signature },
      requestContext: { http: { method: 'POST', path: '/webhooks/payments', sourceIp: '127.0.0.1' } },
      body,
    };
    return (await handler(event, {})).statusCode;
  };
  for (let index = 0; index < 10; index++) {
    const body = JSON.stringify({ id: index, filler: 'x'.repeat(40_000) });
    expect([await invoke(body), await invoke(body, 'wrong'), await invoke(body + body)]).toEqual([200, 401, 413]);
  }
  expect(await app.readRows()).toHaveLength(10);
});

describe.each(['express', 'fastify'] as const)('on %s', (platform) => {
  /** Returns an adapter on which `middleware` runs before the module's own. */
  function createAdapter(middleware) {
    if (platform === 'express') return new ExpressAdapter(express().use(middleware));
    const adapter = new FastifyAdapter();
    adapter.getInstance().addHook('onRequest', (request, reply, next) => void middleware(request.raw, reply.raw, next));
    return adapter;
  }

  test.each([
    ['a complete body', '{}'],
    ['a partial body', '{'],
  ])('clients that disconnect after %s, during an earlier middleware, leave no reservation', async (_name, body) => {
    let [arrivedCount, resumedCount] = [0, 0];
    const app = await startWithAdapter(
      createAdapter(async (request, response, next) => {
        if (!request.headers['x-disconnect']) return next();
        arrivedCount++;
        await once(response, 'close');
        next();
        resumedCount++;
      }),
    );
    for (let count = 1; count <= limits.requests + 1; count++) {
      const headers = { 'x-disconnect': '1', 'content-length': 2 };
      const request = httpRequest(`${app.url}/webhooks/payments`, { method: 'POST', headers, agent: false });
      request.on('error', () => {}).write(body);
      await waitUntil(() => expect(arrivedCount).toBe(count));
      request.destroy();
      await waitUntil(() => expect(resumedCount).toBe(count));
    }
    expect(await app.send()).toMatchObject({ status: 200 });
  });

  test('a host that parses first and sets req.rawBody, as Google Cloud Functions does, is supported', async () => {
    const verify = (request, _response, bytes) => (request.rawBody = bytes);
    const app = await startWithAdapter(createAdapter(express.json({ verify })));
    const body = '{ "id" : "plain" }';
    const zippedBody = '{ "id" : "zipped" }';
    const gzipHeaders = { 'content-encoding': 'gzip', 'x-signature': signBody(zippedBody) };
    expect(await app.send(body)).toMatchObject({ status: 200 });
    expect(await app.send(gzipSync(zippedBody), undefined, gzipHeaders)).toMatchObject({ status: 200 });
    expect(await app.send(body, undefined, { 'x-signature': signBody('other') })).toMatchObject({ status: 401 });
    expect(await app.send({ filler: 'x'.repeat(50_000) })).toMatchObject({ status: 413 });
    expect(await app.readRows()).toMatchObject([{ event_id: 'plain' }, { event_id: 'zipped' }]);
  });

  test('a middleware that waits for the end event is named in the log', async () => {
    const configure = (nest) => nest.use((request, _response, next) => request.resume().on('end', next));
    const app = await startApp({ platform, database: 'sqlite::memory:', configure });
    app.send().catch(() => {});
    await waitUntil(() => expect(logs.join('\n')).toMatch(/"payments".*middleware.*waits for .* "end" event/));
  });
});
