import { Injectable } from '@nestjs/common';
import { OnWebhook, type Webhook, type WebhookContext } from '../../webhooks/index.js';
import { getOrder } from '../ledger.js';
import { Order } from '../order.entity.js';
import { paymentFailed, type PaymentFailed } from '../payment-events.js';

@Injectable()
export class PaymentFailedProcessor {
  @OnWebhook('payment.failed', { schema: paymentFailed })
  async markFailed({ payload: { data } }: Webhook<PaymentFailed>, ctx: WebhookContext): Promise<void> {
    await ctx.transaction(async (manager) => {
      const order = await getOrder(manager, data);
      // The event of a failed payment attempt can arrive after that of a later, successful one.
      if (!order.isPaid) await manager.update(Order, order.id, { status: 'failed' });
    });
  }
}
