import { Column, Entity, PrimaryColumn } from 'typeorm';
import { MONEY } from './money.js';

export type OrderStatus = 'pending' | 'failed' | 'paid' | 'partly_refunded' | 'refunded';

/** A top-up of a wallet, which the payment provider settles. */
@Entity('orders')
export class Order {
  @PrimaryColumn('varchar')
  id!: string;

  @Column('varchar')
  walletId!: string;

  @Column({ ...MONEY })
  amount!: number;

  @Column('varchar')
  currency!: string;

  @Column({ ...MONEY })
  refunded!: number;

  @Column('varchar')
  status!: OrderStatus;

  get isPaid(): boolean {
    return this.status !== 'pending' && this.status !== 'failed';
  }
}
