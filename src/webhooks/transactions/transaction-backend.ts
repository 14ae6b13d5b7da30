import type { Connections } from '../database/database.js';
import type { Fence } from '../database/sql.js';
import type { TransactionMonitor } from './transaction-monitor.js';
import { LeaseLostError, type TransactionScope } from './transaction-scope.js';
import type { TransactionSubscriber } from './transaction-subscriber.js';

/** Runs the handler's callback with `transaction`, then the watermark upserts. */
export type TransactionBody = (transaction: unknown) => Promise<void>;

/** Opens, fences and ends transactions for one form of the `transaction` option. */
export interface TransactionBackend {
  /** Begins, awaits `body`, sends `fence` and commits. Rolls back and rejects if any of them fails. */
  runTransaction(scope: TransactionScope, body: TransactionBody, fence: Fence): Promise<void>;
  releaseConnections?(): Promise<void>;
}

export interface BackendContext {
  connections: Connections;
  monitor: TransactionMonitor;
  subscriber: TransactionSubscriber;
  leaseMs: number;
}

export async function sendFence(scope: TransactionScope, { statement, rowCount }: Fence): Promise<void> {
  if ((await scope.send(statement)).affected !== rowCount) throw new LeaseLostError();
}
