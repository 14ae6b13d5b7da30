import { AsyncLocalStorage } from 'node:async_hooks';
import type { EntitySubscriberInterface, QueryRunner } from 'typeorm';
import type { Connections } from '../database/database.js';
import { ManualCommitError, TransactionClosedError } from '../errors/transaction.errors.js';
import { StatementGuard } from './statement-guard.js';
import { isWriteStatement, splitStatements } from './statement-kinds.js';
import type { TransactionScope } from './transaction-scope.js';

const WRITE_OUTSIDE_TRANSACTION =
  'A write in the ctx.transaction() callback used a connection outside the transaction and would be repeated on ' +
  "retry. Use the callback's argument instead of an injected Repository or DataSource.";

interface RunnerEvent {
  queryRunner: QueryRunner;
}

type Wait = Promise<unknown> | undefined;

/** Watches the app's data source for queries that would break "committed exactly once". */
export class TransactionSubscriber implements EntitySubscriberInterface {
  /** `inCallback` distinguishes the handler's code from the statements around it. */
  private readonly context = new AsyncLocalStorage<{ scope: TransactionScope; inCallback: boolean }>();
  /** A query's end is reported from the driver's callback, where the async context can be another's. */
  private readonly guards = new WeakMap<QueryRunner, StatementGuard>();
  private readonly endHooks = new WeakMap<QueryRunner, () => Promise<unknown>>();
  /** SQLite only: the transaction that holds the shared connection. */
  private lockHolder?: { scope: TransactionScope; released: Promise<unknown> };

  constructor(private readonly connections: Connections) {}

  attachRunner(scope: TransactionScope, runner: QueryRunner): void {
    scope.runner = runner;
    this.guards.set(runner, new StatementGuard(this.connections, scope));
  }

  runInScope<T>(scope: TransactionScope, inCallback: boolean, work: () => T): T {
    return this.context.run({ scope, inCallback }, work);
  }

  /** Delays the app's other queries during `work`, since on SQLite they would join its transaction. */
  async lockConnection(scope: TransactionScope, work: () => Promise<void>): Promise<void> {
    const { promise: released, resolve: release } = Promise.withResolvers<void>();
    this.lockHolder = { scope, released };
    try {
      await this.runInScope(scope, false, work);
    } finally {
      this.lockHolder = undefined;
      release();
    }
  }

  /** Runs `hook` once the runner's outermost transaction has ended, before its connection returns to the pool. */
  registerEndHook(runner: QueryRunner, hook: () => Promise<unknown>): void {
    this.endHooks.set(runner, hook);
  }

  beforeQuery({ query, queryRunner }: RunnerEvent & { query: string }): Wait {
    const { name } = this.connections.dialect;
    const wait = this.checkAccess(queryRunner, () => splitStatements(name, query).some(isWriteStatement));
    const guardWait = this.guards.get(queryRunner)?.beforeStatement(query);
    return wait ?? guardWait;
  }

  afterQuery({ error, queryRunner }: RunnerEvent & { error?: unknown }): Wait {
    return this.guards.get(queryRunner)?.afterStatement(error);
  }

  beforeTransactionStart({ queryRunner }: RunnerEvent): Wait {
    const { scope, inCallback } = this.context.getStore() ?? {};
    // The `transaction` option acquires its own runner, and this hook is the first to receive it.
    if (scope && !inCallback && !scope.session && !scope.runner) this.attachRunner(scope, queryRunner);
    return this.checkAccess(queryRunner, () => true);
  }

  afterTransactionStart({ queryRunner }: RunnerEvent): void {
    const scope = this.guards.get(queryRunner)?.scope;
    if (scope?.isCallbackRunning) scope.savepointCount++;
  }

  beforeTransactionCommit({ queryRunner }: RunnerEvent): void {
    const { scope, inCallback } = this.context.getStore() ?? {};
    if (inCallback && scope?.runner === queryRunner && scope.savepointCount === 0) throw new ManualCommitError();
  }

  beforeTransactionRollback(event: RunnerEvent): void {
    this.beforeTransactionCommit(event);
  }

  afterTransactionCommit({ queryRunner }: RunnerEvent): Wait {
    const scope = this.guards.get(queryRunner)?.scope;
    if (scope?.isCallbackRunning) scope.savepointCount--;
    if (queryRunner.isTransactionActive) return undefined;
    this.guards.delete(queryRunner);
    const hook = this.endHooks.get(queryRunner);
    this.endHooks.delete(queryRunner);
    return hook?.();
  }

  afterTransactionRollback(event: RunnerEvent): Wait {
    return this.afterTransactionCommit(event);
  }

  private checkAccess(runner: QueryRunner, isWrite: () => boolean): Wait {
    const { scope, inCallback } = this.context.getStore() ?? {};
    if (scope && inCallback) {
      if (runner !== scope.runner) {
        if ((scope.isCallbackRunning || scope.termination || scope.stopReason) && isWrite())
          throw new Error(WRITE_OUTSIDE_TRANSACTION);
      } else if (!scope.isCallbackRunning) throw new TransactionClosedError();
      else if (scope.rollbackError) throw scope.rollbackError;
    }
    return this.lockHolder && this.lockHolder.scope !== scope ? this.lockHolder.released : undefined;
  }
}
