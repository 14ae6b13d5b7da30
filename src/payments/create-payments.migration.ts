import { Table, type MigrationInterface, type QueryRunner, type TableColumnOptions } from 'typeorm';

export class CreatePayments1798761600000 implements MigrationInterface {
  async up(runner: QueryRunner): Promise<void> {
    // MySQL's default collation would treat the references "re_a" and "re_A" as equal.
    const isMysql = ['mysql', 'mariadb'].includes(runner.manager.dataSource.options.type);
    const binaryCollation = isMysql ? { charset: 'utf8mb4', collation: 'utf8mb4_bin' } : {};
    const createTextColumn = (name: string, length = '64'): TableColumnOptions => ({
      name,
      type: 'varchar',
      length,
      ...binaryCollation,
    });
    const createMoneyColumn = (name: string): TableColumnOptions => ({ name, type: 'bigint' });
    const id = { ...createTextColumn('id'), isPrimary: true };

    await runner.createTable(
      new Table({ name: 'wallets', columns: [id, createTextColumn('currency'), createMoneyColumn('balance')] }),
    );
    await runner.createTable(
      new Table({
        name: 'orders',
        columns: [
          id,
          createTextColumn('walletId'),
          createMoneyColumn('amount'),
          createTextColumn('currency'),
          createMoneyColumn('refunded'),
          createTextColumn('status'),
        ],
      }),
    );
    await runner.createTable(
      new Table({
        name: 'ledger_entries',
        columns: [
          { name: 'id', type: 'integer', isPrimary: true, isGenerated: true, generationStrategy: 'increment' },
          createTextColumn('walletId'),
          createTextColumn('orderId'),
          createTextColumn('kind'),
          createTextColumn('reference', '255'),
          createMoneyColumn('amount'),
        ],
        indices: [
          { columnNames: ['orderId', 'kind', 'reference'], isUnique: true },
          { columnNames: ['walletId', 'id'] },
        ],
      }),
    );
  }

  async down(runner: QueryRunner): Promise<void> {
    for (const table of ['ledger_entries', 'orders', 'wallets']) await runner.dropTable(table);
  }
}
