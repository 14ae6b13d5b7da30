import type { EntityManager } from 'typeorm';
import type { TransactionAdapter, TransactionOpener } from '../interfaces/transaction-adapter.interface.js';
import { checkClient } from './adapter-utils.js';

interface TransactionHost {
  readonly tx: unknown;
  withTransaction(...args: never[]): Promise<unknown>;
}

/**
 * Opens the transaction through @nestjs-cls/transactional, so that services that use `host` write in it.
 * `adapter` is the one for the same ORM. Omit it for TypeORM.
 */
export function fromCls(host: TransactionHost): TransactionOpener;
export function fromCls<Transaction>(
  host: TransactionHost,
  adapter: TransactionAdapter<Transaction>,
): TransactionAdapter<Transaction>;
export function fromCls(host: TransactionHost, adapter?: TransactionAdapter): TransactionAdapter | TransactionOpener {
  checkClient('fromCls', host, 'withTransaction', 'a TransactionHost');
  const withTransaction = host.withTransaction.bind(host) as (...args: unknown[]) => Promise<unknown>;
  const runTransaction = (work: (transaction: never) => Promise<void>): Promise<unknown> =>
    withTransaction('REQUIRES_NEW', adapter?.transactionOptions ?? {}, () =>
      // When a transaction ends, `host.tx` reverts to the plain client, on which a timed-out callback would commit.
      // The inner call copies the context, in which `host.tx` stays the closed transaction.
      withTransaction(() => work(host.tx as never)),
    );
  if (!adapter) return runTransaction as (run: (manager: EntityManager) => Promise<void>) => Promise<unknown>;
  checkClient('fromCls', adapter, 'execute', "an ORM's adapter, such as fromPrisma(client)");
  return {
    runTransaction,
    execute: adapter.execute.bind(adapter),
    flush: adapter.flush?.bind(adapter),
    guard: adapter.guard?.bind(adapter),
    poolSize: adapter.poolSize,
    handlesDisconnects: adapter.handlesDisconnects,
    isAmbient: true,
  };
}
