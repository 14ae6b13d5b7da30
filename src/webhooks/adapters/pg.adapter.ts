import type { EventEmitter } from 'node:events';
import type { AdapterOptions, DriverAdapter } from '../interfaces/transaction-adapter.interface.js';
import { checkClient, observeConnection } from './adapter-utils.js';

interface PgPool<Client> {
  /** Its last overload takes a callback, from which the client's type is inferred. */
  connect(callback: (error: never, client: Client | undefined, ...rest: never[]) => void): unknown;
  totalCount: number;
  options?: { max?: number };
}

type PoolClient = EventEmitter & { release(isDestroyed: boolean): void };

/** Without a listener, a lost connection is an uncaught exception. The next statement reports it instead. */
const ignoreError = (): void => undefined;

/** `ctx.transaction` passes a `PoolClient` of `pool`. */
export function fromPg<Client extends object>(
  pool: PgPool<Client>,
  options: AdapterOptions = {},
): DriverAdapter<Client> {
  checkClient('fromPg', pool, 'connect', 'a pg Pool');
  if (pool.totalCount === undefined) throw new TypeError('fromPg expects a pg Pool, not a Client.');
  return {
    dialect: 'postgres',
    poolSize: options.poolSize ?? pool.options?.max,
    async connect() {
      const client = await (pool.connect as () => Promise<Client & PoolClient>)();
      client.on('error', ignoreError);
      return {
        driverConnection: client,
        createTransaction: (observer) => observeConnection(client, observer),
        release(isDestroyed) {
          if (!isDestroyed) client.off('error', ignoreError);
          client.release(isDestroyed);
        },
      };
    },
  };
}
