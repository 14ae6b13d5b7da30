// One transactional handler through each adapter, beside the same ORM's bare transaction. See docs/orms.md.
import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Command, Option } from 'commander';
import { DataSource, type DataSourceOptions, type EntityManager } from 'typeorm';
import * as adapters from '../src/webhooks/adapters/index.js';
import { OnWebhook, WebhooksModule, WebhooksService, type WebhookContext } from '../src/webhooks/index.js';
import type { TransactionOption } from '../src/webhooks/interfaces/transaction-adapter.interface.js';
import { hmac } from '../src/webhooks/providers/index.js';
import { getConnectionOptions, createDatabase, queryOnce } from '../test/support/databases.js';
import { startServer, getUrlVariable } from '../test/support/servers.js';

type Work = (transaction: never) => PromiseLike<unknown>;

interface Orm {
  client: unknown;
  transaction: TransactionOption | undefined;
  query(transaction: unknown, text: string): PromiseLike<unknown>;
  close(): Promise<unknown>;
}

/** The number of transactions that the module opens at once on a pool of 10. */
const CONCURRENCY = 8;
const INSERT = 'INSERT INTO credits (amount) VALUES (1)';

const command = new Command('bench:adapters')
  .argument('[orms...]', 'default: all')
  .addOption(new Option('--database <name>').choices(['postgres', 'mysql', 'mariadb']).default('postgres'))
  .option('--events <count>', 'per round', Number, 3000)
  .option('--rounds <count>', 'each figure is the median of these, after one round of warm-up', Number, 3)
  .parse();
const options = command.opts<{ database: string; events: number; rounds: number }>();

// Loaded at run time, so that the ORMs resolve from their own package.
const { connectOrm, listOrms } = (await import(resolve('test/adapters/clients.js'))) as {
  connectOrm: (name: string, module: object, url: string) => Promise<Orm>;
  listOrms: (database: string) => string[];
};

async function connect(name: string, url: string): Promise<Orm> {
  if (name !== 'typeorm') return connectOrm(name, adapters, url);
  const client = await new DataSource(getConnectionOptions(url) as DataSourceOptions).initialize();
  const query = (manager: EntityManager, text: string): Promise<unknown> => manager.query(text);
  return { client, transaction: undefined, query, close: () => client.destroy() };
}

/** The transaction that an app would write without the module. */
async function runBareTransaction({ client, transaction }: Orm, work: Work): Promise<unknown> {
  if (!transaction || typeof transaction === 'function') return (client as DataSource).transaction(work as never);
  if ('runTransaction' in transaction) return transaction.runTransaction(work as never);
  const pool = client as Record<string, () => Promise<{ query(text: string): Promise<unknown>; release(): void }>>;
  const connection = await pool[transaction.dialect === 'postgres' ? 'connect' : 'getConnection']!();
  await connection.query('BEGIN');
  await work(connection as never);
  await connection.query('COMMIT');
  return connection.release();
}

/** Returns this process's CPU microseconds per event, and events per second. */
async function measure(run: () => Promise<unknown>): Promise<[number, number]> {
  const [usageAtStart, startedAt] = [process.cpuUsage(), performance.now()];
  await run();
  const { user, system } = process.cpuUsage(usageAtStart);
  return [(user + system) / options.events, (options.events / (performance.now() - startedAt)) * 1000];
}

async function measureOrm(name: string, url: string): Promise<string[]> {
  await queryOnce(url, 'CREATE TABLE credits (amount INTEGER)');
  const orm = await connect(name, url);
  const work: Work = (transaction) => orm.query(transaction, INSERT);
  let handle: (context: WebhookContext<never>) => unknown;
  let handledCount = 0;

  @Injectable()
  class Handler {
    @OnWebhook('*', { name: 'credit' })
    async credit(_event: unknown, context: WebhookContext<never>): Promise<void> {
      await handle(context);
      handledCount++;
    }
  }
  const dataSource = getConnectionOptions(url) as DataSourceOptions;
  const sources = { source: hmac({ secret: 'a-secret-for-the-benchmark' }) };
  const imports = [WebhooksModule.forRoot({ sources, dataSource, transaction: orm.transaction })];
  const root = { module: class BenchApp {}, imports, providers: [Handler] };
  const app = await NestFactory.createApplicationContext(root, { logger: ['error'] });
  const webhooks = app.get(WebhooksService);

  const drainBacklog = async (handler: typeof handle): Promise<[number, number]> => {
    [handle, handledCount] = [handler, 0];
    await webhooks.pause({ handler: 'credit' });
    const ingestEvent = (): Promise<unknown> => webhooks.ingest('source', { id: crypto.randomUUID(), type: 'paid' });
    await Promise.all(Array.from({ length: options.events }, ingestEvent));
    return measure(async () => {
      await webhooks.resume({ handler: 'credit' });
      while (handledCount < options.events) await sleep(10);
    });
  };
  const runBareLoop = async (): Promise<void> => {
    for (let index = 0; index < options.events / CONCURRENCY; index++) await runBareTransaction(orm, work);
  };

  const rounds: number[][] = [];
  for (let round = 0; round <= options.rounds; round++) {
    const [bareCpu, bareRate] = await measure(() => Promise.all(Array.from({ length: CONCURRENCY }, runBareLoop)));
    const [emptyCpu] = await drainBacklog(() => undefined);
    const [handlerCpu, handlerRate] = await drainBacklog((context) => context.transaction(work));
    if (round > 0) rounds.push([bareCpu, handlerCpu, handlerCpu - emptyCpu, bareRate, handlerRate]);
  }
  await app.close();
  await orm.close();
  const getMedian = (column: number): number =>
    rounds.map((figures) => figures[column] as number).toSorted((a, b) => a - b)[rounds.length >> 1] as number;
  return [name, ...[0, 1, 2, 3, 4].map((column) => Math.round(getMedian(column)).toLocaleString('en'))];
}

const givenUrl = process.env[getUrlVariable(options.database)];
const server = givenUrl ? { url: givenUrl, stop() {} } : await startServer(options.database, { durable: true });
console.log('| ORM | Bare, µs | Handler, µs | Of which `ctx.transaction`, µs | Bare, per s | Handler, per s |');
console.log('| --- | ---: | ---: | ---: | ---: | ---: |');
try {
  for (const name of command.args.length > 0 ? command.args : ['typeorm', ...listOrms(options.database)]) {
    const { url, drop } = await createDatabase(server.url);
    console.log(`| ${(await measureOrm(name, url).finally(drop)).join(' | ')} |`);
  }
} finally {
  await server.stop();
}
