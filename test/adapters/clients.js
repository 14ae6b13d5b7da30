// Connects each ORM as an app would. Plain JavaScript, so that Jest, the fault run and the benchmark can all load it.
// Each function returns { client, transaction, query, close }. `query` takes a transaction or `client`, and returns rows.
import { Socket } from 'node:net';

const isPostgres = (url) => url.startsWith('postgres');
const ignoreError = () => {};

/** The `stream` option of pg and mysql2 with the socket timeout that docs/orms.md recommends. */
function buildStreamOption(url, timeoutMs) {
  const { hostname, port } = new URL(url);
  const stream = () => {
    const socket = new Socket().setNoDelay();
    socket.setTimeout(timeoutMs, () => socket.destroy(new Error('The database connection timed out.')));
    return isPostgres(url) ? socket : socket.connect(Number(port), hostname);
  };
  return timeoutMs ? { stream } : {};
}

async function createPool(url, poolSize, options) {
  if (!isPostgres(url)) {
    return (await import('mysql2/promise')).createPool({ uri: url, connectionLimit: poolSize, ...options });
  }
  const { Pool } = (await import('pg')).default;
  return new Pool({ connectionString: url, max: poolSize, ...options });
}

async function connectPrisma({ fromPrisma }, url, poolSize, socketTimeout) {
  const { PrismaClient } = await import(`./generated/${isPostgres(url) ? 'postgresql' : 'mysql'}/client/client.ts`);
  const { hostname: host, port, username: user, password, pathname } = new URL(url);
  const mariadbOptions = { host, port: Number(port), user, password, database: pathname.slice(1) };
  const adapter = isPostgres(url)
    ? new (await import('@prisma/adapter-pg')).PrismaPg({
        connectionString: url,
        max: poolSize,
        ...buildStreamOption(url, socketTimeout),
      })
    : new (await import('@prisma/adapter-mariadb')).PrismaMariaDb({
        ...mariadbOptions,
        connectionLimit: poolSize,
        socketTimeout,
      });
  const client = new PrismaClient({ adapter });
  return {
    client,
    transaction: fromPrisma(client, { poolSize }),
    query: (tx, text) => tx.$queryRawUnsafe(text),
    increment: (tx, name) => tx.counter.updateMany({ where: { name }, data: { amount: { increment: 1 } } }),
    close: () => client.$disconnect(),
  };
}

async function connectPrisma8({ fromPrisma }, url, poolSize) {
  const { defineContract, postgres15, postgresDriver } = await import('@prisma/orm-postgres/contract-builder');
  const { default: postgres } = await import('@prisma/orm-postgres/runtime');
  const contract = defineContract({ requiredCapabilities: [...postgres15, ...postgresDriver] }, () => ({ models: {} }));
  const client = postgres({ contract, url, poolOptions: { max: poolSize }, log: { info() {}, warn() {}, error() {} } });
  return {
    client,
    transaction: fromPrisma(client, { poolSize }),
    query: (tx, text) => tx.execute(tx.raw.sql([text]).affectedCount().build()),
    close: () => client.close(),
  };
}

async function connectDrizzle({ fromDrizzle }, url, poolSize, socketTimeout) {
  const { sql } = await import('drizzle-orm');
  const { drizzle } = await (isPostgres(url) ? import('drizzle-orm/node-postgres') : import('drizzle-orm/mysql2'));
  const client = drizzle({ client: await createPool(url, poolSize, buildStreamOption(url, socketTimeout)) });
  return {
    client,
    transaction: fromDrizzle(client, sql),
    query: (tx, text) => tx.execute(sql.raw(text)).then((result) => result.rows ?? result[0]),
    close: () => client.$client.end(),
  };
}

async function connectDrizzlePostgresJs({ fromDrizzle }, url, poolSize) {
  const { sql } = await import('drizzle-orm');
  const { drizzle } = await import('drizzle-orm/postgres-js');
  const client = drizzle({ connection: { url, max: poolSize, onnotice: ignoreError } });
  return {
    client,
    transaction: fromDrizzle(client, sql),
    query: (tx, text) => tx.execute(sql.raw(text)),
    close: () => client.$client.end({ timeout: 0 }),
  };
}

async function connectKysely({ fromKysely }, url, poolSize) {
  const { Kysely, MysqlDialect, PostgresDialect, sql } = await import('kysely');
  const pool = await createPool(url, poolSize);
  if (isPostgres(url)) pool.on('error', ignoreError).on('connect', (client) => client.on('error', ignoreError));
  const dialect = isPostgres(url) ? new PostgresDialect({ pool }) : new MysqlDialect({ pool: pool.pool });
  const client = new Kysely({ dialect });
  return {
    client,
    transaction: fromKysely(client, { poolSize }),
    query: async (tx, text) => (await sql.raw(text).execute(tx)).rows,
    close: () => client.destroy(),
  };
}

