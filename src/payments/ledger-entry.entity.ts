import { Column, Entity, PrimaryGeneratedColumn } from 'typeorm';
import { MONEY } from './money.js';

@Entity('ledger_entries')
export class LedgerEntry {
  @PrimaryGeneratedColumn()
  id!: number;

  @Column('varchar')
  walletId!: string;

  @Column('varchar')
  orderId!: string;

  @Column('varchar')
  kind!: 'payment' | 'refund';

  /** The provider's id of the payment or refund. Unique for an order and a kind. */
  @Column('varchar')
  reference!: string;

  /** Negative for a refund. */
  @Column({ ...MONEY })
  amount!: number;
}
