import type { EntityManager } from 'typeorm';
import { Sql, type Fence } from '../database/sql.js';
import type { TransactionOpener } from '../interfaces/transaction-adapter.interface.js';
import { DriverSession } from './driver-session.js';
import {
  sendFence,
  type BackendContext,
  type TransactionBackend,
  type TransactionBody,
} from './transaction-backend.js';
import type { TransactionScope } from './transaction-scope.js';
import { markOutermostTransaction } from './typeorm-internals.js';

/** Runs in a TypeORM transaction that the function form of the `transaction` option opens and ends. */
export class OpenerBackend implements TransactionBackend {
  constructor(
    private readonly opener: TransactionOpener,
    private readonly context: BackendContext,
  ) {}

  async runTransaction(scope: TransactionScope, body: TransactionBody, fence: Fence): Promise<void> {
    const { connections, subscriber } = this.context;
    let isApplied = false;
    const timer = scope.startTimeout(1 / 6, 'the `transaction` option');
    const run = async (manager: EntityManager): Promise<void> => {
      clearTimeout(timer);
      await this.runInTransaction(scope, manager, () => body(manager).then(() => sendFence(scope, fence)));
      isApplied = true;
    };
    try {
      await scope.raceAbort(subscriber.runInScope(scope, false, async () => this.opener(run)));
    } catch (error) {
      // With a statement pending, the opener still holds the connection and would wait for it indefinitely.
      if (scope.abortReason && scope.pendingStatementCount > 0 && scope.runner) {
        scope.session ??= new DriverSession(connections, await scope.runner.connect());
        await scope.terminate();
      }
      throw error;
    } finally {
      clearTimeout(timer);
    }
    if (!isApplied) throw new Error('The transaction option must await run, and let its errors propagate.');
  }

  private async runInTransaction(
    scope: TransactionScope,
    manager: EntityManager,
    work: () => Promise<void>,
  ): Promise<void> {
    const { connections, subscriber, monitor, leaseMs } = this.context;
    const runner = manager?.queryRunner;
    if (!runner?.isTransactionActive) {
      throw new Error('The transaction option must call run with the EntityManager of an open transaction.');
    }
    if (scope.abortReason) throw scope.abortReason;
    const session = new DriverSession(connections, await runner.connect());
    scope.session = session;
    subscriber.attachRunner(scope, runner);
    const { set, undo } = connections.dialect.buildIdleTimeout(leaseMs) ?? {};
    if (undo) subscriber.registerEndHook(runner, () => scope.send(new Sql(undo)).catch(() => scope.terminate()));
    let hasStarted = false;
    try {
      await session.prepare(scope, [set]);
      monitor.addScope(scope);
      hasStarted = true;
      await work();
    } catch (error) {
      if (!hasStarted || scope.stopReason || scope.savepointCount !== 0 || connections.dialect.isReadOnly(error)) {
        // Otherwise the rollback that follows would stop at a savepoint, and leave the transaction open.
        markOutermostTransaction(runner);
        // A rollback would queue behind the statement that the callback is blocked in.
        await scope.terminate();
      }
      throw error;
    }
  }
}
