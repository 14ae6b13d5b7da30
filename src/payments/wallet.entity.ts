import { Column, Entity, PrimaryColumn } from 'typeorm';
import { MONEY } from './money.js';

@Entity('wallets')
export class Wallet {
  @PrimaryColumn('varchar')
  id!: string;

  @Column('varchar')
  currency!: string;

  /** Always the sum of its ledger entries. */
  @Column({ ...MONEY })
  balance!: number;
}
