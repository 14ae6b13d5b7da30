// Every use of TypeORM that has no public API. test/behaviour/typeorm-contract.test.ts fails when one stops working.
import type { DataSource, QueryRunner } from 'typeorm';

/** Records that exactly one transaction is open: its next commit or rollback is not that of a savepoint. */
export function markOutermostTransaction(runner: QueryRunner): void {
  Object.assign(runner, { isTransactionActive: true, transactionDepth: 1 });
}

/** TypeORM has one runner for SQLite. A second on the same connection distinguishes a handler's queries. */
export function createSqliteQueryRunner(app: DataSource): QueryRunner {
  const runner = new (app.createQueryRunner().constructor as new (driver: unknown) => QueryRunner)(app.driver);
  return Object.assign(runner, { manager: app.createEntityManager(runner) });
}

/** Records that the module has committed or rolled back its transaction. */
export function markTransactionEnded(runner: QueryRunner): void {
  Object.assign(runner, { isTransactionActive: false, transactionDepth: 0 });
}
