import type { TransactionAdapter } from '../interfaces/transaction-adapter.interface.js';
import { checkClient, rejectManualCommit, type OrmAdapterOptions } from './adapter-utils.js';

interface Knex<Transaction> {
  transaction(work: (transaction: Transaction) => Promise<unknown>, options?: never): PromiseLike<unknown>;
  client: { pool?: { max?: number } };
}

interface KnexTransaction {
  raw(text: string, values: readonly unknown[]): PromiseLike<{ rowCount?: number; 0?: { affectedRows?: number } }>;
}

/** `ctx.transaction` passes a `Knex.Transaction`. */
export function fromKnex<Transaction>(
  knex: Knex<Transaction>,
  { poolSize, transactionOptions }: OrmAdapterOptions = {},
): TransactionAdapter<Transaction> {
  checkClient('fromKnex', knex, 'transaction', 'a Knex instance');
  return {
    poolSize: poolSize ?? knex.client.pool?.max,
    transactionOptions,
    handlesDisconnects: true,
    runTransaction: (work) => knex.transaction(work, { ...transactionOptions } as never),
    guard: (transaction, progress) => rejectManualCommit(transaction as object, progress),
    async execute(transaction, { fragments, values }) {
      const result = await (transaction as KnexTransaction).raw(fragments.join('?'), values);
      return result.rowCount ?? result[0]?.affectedRows ?? 0;
    },
  };
}