async function connectKnex({ fromKnex }, url, poolSize) {
  const { default: knex } = await import('knex');
  const client = knex({
    client: isPostgres(url) ? 'pg' : 'mysql2',
    connection: url.replace(/^mariadb/, 'mysql'),
    pool: { min: 0, max: poolSize },
    log: { warn: ignoreError },
  });
  return {
    client,
    transaction: fromKnex(client),
    query: (tx, text) => tx.raw(text).then((result) => result.rows ?? result[0]),
    close: () => client.destroy(),
  };
}

async function connectSequelize({ fromSequelize }, url, poolSize) {
  const { Sequelize } = await import('sequelize');
  const client = new Sequelize(url.replace(/^mariadb/, 'mysql'), { logging: false, pool: { max: poolSize } });
  return {
    client,
    transaction: fromSequelize(client),
    query: async (tx, text) => (await client.query(text, { transaction: tx === client ? undefined : tx }))[0],
    close: () => client.close(),
  };
}

async function connectMikroOrm({ fromMikroOrm }, url, poolSize) {
  const driver = isPostgres(url) ? 'postgresql' : url.split(':')[0];
  const { MikroORM, EntitySchema } = await import(`@mikro-orm/${driver}`);
  const properties = { name: { type: 'string', primary: true }, amount: { type: 'integer' } };
  const Counter = new EntitySchema({ name: 'Counter', tableName: 'webhook_conformance', properties });
  const orm = await MikroORM.init({
    clientUrl: url,
    entities: [Counter],
    pool: { max: poolSize },
    logger: ignoreError,
  });
  return {
    client: orm.em.fork(),
    Counter,
    transaction: fromMikroOrm(orm),
    query: (em, text) => em.execute(text),
    close: () => orm.close(true),
  };
}

async function connectDriver({ fromPg, fromMysql2 }, url, poolSize, _socketTimeout, options) {
  const client = await createPool(url, poolSize, options);
  if (isPostgres(url)) client.on('error', ignoreError);
  return {
    client,
    transaction: isPostgres(url) ? fromPg(client) : fromMysql2(client),
    query: (tx, text) => tx.query(text).then((result) => result.rows ?? result[0]),
    close: () => client.end(),
  };
}

/** Writes go through `host.tx`, as those of the app's services do. */
async function connectPrismaWithCls(adapters, url, poolSize) {
  const { TransactionHost } = await import('@nestjs-cls/transactional');
  const { TransactionalAdapterPrisma } = await import('@nestjs-cls/transactional-adapter-prisma');
  const prisma = await connectPrisma(adapters, url, poolSize);
  const host = new TransactionHost(new TransactionalAdapterPrisma({}).optionsFactory(prisma.client));
  return {
    ...prisma,
    transaction: adapters.fromCls(host, prisma.transaction),
    increment: (_tx, name) => prisma.increment(host.tx, name),
  };
}

const ALL_SERVERS = ['postgres', 'mysql', 'mariadb'];

export const ORMS = {
  prisma: { connect: connectPrisma, backends: ALL_SERVERS },
  'prisma 8': { connect: connectPrisma8, backends: ['postgres'] },
  'prisma with cls': { connect: connectPrismaWithCls, backends: ['postgres', 'mysql'] },
  drizzle: { connect: connectDrizzle, backends: ALL_SERVERS },
  'drizzle on postgres.js': { connect: connectDrizzlePostgresJs, backends: ['postgres'] },
  kysely: { connect: connectKysely, backends: ALL_SERVERS },
  knex: { connect: connectKnex, backends: ALL_SERVERS },
  sequelize: { connect: connectSequelize, backends: ALL_SERVERS },
  'mikro-orm': { connect: connectMikroOrm, backends: ALL_SERVERS },
  pg: { connect: connectDriver, backends: ['postgres'] },
  mysql2: { connect: connectDriver, backends: ['mysql', 'mariadb'] },
  'mysql2 with multipleStatements': {
    connect: (adapters, url, poolSize) =>
      connectDriver(adapters, url, poolSize, undefined, { multipleStatements: true }),
    backends: ['mysql', 'mariadb'],
  },
};

export const listOrms = (backend) => Object.keys(ORMS).filter((name) => ORMS[name].backends.includes(backend));

/** `adapters` is the module under test, which each caller compiles in its own way. Prisma and Drizzle use `socketTimeout`. */
export const connectOrm = (name, adapters, url, poolSize = 10, socketTimeout) =>
  ORMS[name].connect(adapters, url, poolSize, socketTimeout);
