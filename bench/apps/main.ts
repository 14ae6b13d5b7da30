// Runs one app in its own process. It sends its URL to the parent, and replies to each message with a report.
import type { INestApplication, ModuleMetadata, NestApplicationOptions } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { NestExpressApplication } from '@nestjs/platform-express';
import { TypeOrmModule, type TypeOrmModuleOptions } from '@nestjs/typeorm';
import { getConnectionOptions } from '../../test/support/databases.js';
import { CONCURRENCY, Credit, Work, type AppSettings } from './work.js';

const settings = JSON.parse(process.argv[2] ?? '') as AppSettings;
const work = new Work(settings);
const bodyLimit = 5 * 1024 * 1024;

function addDatabase(app: ModuleMetadata, entities: unknown[] = [Credit]): ModuleMetadata {
  const options = { ...getConnectionOptions(settings.databaseUrl), entities, synchronize: true, poolSize: CONCURRENCY };
  return { ...app, imports: [TypeOrmModule.forRoot(options as TypeOrmModuleOptions), ...(app.imports ?? [])] };
}

const loadInboxApp = async (): Promise<ModuleMetadata> =>
  addDatabase(await (await import('./inbox.js')).createInboxApp(settings, work));

/** Each app is imported only where it runs, so that start-up times and memory are its own. */
const APP_FACTORIES: Record<AppSettings['app'], () => Promise<ModuleMetadata>> = {
  inbox: loadInboxApp,
  release: loadInboxApp,
  'verify-only': async () => ({ controllers: [(await import('./verify-only.js')).createController()] }),
  'pg-boss': async () => addDatabase(await (await import('./pg-boss.js')).createPgBossApp(settings, work)),
  'graphile-worker': async () =>
    addDatabase(await (await import('./graphile-worker.js')).createGraphileWorkerApp(settings, work)),
  async baseline() {
    const { createBaselineApp, BaselineEvent } = await import('./baseline.js');
    return addDatabase(createBaselineApp(settings, work), [Credit, BaselineEvent]);
  },
};

async function createApp(): Promise<INestApplication> {
  const root = { module: class Bench {}, ...(await APP_FACTORIES[settings.app]()) };
  const rawBody = settings.app !== 'inbox' && settings.app !== 'release';
  const options: NestApplicationOptions = { logger: ['error'], rawBody };
  if (settings.platform === 'fastify') {
    const { FastifyAdapter } = await import('@nestjs/platform-fastify');
    return NestFactory.create(root, new FastifyAdapter({ bodyLimit }), options);
  }
  const app = await NestFactory.create<NestExpressApplication>(root, options);
  return rawBody ? app.useBodyParser('json', { limit: bodyLimit }) : app;
}

const app = await createApp();
await app.listen(0, '127.0.0.1');
process.on('message', () => process.send?.(work.report));
process.on('disconnect', () => process.exit());
process.send?.(await app.getUrl());
