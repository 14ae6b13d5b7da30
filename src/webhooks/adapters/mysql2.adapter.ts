import type { AdapterOptions, DriverAdapter } from '../interfaces/transaction-adapter.interface.js';
import { checkClient, observeConnection } from './adapter-utils.js';

interface Mysql2Pool<Connection> {
  getConnection(): Promise<Connection>;
  pool: { config: { connectionLimit?: number } };
}

/** `ctx.transaction` passes a `PoolConnection` of `pool`, which is from mysql2/promise. */
export function fromMysql2<Connection extends { connection: unknown; release(): void }>(
  pool: Mysql2Pool<Connection>,
  options: AdapterOptions = {},
): DriverAdapter<Connection> {
  checkClient('fromMysql2', pool?.pool, 'getConnection', 'a pool from mysql2/promise, or pool.promise()');
  return {
    dialect: 'mysql',
    // A `connectionLimit` of 0 means no limit.
    poolSize: options.poolSize ?? (pool.pool.config.connectionLimit || undefined),
    async connect() {
      const connection = await pool.getConnection();
      return {
        driverConnection: connection.connection,
        createTransaction: (observer) => observeConnection(connection, observer),
        release: () => connection.release(),
      };
    },
  };
}
