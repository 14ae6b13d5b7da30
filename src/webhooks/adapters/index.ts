export type {
  AdapterOptions,
  AdapterStatement,
  DriverAdapter,
  TransactionAdapter,
  TransactionOf,
  TransactionProgress,
} from '../interfaces/transaction-adapter.interface.js';
export { fromCls } from './cls.adapter.js';
export { fromDrizzle } from './drizzle.adapter.js';
export { fromKnex } from './knex.adapter.js';
export { fromKysely } from './kysely.adapter.js';
export { fromMikroOrm } from './mikro-orm.adapter.js';
export { fromMysql2 } from './mysql2.adapter.js';
export { fromPg } from './pg.adapter.js';
export { fromPrisma } from './prisma.adapter.js';
export { fromSequelize } from './sequelize.adapter.js';
export { WEBHOOK_TABLES } from './webhook-tables.js';
