// The README's lines for one ORM replace the two markers.
/* oxlint-disable no-unused-vars */
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { OnWebhook, WebhooksModule, type Webhook, type WebhookContext } from 'nestjs-webhook-inbox';
import { hmac } from 'nestjs-webhook-inbox/providers';
import { webhookTester } from 'nestjs-webhook-inbox/testing';

const url = process.argv[2];
const sources = { payments: hmac({ secret: 'local-secret' }) };

// SET-UP

@Injectable()
class Payments {
  @OnWebhook('payment.succeeded')
  async credit(event: Webhook<{ amount: number }>, ctx: WebhookContext) {
    // HANDLER
    if (ctx.attempt === 1) throw new Error('A failure after the commit must not repeat it.');
  }
}

@Module({ imports: [webhooksModule], providers: [Payments] })
class AppModule {}

const app = await NestFactory.create(AppModule);
const webhooks = webhookTester(app, { timeoutMs: 50_000 });
await webhooks.send('payments', { type: 'payment.succeeded', amount: 500 });
await webhooks.drain();
await app.close();
process.exit();
