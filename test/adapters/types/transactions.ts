// Compiled by types.test.ts. Each adapter must accept the real client, and infer that ORM's own transaction type.
import type { EntityManager as MikroOrmManager, MikroORM } from '@mikro-orm/postgresql';
import type { TransactionHost } from '@nestjs-cls/transactional';
import type { TransactionalAdapterPrisma } from '@nestjs-cls/transactional-adapter-prisma';
import { defineContract, postgres15, postgresDriver } from '@prisma/orm-postgres/contract-builder';
import postgres from '@prisma/orm-postgres/runtime';
import { sql } from 'drizzle-orm';
import { drizzle as drizzleMysql } from 'drizzle-orm/mysql2';
import { drizzle } from 'drizzle-orm/node-postgres';
import type { Knex } from 'knex';
import type { Kysely, Transaction as KyselyTransaction } from 'kysely';
import type { Pool as MysqlPool, PoolConnection } from 'mysql2/promise';
import type { Pool, PoolClient } from 'pg';
import type { Sequelize, Transaction as SequelizeTransaction } from 'sequelize';
import type { EntityManager } from 'typeorm';
import * as adapters from '../../../src/webhooks/adapters/index.js';
import type { WebhookBatchContext, WebhookContext, WebhooksOptions } from '../../../src/webhooks/index.js';
import type { Prisma, PrismaClient } from '../generated/postgresql/client/client.ts';

type IsSame<Actual, Expected> = 0 extends 1 & Actual
  ? false
  : [Actual, Expected] extends [Expected, Actual]
    ? true
    : false;

/** Its argument must be valid as the `transaction` option. The result is `true` only if the types are the same. */
declare function inferTransaction<Adapter extends WebhooksOptions['transaction']>(
  adapter: Adapter,
): <Expected>() => IsSame<adapters.TransactionOf<Adapter>, Expected>;
declare function inject<Client>(): Client;

type TransactionArgument<Client extends { transaction: (work: never) => unknown }> = Parameters<
  Client['transaction']
>[0] extends (transaction: infer Transaction) => unknown
  ? Transaction
  : never;
type Tables = { wallets: { balance: number } };

const prisma = adapters.fromPrisma(inject<PrismaClient>());
const contract = defineContract({ requiredCapabilities: [...postgres15, ...postgresDriver] }, () => ({ models: {} }));
const prisma8 = postgres({ contract, url: '' });
const [pgDb, mysqlDb] = [drizzle(''), drizzleMysql('')];
const host = inject<TransactionHost<TransactionalAdapterPrisma<PrismaClient>>>();

export const results: true[] = [
  inferTransaction(prisma)<Prisma.TransactionClient>(),
  inferTransaction(adapters.fromCls(host, prisma))<Prisma.TransactionClient>(),
  inferTransaction(adapters.fromCls(host))<EntityManager>(),
  inferTransaction(adapters.fromPrisma(prisma8))<TransactionArgument<typeof prisma8>>(),
  inferTransaction(adapters.fromDrizzle(pgDb, sql))<TransactionArgument<typeof pgDb>>(),
  inferTransaction(adapters.fromDrizzle(mysqlDb, sql))<TransactionArgument<typeof mysqlDb>>(),
  inferTransaction(adapters.fromKysely(inject<Kysely<Tables>>()))<KyselyTransaction<Tables>>(),
  inferTransaction(adapters.fromKnex(inject<Knex>()))<Knex.Transaction>(),
  inferTransaction(adapters.fromSequelize(inject<Sequelize>()))<SequelizeTransaction>(),
  inferTransaction(adapters.fromMikroOrm(inject<MikroORM>()))<MikroORM['em']>(),
  inferTransaction(adapters.fromPg(inject<Pool>()))<PoolClient>(),
  inferTransaction(adapters.fromMysql2(inject<MysqlPool>()))<PoolConnection>(),
];

adapters.fromPrisma(inject<PrismaClient>().$extends({}));
// @ts-expect-error A Kysely instance is not a Prisma client.
adapters.fromPrisma(inject<Kysely<Tables>>());
// @ts-expect-error The `sql` tag is missing.
adapters.fromDrizzle(pgDb);

declare module '../../../src/webhooks/index.js' {
  interface WebhookTypes {
    transaction: Prisma.TransactionClient;
  }
}

export async function handle(ctx: WebhookContext, batch: WebhookBatchContext, other: WebhookContext<MikroOrmManager>) {
  await ctx.transaction((tx) => tx.counter.update({ where: { name: 'a' }, data: { amount: { increment: 1 } } }));
  await batch.transaction((tx) => tx.counter.deleteMany());
  await other.transaction((em) => em.execute('SELECT 1'));
  // @ts-expect-error The schema has no such model.
  await ctx.transaction((tx) => tx.wallet.deleteMany());
}
