import { Injectable } from '@nestjs/common';
import { OnWebhook, PermanentFailure, type Webhook, type WebhookContext } from '../../webhooks/index.js';
import { postLedgerEntry, getOrder } from '../ledger.js';
import { LedgerEntry } from '../ledger-entry.entity.js';
import { Order } from '../order.entity.js';
import { paymentSucceeded, type PaymentSucceeded } from '../payment-events.js';

@Injectable()
export class PaymentSucceededProcessor {
  @OnWebhook('payment.succeeded', { schema: paymentSucceeded })
  async credit({ payload: { data } }: Webhook<PaymentSucceeded>, ctx: WebhookContext): Promise<void> {
    await ctx.transaction(async (manager) => {
      const order = await getOrder(manager, data);
      if (data.amount !== order.amount) {
        throw new PermanentFailure(`The order is for ${order.amount}, but ${data.amount} was paid.`);
      }
      const payment = { kind: 'payment', reference: data.paymentId ?? order.id } as const;
      if (order.isPaid) {
        // Two events can report the same payment. A second payment requires a manual refund.
        if (!data.paymentId || (await manager.existsBy(LedgerEntry, { ...payment, orderId: order.id }))) return;
        throw new PermanentFailure(`The order was paid already, by another payment than ${data.paymentId}.`);
      }
      await manager.update(Order, order.id, { status: 'paid' });
      await postLedgerEntry(manager, order, { ...payment, amount: order.amount });
    });
  }
}
