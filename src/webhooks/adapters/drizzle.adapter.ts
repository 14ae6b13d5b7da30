import type { EventEmitter } from 'node:events';
import { SECOND } from '../common/time.js';
import { TransactionClosedError } from '../errors/transaction.errors.js';
import type { TransactionAdapter, TransactionProgress } from '../interfaces/transaction-adapter.interface.js';
import { checkClient, type OrmAdapterOptions } from './adapter-utils.js';

interface DrizzleDatabase<Transaction> {
  transaction(work: (transaction: Transaction) => Promise<unknown>, options?: never): PromiseLike<unknown>;
  $client?: unknown;
}

/** The pools of pg, postgres.js and mysql2, the last with its promise and its callback API. */
interface Pool extends EventEmitter {
  totalCount?: number;
  options?: { max?: number };
  pool?: Pool;
  config?: { connectionLimit?: number };
}

/** Not public in Drizzle. The conformance suite fails when it changes. */
interface Session {
  prepareQuery(query: { sql: string }, ...rest: unknown[]): { execute(...args: unknown[]): Promise<unknown> };
}

interface DrizzleTransaction {
  session: Session;
  execute(query: unknown): PromiseLike<{ rowCount?: number; count?: number; 0?: { affectedRows?: number } }>;
}

type PgClient = EventEmitter & { release(error: Error): void };

const guardedEmitters = new WeakSet<EventEmitter>();

/**
 * Drizzle does not listen for errors on a pg client in use, so a lost connection would be an uncaught exception.
 * It also does not release a client whose BEGIN fails, which would shrink the pool permanently.
 */
function handlePgDisconnects(pool: Pool): void {
  if (guardedEmitters.has(pool)) return;
  guardedEmitters.add(pool);
  const checkedOutClients = new WeakSet<PgClient>();
  pool.on('error', () => undefined);
  pool.on('release', (_error, client: PgClient) => checkedOutClients.delete(client));
  pool.on('acquire', (client: PgClient) => {
    checkedOutClients.add(client);
    if (guardedEmitters.has(client)) return;
    guardedEmitters.add(client);
    client.on('error', (error: Error) => {
      setTimeout(() => checkedOutClients.has(client) && client.release(error), SECOND).unref();
    });
  });
}

/** True while `execute` builds one of the module's own statements, which Drizzle does synchronously. */
let isPreparingOwnStatement = false;

/** Drizzle lets a finished transaction use its connection, so a timed-out callback's next write would commit. */
function rejectLateStatements({ session }: DrizzleTransaction, progress: TransactionProgress): void {
  const prepareQuery = session.prepareQuery.bind(session);
  session.prepareQuery = (query, ...rest) => {
    const prepared = prepareQuery(query, ...rest);
    if (isPreparingOwnStatement || (progress.phase === 'end' && /^(commit|rollback)$/.test(query.sql))) return prepared;
    const execute = prepared.execute.bind(prepared);
    prepared.execute = (...args) =>
      progress.phase === 'callback' ? execute(...args) : Promise.reject(new TransactionClosedError());
    return prepared;
  };
}

/** `ctx.transaction` passes Drizzle's transaction. `sql` is the template tag that drizzle-orm exports. */
export function fromDrizzle<Transaction>(
  db: DrizzleDatabase<Transaction>,
  sql: (fragments: TemplateStringsArray, ...values: never[]) => unknown,
  { poolSize, transactionOptions }: OrmAdapterOptions = {},
): TransactionAdapter<Transaction> {
  checkClient('fromDrizzle', db, 'transaction', 'a Drizzle database');
  if (typeof sql !== 'function') throw new TypeError('fromDrizzle expects `sql` from drizzle-orm as second argument.');
  const pool = db.$client as Pool | undefined;
  if (pool?.totalCount !== undefined) handlePgDisconnects(pool);
  return {
    poolSize: poolSize ?? pool?.options?.max ?? ((pool?.pool ?? pool)?.config?.connectionLimit || undefined),
    transactionOptions,
    handlesDisconnects: true,
    runTransaction: (work) => db.transaction(work, transactionOptions as never),
    guard(transaction, progress) {
      if ((transaction as DrizzleTransaction).session === (db as unknown as DrizzleTransaction).session) {
        throw new Error('fromDrizzle needs a database on a pool: on one connection, transactions would overlap.');
      }
      rejectLateStatements(transaction as DrizzleTransaction, progress);
    },
    async execute(transaction, { fragments, values }) {
      let pending: ReturnType<DrizzleTransaction['execute']>;
      isPreparingOwnStatement = true;
      try {
        pending = (transaction as DrizzleTransaction).execute(sql(fragments, ...(values as never[])));
      } finally {
        isPreparingOwnStatement = false;
      }
      const result = await pending;
      return result.rowCount ?? result.count ?? result[0]?.affectedRows ?? 0;
    },
  };
}
