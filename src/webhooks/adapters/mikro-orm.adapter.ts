import type { TransactionAdapter } from '../interfaces/transaction-adapter.interface.js';
import { checkClient, rejectManualCommit, type OrmAdapterOptions } from './adapter-utils.js';

interface SqlEntityManager {
  config: { get(key: 'pool'): { max?: number } | undefined };
  fork(): SqlEntityManager;
  transactional(work: (em: never) => Promise<void>, options: object): Promise<unknown>;
  flush(): Promise<void>;
  execute(text: string, values: readonly unknown[], method: 'run'): Promise<{ affectedRows: number }>;
}

/** `ctx.transaction` passes an `EntityManager` with an empty identity map. It is flushed when the callback returns. */
export function fromMikroOrm<EntityManager extends { flush(): unknown }>(
  orm: { em: EntityManager },
  { poolSize, transactionOptions }: OrmAdapterOptions = {},
): TransactionAdapter<EntityManager> {
  checkClient('fromMikroOrm', orm?.em, 'execute', 'a MikroORM instance with an SQL driver');
  const toSqlManager = (em: EntityManager): SqlEntityManager => em as unknown as SqlEntityManager;
  const root = toSqlManager(orm.em);
  return {
    poolSize: poolSize ?? root.config.get('pool')?.max,
    transactionOptions,
    handlesDisconnects: true,
    runTransaction: (work) => root.fork().transactional(work, { ...transactionOptions }),
    guard: rejectManualCommit,
    flush: (em) => toSqlManager(em).flush(),
    execute: async (em, { fragments, values }) =>
      (await toSqlManager(em).execute(fragments.join('?'), values, 'run')).affectedRows,
  };
}
