import type { AdapterOptions, TransactionAdapter } from '../interfaces/transaction-adapter.interface.js';
import { checkClient } from './adapter-utils.js';

interface TransactionBuilder<Transaction> {
  setIsolationLevel(level: never): TransactionBuilder<Transaction>;
  execute(work: (transaction: Transaction) => Promise<unknown>): PromiseLike<unknown>;
}

interface KyselyTransaction {
  withoutPlugins(): { executeQuery(query: object): PromiseLike<{ numAffectedRows?: bigint }> };
}

export interface KyselyAdapterOptions extends AdapterOptions {
  transactionOptions?: { isolationLevel?: string };
}

/** `ctx.transaction` passes Kysely's `Transaction`. */
export function fromKysely<Transaction>(
  db: { transaction(): TransactionBuilder<Transaction> },
  { poolSize, transactionOptions }: KyselyAdapterOptions = {},
): TransactionAdapter<Transaction> {
  checkClient('fromKysely', db, 'transaction', 'a Kysely instance');
  const level = transactionOptions?.isolationLevel as never;
  return {
    poolSize,
    transactionOptions,
    runTransaction: (work) => (level ? db.transaction().setIsolationLevel(level) : db.transaction()).execute(work),
    async execute(transaction, { text, values }) {
      // The value of Kysely's `CompiledQuery.raw(text, values)`.
      const query = { kind: 'RawNode', sqlFragments: [text], parameters: [] };
      const compiled = { sql: text, parameters: values, query, queryId: { queryId: 'webhook-inbox' } };
      const result = await (transaction as KyselyTransaction).withoutPlugins().executeQuery(compiled);
      return Number(result.numAffectedRows ?? 0);
    },
  };
}
