import { createHmac, randomUUID } from 'node:crypto';
import type { INestApplication } from '@nestjs/common';
import type { Config } from './config.js';
import { PaymentsService } from './payments/payments.service.js';

/** Creates an order, and returns the commands that pay it and show the result. */
async function createDemoInstructions(payments: PaymentsService, url: string, secret: string): Promise<string[]> {
  const wallet = await payments.createWallet('USD');
  const order = await payments.createOrder(wallet.id, 2500);
  const body = JSON.stringify({
    id: `evt_${randomUUID()}`,
    type: 'payment.succeeded',
    data: { orderId: order.id, amount: order.amount },
  });
  const signature = createHmac('sha256', secret).update(body).digest('hex');
  return [
    `WEBHOOK_SECRET is not set, so this one was generated for local use: ${secret}`,
    'Pay a sample order with a signed event, as often as you like; the wallet is credited once:',
    `  curl ${url}/webhooks/payments -H 'Content-Type: application/json' -H 'X-Signature: ${signature}' -d '${body}'`,
    `  curl ${url}/wallets/${wallet.id}`,
  ];
}

export async function printWelcome(app: INestApplication, { webhookSecret, adminToken }: Config): Promise<void> {
  const url = await app.getUrl();
  const lines = [`Receiving webhooks at ${url}/webhooks/payments`];
  if (webhookSecret.isLocal)
    lines.push(...(await createDemoInstructions(app.get(PaymentsService), url, webhookSecret.value)));
  // The part after # never leaves the browser.
  const signIn = adminToken.isLocal ? `#token=${adminToken.value}` : ' (sign in with ADMIN_TOKEN)';
  lines.push(`Dashboard: ${url}/webhook-admin${signIn}`, `Metrics: ${url}/metrics`, `Health: ${url}/health`);
  console.log(`\n${lines.join('\n')}\n`);
}
