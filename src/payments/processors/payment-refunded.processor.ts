import { Injectable } from '@nestjs/common';
import { OnWebhook, PermanentFailure, RetryLater, type Webhook, type WebhookContext } from '../../webhooks/index.js';
import { postLedgerEntry, getOrder } from '../ledger.js';
import { LedgerEntry } from '../ledger-entry.entity.js';
import { Order } from '../order.entity.js';
import { paymentRefunded, type PaymentRefunded } from '../payment-events.js';

@Injectable()
export class PaymentRefundedProcessor {
  @OnWebhook('payment.refunded', { schema: paymentRefunded })
  async debit({ id, payload: { data } }: Webhook<PaymentRefunded>, ctx: WebhookContext): Promise<void> {
    await ctx.transaction(async (manager) => {
      const order = await getOrder(manager, data);
      if (!order.isPaid) throw new RetryLater(2000, 'The refund came before its payment.');
      const refund = { kind: 'refund', reference: data.refundId ?? id } as const;
      if (await manager.existsBy(LedgerEntry, { ...refund, orderId: order.id })) return;

      const refunded = order.refunded + data.amount;
      if (refunded > order.amount) {
        throw new PermanentFailure(`Refunds of ${refunded} would exceed the ${order.amount} that was paid.`);
      }
      const status = refunded === order.amount ? 'refunded' : 'partly_refunded';
      await manager.update(Order, order.id, { refunded, status });
      await postLedgerEntry(manager, order, { ...refund, amount: -data.amount });
    });
  }
}
