import { BullModule, getQueueToken, Processor, WorkerHost } from '@nestjs/bullmq';
import { Injectable } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClsPluginTransactional, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import { ClsModule } from 'nestjs-cls';
import pg from 'pg';
import { getDataSourceToken, TypeOrmModule } from '@nestjs/typeorm';
import { DataSource, DefaultNamingStrategy } from 'typeorm';
import { fromCls, fromPg } from '../../src/webhooks/adapters/index.js';
import { OnWebhook, WebhookEvent, WebhooksModule } from '../../src/webhooks/index.js';
import { DispatcherService } from '../../src/webhooks/dispatch/dispatcher.service.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import {
  registerCleanup,
  backend,
  Effect,
  waitUntil,
  createTestDatabase,
  createHandler,
  listen,
  logger,
  describeOnDatabaseServers,
  redisUrl,
  SECRET,
  signBody,
  startApp,
  writeEffect,
} from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';

const createOptions = () => ({
  redis: redisUrl,
  retry: { backoff: () => 0 },
  sources: { payments: hmac({ secret: SECRET }) },
});
const createApp = (metadata) => NestFactory.create({ module: class HostApp {}, ...metadata }, { logger });
const getTypeormOptions = (url, overrides = {}) => ({
  ...getConnectionOptions(url),
  entities: [Effect],
  synchronize: true,
  ...overrides,
});

test.each([
  ['a function', (host) => (run) => host.withTransaction(() => run(host.tx))],
  ['fromCls', (host) => fromCls(host)],
])('with nestjs-cls and %s, services write in the transaction of ctx.transaction', async (_name, createOption) => {
  @Injectable()
  class Ledger {
    constructor(private readonly host: TransactionHost) {}

    @Transactional()
    async book(name) {
      await this.host.tx.insert(Effect, { name });
    }
  }
  @Injectable()
  class Payments {
    constructor(private readonly ledger: Ledger) {}

    @OnWebhook('*')
    async handle(_event, ctx) {
      await ctx.transaction(async () => {
        await this.ledger.book(`attempt ${ctx.attempt}`);
        if (ctx.attempt === 1) throw new Error('rolls back');
      });
      if (ctx.attempt === 2) throw new Error('after the commit');
    }
  }
  const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: getDataSourceToken() });
  const imports = [
    TypeOrmModule.forRoot(getTypeormOptions(await createTestDatabase())),
    ClsModule.forRoot({
      global: true,
      middleware: { mount: true },
      plugins: [new ClsPluginTransactional({ adapter })],
    }),
    WebhooksModule.forRootAsync({
      inject: [TransactionHost],
      useFactory: (host) => ({ ...createOptions(), transaction: createOption(host) }),
    }),
  ];
  const app = await listen(await createApp({ imports, providers: [Ledger, Payments] }));
  await app.send();
  expect(await app.waitUntilProcessed()).toMatchObject([{ status: 'succeeded', runs: 3 }]);
  expect(await app.readEffects()).toEqual(['attempt 2']);
});

test('an app without TypeORM passes connection options, and its SQL commits once', async () => {
  const dataSource = getConnectionOptions(await createTestDatabase());
  const appDataSource = await new DataSource({ ...dataSource, entities: [Effect], synchronize: true }).initialize();
  registerCleanup(() => appDataSource.destroy());
  const failingWriter = createHandler('sql', '*', async (_event, ctx) => {
    await ctx.transaction((manager) => manager.query("INSERT INTO effects (name) VALUES ('raw')"));
    if (ctx.attempt === 1) throw new Error('after the commit');
  });
  const app = await createApp({
    imports: [WebhooksModule.forRoot({ ...createOptions(), dataSource })],
    providers: [failingWriter],
  });
  registerCleanup(() => app.close());
  await app.listen(0, '127.0.0.1');

  const body = '{"id":"1","type":"t"}';
  await fetch(`${await app.getUrl()}/webhooks/payments`, {
    method: 'POST',
    body,
    headers: { 'x-signature': signBody(body) },
  });
  const readRows = () => appDataSource.query('SELECT status, runs FROM webhook_events');
  await waitUntil(async () => expect(await readRows()).toEqual([{ status: 'succeeded', runs: 2 }]));
  expect(await appDataSource.query('SELECT name FROM effects')).toEqual([{ name: 'raw' }]);
});

if (backend !== 'postgres') {
  test('an adapter for another kind of database, or a client in place of an adapter, fails startup', async () => {
    const pool = new pg.Pool();
    await expect(startApp({ options: { transaction: fromPg(pool) } })).rejects.toThrow('`dataSource` has the type');
    await expect(startApp({ options: { transaction: pool } })).rejects.toThrow('or an adapter such as fromPrisma');
  });
}

