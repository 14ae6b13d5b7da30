import { Controller, Inject, Injectable, Module, Scope } from '@nestjs/common';
import { NestFactory, REQUEST } from '@nestjs/core';
import { ClsModule } from 'nestjs-cls';
import { TypeOrmModule } from '@nestjs/typeorm';
import { OnWebhook, WebhooksModule } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import {
  registerCleanup,
  waitUntil,
  createTestDatabase,
  createHandler,
  listen,
  logger,
  logs,
  SECRET,
  startApp,
} from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';

const createSources = () => ({ payments: hmac({ secret: SECRET }) });

test('a handler runs once in every kind of provider, and start-up logs each', async () => {
  const calls: string[] = [];
  class Base {
    @OnWebhook('payment.*')
    handle() {
      calls.push(this.constructor.name);
    }
  }
  @Injectable()
  class Inherited extends Base {}
  @Injectable({ scope: Scope.TRANSIENT })
  class Transient extends Base {}
  @Injectable({ scope: Scope.REQUEST })
  class PerRequest {
    constructor(@Inject(REQUEST) readonly request) {}

    @OnWebhook('payment.*')
    handle() {
      calls.push(`PerRequest ${this.request.id}`);
    }
  }
  @Injectable()
  class NeedsRequest extends Base {
    constructor(readonly scoped: PerRequest) {
      super();
    }
  }
  @Controller()
  class InController extends Base {}
  class FromFactory extends Base {}
  class FromScopedFactory extends Base {}
  class FromValue extends Base {}
  const value = new FromValue();

  const app = await startApp({
    controllers: [InController],
    imports: [
      ClsModule.forRoot({ global: true }),
      ClsModule.forFeatureAsync({ provide: 'strict proxy', useFactory: () => ({}), strict: true }),
    ],
    providers: [
      Inherited,
      Transient,
      PerRequest,
      NeedsRequest,
      { provide: 'alias', useExisting: Inherited },
      { provide: 'factory', useFactory: async () => new FromFactory() },
      { provide: FromScopedFactory, useFactory: () => new FromScopedFactory(), scope: Scope.REQUEST },
      ...[value, value, null, undefined, 0, 'text', Base, Object.create(null), new Map()].map((useValue, index) => ({
        provide: `value ${index}`,
        useValue,
      })),
    ],
  });
  const names = [
    'FromFactory',
    'FromScopedFactory',
    'FromValue',
    'InController',
    'Inherited',
    'NeedsRequest',
    'Transient',
  ];
  for (const name of [...names, 'PerRequest']) expect(logs).toContain(`${name}.handle handles payment.* from payments`);

  for (const id of ['a', 'b']) {
    await app.send({ id });
    await app.waitUntilProcessed();
    expect(calls.splice(0).sort()).toEqual([...names, `PerRequest ${id}`].sort());
  }
});

describe('forRootAsync', () => {
  @Module({ providers: [{ provide: 'secret', useValue: SECRET }], exports: ['secret'] })
  class SecretsModule {}

  @Injectable()
  class Options {
    constructor(@Inject('secret') private readonly secret) {}

    async createWebhooksOptions() {
      return { sources: { payments: hmac({ secret: this.secret }) } };
    }
  }
  @Module({ imports: [SecretsModule], providers: [Options], exports: [Options] })
  class OptionsModule {}

  const createApp = (options) =>
    NestFactory.create(
      {
        module: class AsyncApp {},
        imports: [
          TypeOrmModule.forRoot({ type: 'better-sqlite3', database: ':memory:' }),
          WebhooksModule.forRootAsync(options),
        ],
      },
      { logger, abortOnError: false },
    );
  const useFactory = async (secret) => ({ sources: { payments: hmac({ secret }) } });

  test.each([
    ['useFactory', { imports: [SecretsModule], inject: ['secret'], useFactory }],
    ['useClass', { imports: [SecretsModule], useClass: Options }],
    ['useExisting', { imports: [OptionsModule], useExisting: Options }],
  ])('works with %s, with path and routes as sibling options', async (_name, options) => {
    const app = await listen(await createApp({ ...options, path: 'in', routes: { payments: '/old' } }));
    for (const path of ['/in/payments', '/old']) expect(await app.send({}, path)).toMatchObject({ status: 200 });
    expect(await app.readRows()).toHaveLength(2);
  });

  test("rejects path in the factory's result, and a missing factory, with the fix", async () => {
    await expect(createApp({ useFactory: () => ({ sources: createSources(), path: 'in' }) })).rejects.toThrow(
      /goes beside/,
    );
    expect(() => WebhooksModule.forRootAsync({})).toThrow(/needs useFactory, useClass or useExisting/);
  });
});

test('a worker with no HTTP server runs what another process received', async () => {
  const database = await createTestDatabase();
  const receiver = await startApp({ database, options: { worker: false } });
  await receiver.send({ id: 'received' });

  const calls: string[] = [];
  const worker = await NestFactory.createApplicationContext(
    {
      module: class WorkerApp {},
      imports: [WebhooksModule.forRoot({ sources: createSources(), dataSource: getConnectionOptions(database) })],
      providers: [createHandler('work', '*', (event) => calls.push(event.id))],
    },
    { logger },
  );
  registerCleanup(() => worker.close());
  await waitUntil(() => expect(calls).toEqual(['received']));
});
