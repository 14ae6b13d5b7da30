import type { EntityManager } from 'typeorm';
import { PermanentFailure, RetryLater } from '../webhooks/index.js';
import { LedgerEntry } from './ledger-entry.entity.js';
import { Order } from './order.entity.js';
import { Wallet } from './wallet.entity.js';

/** Returns the event's order. A webhook can arrive before the transaction that creates the order has committed. */
export async function getOrder(manager: EntityManager, data: { orderId: string; currency?: string }): Promise<Order> {
  const order = await manager.findOneBy(Order, { id: data.orderId });
  if (!order) throw new RetryLater(5000, `There is no order ${data.orderId} yet.`);
  if (data.currency && data.currency !== order.currency) {
    throw new PermanentFailure(`The order is in ${order.currency}, not ${data.currency}.`);
  }
  return order;
}

/** Inserts `entry` and adds its amount to the wallet's balance. No other code changes a balance. */
export async function postLedgerEntry(
  manager: EntityManager,
  order: Order,
  entry: Pick<LedgerEntry, 'kind' | 'reference' | 'amount'>,
): Promise<void> {
  await manager.insert(LedgerEntry, { ...entry, orderId: order.id, walletId: order.walletId });
  await manager.increment(Wallet, { id: order.walletId }, 'balance', entry.amount);
}
