import type { TransactionAdapter } from '../interfaces/transaction-adapter.interface.js';
import { checkClient, rejectManualCommit, type OrmAdapterOptions } from './adapter-utils.js';

interface Sequelize<Transaction> {
  /** Its last overload returns the transaction, from which the type is inferred. */
  transaction(options?: never): PromiseLike<Transaction>;
  query(text: string, options: never): PromiseLike<unknown>;
  config: { pool?: { max?: number } };
}

type RunManaged<Transaction> = (options: object, work: (transaction: Transaction) => Promise<void>) => Promise<unknown>;

const DEFAULT_POOL_SIZE = 5;

/** `ctx.transaction` passes Sequelize's `Transaction`. Give it to each query as its `transaction` option. */
export function fromSequelize<Transaction>(
  sequelize: Sequelize<Transaction>,
  { poolSize, transactionOptions }: OrmAdapterOptions = {},
): TransactionAdapter<Transaction> {
  checkClient('fromSequelize', sequelize, 'transaction', 'a Sequelize instance');
  return {
    poolSize: poolSize ?? sequelize.config.pool?.max ?? DEFAULT_POOL_SIZE,
    transactionOptions,
    handlesDisconnects: true,
    runTransaction: (work) =>
      (sequelize.transaction as unknown as RunManaged<Transaction>)({ ...transactionOptions }, work),
    // After a MySQL deadlock Sequelize calls rollback(), which would release the connection with the module's settings.
    guard: (transaction, progress) => rejectManualCommit(transaction as object, progress),
    async execute(transaction, { fragments, values }) {
      // It also marks the transaction as finished, and would reject the statements that restore those settings.
      Object.assign(transaction as object, { finished: undefined });
      // With `bind`, mysql2 would keep a prepared statement on the server for each event.
      const options = { transaction, replacements: values.length > 0 ? values : undefined, type: 'BULKUPDATE' };
      return Number(await sequelize.query(fragments.join('?'), options as never));
    },
  };
}
