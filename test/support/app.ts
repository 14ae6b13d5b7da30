import { createHmac, randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { TypeOrmModule } from '@nestjs/typeorm';
import { DataSource, EntitySchema } from 'typeorm';
import { WebhooksModule, type WebhooksOptions } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { getConnectionOptions, createDatabase } from './databases.js';

export { createHandler } from './handler.js';

export const backend: 'sqlite' | 'mysql' | 'mariadb' | 'postgres' = globalThis.TEST_BACKEND;
export const redisUrl = backend === 'sqlite' ? undefined : process.env.TEST_REDIS_URL;
/** Defines tests that need a database server or Redis, on every back end except SQLite. */
export const describeOnDatabaseServers = (define: () => void) => backend !== 'sqlite' && define();

export const SECRET = 'a-secret-for-tests';
export const signBody = (body: string | Buffer, secret = SECRET) =>
  createHmac('sha256', secret).update(body).digest('hex');

/** Every line that any app has logged during this test. */
export const logs: string[] = [];
const recordLog = (message) => {
  logs.push(String(message));
  if (process.env.TEST_LOGS) process.stderr.write(`${String(message)}\n`);
};
export const logger = { log: recordLog, warn: recordLog, error: recordLog };

/** A table that handlers write to. `name` is not unique, so a duplicate write produces a second row. */
export const Effect = new EntitySchema<{ id: number; name: string }>({
  name: 'effects',
  columns: { id: { type: Number, primary: true, generated: true }, name: { type: String } },
});

type Cleanup = () => unknown;
const cleanups = { test: [] as Cleanup[], file: [] as Cleanup[] };
let scope: keyof typeof cleanups = 'file';
/** Cleanups run in reverse order after the test, or after the file if registered in `beforeAll`. */
export const registerCleanup = (cleanup: Cleanup) => void cleanups[scope].push(cleanup);
const runCleanups = async (registered: Cleanup[]) => {
  for (const cleanup of registered.splice(0).reverse()) await cleanup();
};
beforeEach(() => {
  scope = 'test';
  logs.length = 0;
});
afterEach(() => {
  scope = 'file';
  return runCleanups(cleanups.test);
});
afterAll(() => runCleanups(cleanups.file));

/** The URL of an empty database on this back end. */
export async function createTestDatabase(): Promise<string> {
  const serverUrl = backend === 'sqlite' ? undefined : process.env[`TEST_${backend.toUpperCase()}_URL`];
  const { url, drop } = await createDatabase(serverUrl);
  registerCleanup(drop);
  return url;
}

/** Polls until `check` stops throwing. `timeoutMs` only bounds a hang; no test measures speed. */
export async function waitUntil<T>(check: () => T | Promise<T>, timeoutMs = 60_000): Promise<T> {
  for (const deadline = Date.now() + timeoutMs; ; await sleep(20)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Waits until the clock has passed `time`, so that later timestamps differ from it. */
export const waitUntilAfter = (time: Date | string | number) =>
  waitUntil(() => expect(Date.now()).toBeGreaterThan(new Date(time).getTime()));

/** `opened` resolves when the test calls `open`, or at cleanup. Handlers await it to block. */
export function createLatch() {
  const { promise: opened, resolve: open } = Promise.withResolvers<void>();
  registerCleanup(open);
  return { open, opened };
}

/** A handler function that inserts one effect, named after the event id, in `ctx.transaction`. */
export const writeEffect = (event, ctx) => ctx.transaction((manager) => manager.insert(Effect, { name: event.id }));

export interface AppSetup extends ModuleMetadata {
  /** Default: the source `payments`, with `hmac`, and this back end's Redis. */
  options?: Partial<WebhooksOptions>;
  /** Default: a new, empty database. */
  database?: string;
  typeorm?: object;
  platform?: 'express' | 'fastify';
  nest?: object;
  /** Called before the app listens, for the setup that main.ts would do. */
  configure?: (app) => unknown;
}

/** A real Nest app on a loopback port, closed when the test ends. */
export async function startApp(setup: AppSetup = {}) {
  const { options, database = await createTestDatabase(), typeorm, platform, nest, configure, ...metadata } = setup;
  const root = {
    ...metadata,
    module: class TestApp {},
    imports: [
      TypeOrmModule.forRoot({ ...getConnectionOptions(database), entities: [Effect], synchronize: true, ...typeorm }),
      WebhooksModule.forRoot({ redis: redisUrl, sources: { payments: hmac({ secret: SECRET }) }, ...options }),
      ...(metadata.imports ?? []),
    ],
  };
  const nestOptions = { logger, abortOnError: false, forceCloseConnections: true, ...nest };
  const app =
    platform === 'fastify'
      ? await NestFactory.create(root, new FastifyAdapter(), nestOptions)
      : await NestFactory.create(root, nestOptions);
  return Object.assign(await listen(app, configure), { database });
}

/** Starts an app that the test created, and returns HTTP and database helpers for it. */
export async function listen(app: INestApplication, configure?: (app) => unknown) {
  let closePromise: Promise<void> | undefined;
  const close = () => (closePromise ??= app.close());
  const dataSource = app.get(DataSource);
  // `close` initializes an app whose startup failed, which rethrows the error that the test expected.
  registerCleanup(() => close().catch(() => dataSource.isInitialized && dataSource.destroy()));
  await configure?.(app);
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();

  const query = (statement: string) => dataSource.query(statement);
  const post = async (path: string, body: string | Buffer, headers: Record<string, string> = {}) => {
    const response = await fetch(url + path, { method: 'POST', body, headers });
    return { status: response.status, headers: response.headers, text: await response.text() };
  };
  const readRows = async (columns = 'id, source, tenant, event_id, type, status, runs, last_error') =>
    query(`SELECT ${columns} FROM webhook_events ORDER BY webhook_events.id`);
  return {
    app,
    url,
    dataSource,
    close,
    query,
    post,
    readRows,
    /** Signs for `hmac`. An object gets a default id and type; a string or Buffer is sent unchanged. */
    send(event: object | string | Buffer = {}, path = '/webhooks/payments', headers: Record<string, string> = {}) {
      const isRaw = typeof event === 'string' || Buffer.isBuffer(event);
      const body = isRaw ? event : JSON.stringify({ id: randomUUID(), type: 'payment.succeeded', ...event });
      return post(path, body, { 'content-type': 'application/json', 'x-signature': signBody(body), ...headers });
    },
    readEffects: async (): Promise<string[]> =>
      (await query('SELECT name FROM effects ORDER BY id')).map((row) => row.name),
    /** Returns the event rows once none is pending or processing. */
    async waitUntilProcessed() {
      const selectUnfinished =
        "SELECT event_id, status, last_error FROM webhook_events WHERE status IN ('pending', 'processing')";
      await waitUntil(async () => expect(await query(`${selectUnfinished} LIMIT 3`)).toEqual([]));
      return readRows();
    },
  };
}

export type TestApp = Awaited<ReturnType<typeof listen>>;
