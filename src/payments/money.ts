import type { ColumnOptions } from 'typeorm';

/** An amount in the currency's smallest unit. Drivers return a bigint as a string. */
export const MONEY: ColumnOptions = {
  type: 'bigint',
  transformer: { to: (amount: number) => amount, from: (amount: string | number) => Number(amount) },
};