test('a named data source gets the tables and the transactions', async () => {
  const app = await startApp({
    imports: [TypeOrmModule.forRoot(getTypeormOptions(await createTestDatabase(), { name: 'billing' }))],
    options: { dataSource: 'billing' },
    providers: [createHandler('write', '*', writeEffect)],
  });
  await app.send({ id: 'billed' });
  const billing = app.app.get(getDataSourceToken('billing'));
  await waitUntil(async () => expect(await billing.manager.find(Effect)).toMatchObject([{ name: 'billed' }]));
  expect(await app.readEffects()).toEqual([]);
  await expect(app.readRows()).rejects.toMatchObject({ message: expect.stringMatching('webhook_events') });
});

test('schema sync, generated migrations, a naming strategy and a prefix do not affect the inbox tables', async () => {
  class UpperCaseNamingStrategy extends DefaultNamingStrategy {
    columnName(property, custom, prefixes) {
      return super.columnName(property, custom, prefixes).toUpperCase();
    }
  }
  const database = await createTestDatabase();
  const first = await startApp({ database, typeorm: { entities: [Effect, WebhookEvent] } });
  await first.send({ id: 'before' });
  await first.dataSource.synchronize();
  const [stored] = await first.dataSource.manager.find(WebhookEvent, { select: { eventId: true, body: true } });
  expect([stored.eventId, Buffer.isBuffer(stored.body)]).toEqual(['before', true]);
  const { upQueries } = await first.dataSource.driver.createSchemaBuilder().log();
  expect(upQueries.filter(({ query }) => query.includes('webhook'))).toEqual([]);
  await first.waitUntilProcessed();
  await first.close();

  const typeorm = { entityPrefix: 'app_', namingStrategy: new UpperCaseNamingStrategy() };
  const second = await startApp({ database, typeorm, providers: [createHandler('write', '*', writeEffect)] });
  await second.send({ id: 'after' });
  expect(await second.waitUntilProcessed()).toMatchObject([
    { event_id: 'before' },
    { event_id: 'after', status: 'succeeded' },
  ]);
  expect(await second.dataSource.manager.find(Effect)).toMatchObject([{ name: 'after' }]);
});

describeOnDatabaseServers(() => {
  test('a replica is never read', async () => {
    // The replica has none of the tables, so any read from it would fail.
    const replication = { master: { url: await createTestDatabase() }, slaves: [{ url: await createTestDatabase() }] };
    const app = await startApp({
      database: replication.master.url,
      typeorm: { url: undefined, replication },
      providers: [createHandler('write', '*', writeEffect)],
    });
    for (const id of ['a', 'a', 'b']) expect(await app.send({ id })).toMatchObject({ status: 200 });
    const primary = app.dataSource.createQueryRunner('master');
    registerCleanup(() => primary.release());
    const readStatuses = () => primary.query('SELECT status FROM webhook_events');
    await waitUntil(async () => expect(await readStatuses()).toEqual(Array(2).fill({ status: 'succeeded' })));
    expect(await primary.manager.count(Effect)).toBe(2);
    await expect(app.dataSource.manager.count(Effect)).rejects.toThrow(/effects/);
  });

  test("the app's own BullMQ, and another app on the same Redis, keep their jobs and settings", async () => {
    const jobs = [];
    const name = `own-${backend}-${process.pid}-${Date.now()}`;
    @Processor(name)
    class OwnProcessor extends WorkerHost {
      async process(job) {
        jobs.push([job.name, job.opts.attempts]);
      }
    }
    const bull = { connection: { url: redisUrl }, prefix: 'host', defaultJobOptions: { attempts: 7 } };
    const first = await startApp({
      imports: [BullModule.forRoot(bull), BullModule.registerQueue({ name })],
      providers: [OwnProcessor, createHandler('write', '*', writeEffect)],
    });
    const second = await startApp({ providers: [createHandler('write', '*', writeEffect)] });
    const queue = first.app.get(getQueueToken(name));
    registerCleanup(() => queue.obliterate({ force: true }));

    await Promise.all([first.send({ id: 'first' }), second.send({ id: 'second' }), queue.add('mail', {})]);
    await Promise.all([first.waitUntilProcessed(), second.waitUntilProcessed()]);
    expect([await first.readEffects(), await second.readEffects()]).toEqual([['first'], ['second']]);
    await waitUntil(() => expect(jobs).toEqual([['mail', 7]]));

    const inboxQueues = [first, second].map(({ app }) => app.get(DispatcherService).transport.queue);
    expect(inboxQueues[0].qualifiedName).not.toBe(inboxQueues[1].qualifiedName);
    expect(inboxQueues[0].qualifiedName).toMatch(/^bull:/);
    expect(inboxQueues[0].opts.defaultJobOptions).toBeUndefined();
    expect(queue.qualifiedName).toBe(`host:${name}`);
  });
});
