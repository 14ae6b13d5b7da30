import type { TypeOrmModuleOptions } from '@nestjs/typeorm';
import { CreatePayments1798761600000 } from './payments/create-payments.migration.js';
import { LedgerEntry } from './payments/ledger-entry.entity.js';
import { Order } from './payments/order.entity.js';
import { Wallet } from './payments/wallet.entity.js';

/** Lists only the app's own tables. `WebhooksModule` migrates the webhook tables. */
export function getDatabaseOptions(url: string): TypeOrmModuleOptions {
  const schema = {
    entities: [Wallet, Order, LedgerEntry],
    migrations: [CreatePayments1798761600000],
    migrationsRun: true,
  };
  const [scheme] = url.split(':');
  if (scheme === 'mysql' || scheme === 'mariadb') return { ...schema, type: scheme, url, timezone: 'Z' };
  if (scheme === 'postgres' || scheme === 'postgresql') return { ...schema, type: 'postgres', url };
  if (scheme !== 'sqlite')
    throw new Error('DATABASE_URL must start with mysql://, mariadb://, postgres:// or sqlite:.');
  return { ...schema, type: 'better-sqlite3', database: url.slice('sqlite:'.length), enableWAL: true };
}
