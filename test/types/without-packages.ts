import {
  OnWebhook,
  type GithubEvents,
  type PayloadOf,
  type StripeEvents,
  type Webhook,
  type WebhookOf,
} from 'nestjs-webhook-inbox';
import { stripe } from 'nestjs-webhook-inbox/providers';
import { z } from 'zod';
// @ts-expect-error The package must be missing for this file to prove anything.
import type { Stripe } from 'stripe';
export type Missing = Stripe;

interface PaymentEvents {
  'payment.succeeded': { amount: number };
  'payment.failed': { reason: string };
}

declare module 'nestjs-webhook-inbox' {
  interface WebhookSources {
    payments: PaymentEvents;
    billing: StripeEvents;
    code: GithubEvents;
  }
}

export const source = stripe({ secret: 'whsec_1' });

// @ts-expect-error It is unknown, not any.
export const fromStripe: number = 1 as PayloadOf<'stripe', 'invoice.paid'>;
// @ts-expect-error It is unknown, not any.
export const fromGithub: number = 1 as PayloadOf<'code', 'push'>;

const Refund = z.object({ amount: z.string().transform(Number) });

export class ValidHandlers {
  @OnWebhook('invoice.paid', { source: 'stripe' })
  stripe(_event: Webhook<{ id: string }>) {}

  @OnWebhook('push', { source: 'code' })
  github(_event: Webhook<{ ref: string }>) {}

  @OnWebhook('payment.succeeded', { source: 'payments' })
  declared(event: WebhookOf<'payments', 'payment.succeeded'>): number {
    return event.payload.amount;
  }

  @OnWebhook('payment.failed', { source: 'payments', schema: Refund })
  schemaComesFirst(_event: Webhook<z.output<typeof Refund>>) {}
}

export class InvalidHandlers {
  // @ts-expect-error
  @OnWebhook('payment.failed', { source: 'payments' })
  declared(_event: Webhook<{ amount: number }>) {}

  // @ts-expect-error
  @OnWebhook('payment.*')
  onlySource(_event: Webhook<{ amount: number }>) {}

  // @ts-expect-error
  @OnWebhook('refund.created', { schema: Refund })
  schemaInput(_event: Webhook<{ amount: string }>) {}

  // @ts-expect-error
  @OnWebhook('payment.failed', { sorce: 'payments' })
  misspeltOption() {}
}
