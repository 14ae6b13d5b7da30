import type { DataSource } from 'typeorm';
import type { DriverAdapter } from '../interfaces/transaction-adapter.interface.js';
import type { ConnectionSource } from './driver-backend.js';
import { StatementGuard } from './statement-guard.js';
import type { BackendContext } from './transaction-backend.js';
import { createSqliteQueryRunner, markOutermostTransaction, markTransactionEnded } from './typeorm-internals.js';

export function getTypeOrmPoolSize({ options }: DataSource): number | undefined {
  const extra = options.extra as { connectionLimit?: number; max?: number } | undefined;
  return extra?.connectionLimit ?? extra?.max ?? (options as { poolSize?: number }).poolSize;
}

export function createTypeOrmSource(app: DataSource, { connections, subscriber }: BackendContext): ConnectionSource {
  return {
    isolationLevel: app.options.isolationLevel,
    // These hooks receive the query runner, and their queries would join the next event's transaction.
    canChain: () =>
      app.subscribers.every(
        (other) => other === subscriber || !('afterTransactionCommit' in other || 'beforeTransactionStart' in other),
      ),
    async connect() {
      const isSqlite = connections.dialect.name === 'sqlite';
      const runner = isSqlite ? createSqliteQueryRunner(app) : app.createQueryRunner('master');
      return {
        driverConnection: (await runner.connect()) as unknown,
        createTransaction(scope) {
          subscriber.attachRunner(scope, runner);
          markOutermostTransaction(runner);
          return runner.manager;
        },
        notify(event) {
          if (event === 'AfterTransactionCommit' || event === 'AfterTransactionRollback') markTransactionEnded(runner);
          // Alone, the module's subscriber has nothing to do for a transaction that the module itself starts.
          return app.subscribers.length > 1 || isSqlite ? runner.broadcaster.broadcast(event) : undefined;
        },
        release: () => runner.release(),
      };
    },
  };
}

export function createDriverSource(adapter: DriverAdapter, { connections }: BackendContext): ConnectionSource {
  return {
    canChain: () => true,
    async connect() {
      const connection = await adapter.connect();
      return {
        driverConnection: connection.driverConnection,
        createTransaction: (scope) => connection.createTransaction(new StatementGuard(connections, scope, true)),
        release: (isDestroyed) => connection.release(isDestroyed),
      };
    },
  };
}
