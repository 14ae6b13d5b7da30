import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { TypeOrmModule } from '@nestjs/typeorm';
import { WebhooksModule } from '../../src/webhooks/index.js';
import { defineProvider, hmac } from '../../src/webhooks/providers/index.js';
import { TOKEN } from '../support/admin.js';
import { listen, logger, SECRET, startApp } from '../support/app.js';

/** Accepts every GET request, and uses its URL as the event id. */
const urlProvider = defineProvider(() => ({
  name: 'by-url',
  methods: ['GET'],
  signatureHeaders: [],
  verify: () => ({ valid: true }),
  events: ({ url }) => [{ payload: {}, id: url }],
}));

describe.each([
  ['express', ''],
  ['express', '/api'],
  ['fastify', ''],
  ['fastify', '/api'],
] as const)('on %s under the prefix "%s"', (platform, prefix) => {
  const startWithSources = () =>
    startApp({
      platform,
      database: 'sqlite::memory:',
      options: {
        admin: { token: TOKEN },
        routes: { payments: '/old' },
        sources: {
          payments: hmac({ secret: SECRET }),
          shops: hmac({ secret: () => SECRET }),
          bank: urlProvider({ secret: SECRET }),
        },
      },
      configure: (nest) => prefix && nest.setGlobalPrefix(prefix, { exclude: ['old'] }),
    });

  test('HEAD on the URL of a source returns 200 and stores nothing', async () => {
    const app = await startWithSources();
    const getStatus = async (path) => (await fetch(app.url + path, { method: 'HEAD' })).status;
    for (const path of ['payments', 'payments/', 'shops/acme', 'bank?id=1']) {
      expect([path, await getStatus(`${prefix}/webhooks/${path}`)]).toEqual([path, 200]);
    }
    expect(await getStatus('/old')).toBe(200);
    const unknownPaths = [`${prefix}/webhooks/unknown`, `${prefix}/webhooks/shops`, '/api/old'];
    if (prefix) unknownPaths.push('/webhooks/payments');
    for (const path of unknownPaths) expect([path, await getStatus(path)]).toEqual([path, 404]);
    expect(await app.readRows()).toEqual([]);
  });

  test('a trailing slash reaches the source, and stays in the URL that is verified', async () => {
    const app = await startWithSources();
    for (const path of [`${prefix}/webhooks/payments/?a=1`, `${prefix}/webhooks/shops/acme/`, '/old/']) {
      expect(await app.send({}, path)).toMatchObject({ status: 200 });
    }
    const url = `${app.url}${prefix}/webhooks/bank/?id=1`;
    expect(await fetch(url)).toMatchObject({ status: 200 });
    expect(await app.readRows()).toMatchObject([{ tenant: '' }, { tenant: 'acme' }, { tenant: '' }, { event_id: url }]);
  });

  test('a trailing slash reaches the dashboard and the admin API, which still requires the token', async () => {
    const adminUrl = `${(await startWithSources()).url}${prefix}/webhook-admin/`;
    expect((await fetch(adminUrl)).headers.get('content-type')).toMatch('text/html');
    for (const url of [`${adminUrl}api/stats`, `${adminUrl}api/stats/`]) {
      expect(await fetch(url, { headers: { authorization: `Bearer ${TOKEN}` } })).toMatchObject({ status: 200 });
      expect(await fetch(url)).toMatchObject({ status: 401 });
    }
  });
});

test("Fastify's own ignoreTrailingSlash option causes no duplicate route", async () => {
  const imports = [
    TypeOrmModule.forRoot({ type: 'better-sqlite3', database: ':memory:' }),
    WebhooksModule.forRoot({ sources: { payments: hmac({ secret: SECRET }) } }),
  ];
  const adapter = new FastifyAdapter({ routerOptions: { ignoreTrailingSlash: true } });
  const app = await listen(await NestFactory.create({ module: class {}, imports }, adapter, { logger }));
  expect(await app.send({}, '/webhooks/payments/')).toMatchObject({ status: 200 });
});
