export class ManualCommitError extends Error {
  override name = 'ManualCommitError';

  constructor() {
    super(
      'ctx.transaction() commits by itself when its callback returns, and rolls back when it throws. The callback must ' +
        'not run COMMIT, ROLLBACK, BEGIN or, on MySQL and MariaDB, a statement that commits implicitly, such as DDL.',
    );
  }
}

export class TransactionClosedError extends Error {
  override name = 'TransactionClosedError';

  constructor() {
    super("The argument of ctx.transaction()'s callback was used after its transaction ended. Await every query.");
  }
}
