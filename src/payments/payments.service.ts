import { randomUUID } from 'node:crypto';
import { Injectable, NotFoundException } from '@nestjs/common';
import { DataSource, MoreThan } from 'typeorm';
import { LedgerEntry } from './ledger-entry.entity.js';
import { Order } from './order.entity.js';
import { Wallet } from './wallet.entity.js';

const LEDGER_PAGE_SIZE = 100;

function requireRow<Row>(row: Row | null, entityName: string): Row {
  if (!row) throw new NotFoundException(`There is no such ${entityName}.`);
  return row;
}

@Injectable()
export class PaymentsService {
  constructor(private readonly dataSource: DataSource) {}

  async createWallet(currency: string): Promise<Wallet> {
    const wallet = { id: `wal_${randomUUID()}`, currency, balance: 0 };
    await this.dataSource.manager.insert(Wallet, wallet);
    return wallet;
  }

  async createOrder(walletId: string, amount: number): Promise<Order> {
    const { manager } = this.dataSource;
    const { currency } = await this.getWallet(walletId);
    const id = `ord_${randomUUID()}`;
    const order = manager.create(Order, { id, walletId, amount, currency, refunded: 0, status: 'pending' });
    await manager.insert(Order, order);
    return order;
  }

  async getWallet(id: string): Promise<Wallet> {
    return requireRow(await this.dataSource.manager.findOneBy(Wallet, { id }), 'wallet');
  }

  async getOrder(id: string): Promise<Order> {
    return requireRow(await this.dataSource.manager.findOneBy(Order, { id }), 'order');
  }

  async listLedgerEntries(walletId: string, after: number): Promise<LedgerEntry[]> {
    await this.getWallet(walletId);
    const where = { walletId, id: MoreThan(after) };
    return this.dataSource.manager.find(LedgerEntry, { where, order: { id: 'ASC' }, take: LEDGER_PAGE_SIZE });
  }
}
