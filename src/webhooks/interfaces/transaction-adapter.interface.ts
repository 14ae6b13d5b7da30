import type { EntityManager } from 'typeorm';

/**
 * Declares the type of the argument that `ctx.transaction` passes, for the whole app:
 * `declare module 'nestjs-webhook-inbox' { interface WebhookTypes { transaction: Prisma.TransactionClient } }`.
 */
export interface WebhookTypes {}

/** The type declared in `WebhookTypes`, and otherwise TypeORM's `EntityManager`. */
export type WebhookTransaction = WebhookTypes extends { transaction: infer Transaction } ? Transaction : EntityManager;

/** One statement, in the two forms that ORMs accept. */
export interface AdapterStatement {
  readonly dialect: 'postgres' | 'mysql';
  /** With the driver's placeholders: `$1` on PostgreSQL, `?` on MySQL and MariaDB. */
  readonly text: string;
  /** The text around the placeholders, as a tagged template receives it. */
  readonly fragments: TemplateStringsArray;
  readonly values: readonly unknown[];
}

export interface TransactionProgress {
  /** `callback`: the handler's code runs. `fence`: only the module sends statements. `end`: the ORM commits or rolls back. */
  readonly phase: 'callback' | 'fence' | 'end';
}

export interface AdapterOptions {
  /** The size of the ORM's connection pool. Handlers use at most four fifths of it. Default: detected, or 10. */
  poolSize?: number;
}

/** Lets `ctx.transaction` run in a transaction that the app's ORM opens. */
export interface TransactionAdapter<Transaction = unknown> {
  /** Opens a new transaction. Commits when `work` resolves. Rolls back and rejects when `work` rejects. */
  runTransaction(work: (transaction: Transaction) => Promise<void>): PromiseLike<unknown>;
  /** Runs `statement` in `transaction`, and returns the number of rows that it changed. */
  execute(transaction: Transaction, statement: AdapterStatement): PromiseLike<number>;
  /** Sends the writes that the ORM has buffered. Called after the handler's callback. */
  flush?(transaction: Transaction): PromiseLike<unknown>;
  /** Called first. For an ORM that would let the callback end `transaction`, or use it after it has ended. */
  guard?(transaction: Transaction, progress: TransactionProgress): void;
  /** The options that `runTransaction` passes to the ORM. `fromCls` passes them too. */
  readonly transactionOptions?: object;
  readonly poolSize?: number;
  /** True if the app's services join the transaction without receiving it, so the callback needs no parameter. */
  readonly isAmbient?: boolean;
  /** True if the ORM survives the server closing a connection in use. Read-only PostgreSQL connections are then closed. */
  readonly handlesDisconnects?: boolean;
}

/** Inspects the statements that the handler's callback sends. */
export interface StatementObserver {
  /** Throws if `text` must not be sent. Otherwise send it once the returned promise, if any, has resolved. */
  beforeStatement(text: string): Promise<unknown> | undefined;
  afterStatement(error: unknown): Promise<unknown> | undefined;
}

export interface DriverConnection<Transaction> {
  /** A pg client, or a connection of mysql2's callback API. */
  readonly driverConnection: unknown;
  /** Returns the callback's argument for one transaction. */
  createTransaction(observer: StatementObserver): Transaction;
  release(isDestroyed: boolean): unknown;
}

/** A driver's pool. The module sends BEGIN and COMMIT itself, which lets the fence share a round trip with COMMIT. */
export interface DriverAdapter<Transaction = unknown> {
  readonly dialect: 'postgres' | 'mysql';
  readonly poolSize?: number;
  connect(): Promise<DriverConnection<Transaction>>;
}

/** Opens a TypeORM transaction, and calls `run` with its manager. */
export type TransactionOpener = (run: (manager: EntityManager) => Promise<void>) => Promise<unknown>;

export type TransactionOption = TransactionAdapter | DriverAdapter | TransactionOpener;

/** The type of the callback's argument with `Adapter`, such as `TransactionOf<ReturnType<typeof createAdapter>>`. */
export type TransactionOf<Adapter> =
  Adapter extends DriverAdapter<infer Transaction>
    ? Transaction
    : Adapter extends TransactionAdapter<infer Transaction>
      ? Transaction
      : EntityManager;
