import { MAX_TIMER_MS } from '../common/time.js';
import type { TransactionAdapter } from '../interfaces/transaction-adapter.interface.js';
import { checkClient, type OrmAdapterOptions } from './adapter-utils.js';

interface Prisma7Client<Transaction> {
  $transaction(work: (transaction: Transaction) => Promise<unknown>, options?: never): PromiseLike<unknown>;
  $executeRawUnsafe: unknown;
}

interface Prisma7Transaction {
  $executeRawUnsafe(text: string, ...values: readonly unknown[]): PromiseLike<number>;
}

interface Prisma8Client<Transaction> {
  transaction(work: (transaction: Transaction) => Promise<unknown>, options?: never): PromiseLike<unknown>;
  raw: unknown;
}

interface Prisma8Transaction {
  raw: {
    sql(fragments: TemplateStringsArray, ...values: readonly unknown[]): { affectedCount(): { build(): unknown } };
  };
  execute(plan: unknown): PromiseLike<{ affectedRows: number }>;
}

function fromPrisma7<Transaction>(
  client: Prisma7Client<Transaction>,
  options: OrmAdapterOptions,
): TransactionAdapter<Transaction> {
  // Prisma's own limits are 5 s and 2 s. The handler's `timeoutMs` and the module's start timeout replace them.
  const transactionOptions = { timeout: MAX_TIMER_MS, maxWait: MAX_TIMER_MS, ...options.transactionOptions };
  return {
    poolSize: options.poolSize,
    transactionOptions,
    handlesDisconnects: true,
    runTransaction: (work) => client.$transaction(work, transactionOptions as never),
    execute: (transaction, { text, values }) => (transaction as Prisma7Transaction).$executeRawUnsafe(text, ...values),
  };
}

function fromPrisma8<Transaction>(
  client: Prisma8Client<Transaction>,
  { poolSize, transactionOptions }: OrmAdapterOptions,
): TransactionAdapter<Transaction> {
  checkClient('fromPrisma', client, 'transaction', 'a Prisma client');
  return {
    poolSize,
    transactionOptions,
    handlesDisconnects: true,
    runTransaction: (work) => client.transaction(work, transactionOptions as never),
    async execute(transaction, { fragments, values }) {
      const prisma = transaction as Prisma8Transaction;
      const statement = prisma.raw.sql(fragments, ...values);
      return (await prisma.execute(statement.affectedCount().build())).affectedRows;
    },
  };
}

/** `ctx.transaction` passes Prisma's interactive transaction client. */
export function fromPrisma<Transaction>(
  client: Prisma7Client<Transaction> | Prisma8Client<Transaction>,
  options: OrmAdapterOptions = {},
): TransactionAdapter<Transaction> {
  return (client as Partial<Prisma7Client<Transaction>> | undefined)?.$transaction
    ? fromPrisma7(client as Prisma7Client<Transaction>, options)
    : fromPrisma8(client as Prisma8Client<Transaction>, options);
}
