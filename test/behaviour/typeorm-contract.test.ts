import { DataSource } from 'typeorm';
import {
  createSqliteQueryRunner,
  markOutermostTransaction,
} from '../../src/webhooks/transactions/typeorm-internals.js';
import { backend, createTestDatabase, Effect, registerCleanup } from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';

async function openDataSource() {
  const options = { ...getConnectionOptions(await createTestDatabase()), entities: [Effect], synchronize: true };
  const dataSource = await new DataSource(options).initialize();
  registerCleanup(() => dataSource.destroy());
  return dataSource;
}

test('after markOutermostTransaction, TypeORM nests with savepoints and rolls back the whole transaction', async () => {
  const runner = (await openDataSource()).createQueryRunner();
  registerCleanup(() => runner.release());
  await runner.query('BEGIN');
  markOutermostTransaction(runner);
  await runner.manager.transaction((nested) => nested.insert(Effect, { name: 'nested' }));
  await runner.startTransaction();
  markOutermostTransaction(runner);
  await runner.rollbackTransaction();
  expect([runner.isTransactionActive, await runner.manager.count(Effect)]).toEqual([false, 0]);
});

if (backend === 'sqlite') {
  test('a second SQLite runner has its own manager and the same connection', async () => {
    const dataSource = await openDataSource();
    const [shared, second] = [dataSource.createQueryRunner(), createSqliteQueryRunner(dataSource)];
    expect(second === shared).toBe(false);
    expect(second.manager.queryRunner === second).toBe(true);
    expect((await second.connect()) === (await shared.connect())).toBe(true);
  });
}
