import { applyDecorators } from '@nestjs/common';
import type { components } from '@octokit/openapi-webhooks-types';
import { OnWebhook, type PayloadOf, type Webhook, type WebhookContext, type WebhookOf } from 'nestjs-webhook-inbox';
import type Stripe from 'stripe';

type IsEqual<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
type Schemas = components['schemas'];

export const inferredPayloadTypes: true[] = [
  true as IsEqual<PayloadOf<'stripe', 'invoice.paid'>, Stripe.InvoicePaidEvent>,
  true as IsEqual<PayloadOf<'stripe', 'charge.dispute.*'>['data']['object'], Stripe.Dispute>,
  true as IsEqual<PayloadOf<'stripe', 'v1.billing.meter.error_report_triggered'>['related_object']['id'], string>,
  true as IsEqual<PayloadOf<'stripe', 'newer.than.the.package'>, unknown>,
  true as IsEqual<PayloadOf<'github', 'push'>, Schemas['webhook-push']>,
  true as IsEqual<
    PayloadOf<'github', 'pull_request.ready_for_review'>,
    Schemas['webhook-pull-request-ready-for-review']
  >,
  true as IsEqual<PayloadOf<'elsewhere', 'invoice.paid'>, unknown>,
];

export class ValidHandlers {
  @OnWebhook('invoice.paid', { source: 'stripe' })
  paid(event: WebhookOf<'stripe', 'invoice.paid'>, _ctx: WebhookContext): number {
    return event.payload.data.object.amount_paid;
  }

  @OnWebhook(['invoice.paid', 'charge.failed'], { source: 'stripe' })
  async several(_event: Webhook<Stripe.InvoicePaidEvent | Stripe.ChargeFailedEvent>): Promise<void> {}

  @OnWebhook('invoice.*', { source: 'stripe' })
  wider(_event: Webhook<Stripe.Event>) {}

  @OnWebhook('*', { source: 'stripe' })
  everySnapshot(_event: Webhook<Stripe.Event>) {}

  @OnWebhook('invoice.paid', { source: 'stripe' })
  partialPayload(_event: Webhook<{ data: { object: { amount_paid: number } } }>) {}

  @OnWebhook('issues.opened', { source: 'github' })
  opened(event: WebhookOf<'github', 'issues.opened'>): string {
    return event.payload.issue.title;
  }

  @OnWebhook('*', { source: ['stripe', 'github'] })
  untyped(_event: Webhook) {}

  @OnWebhook('invoice.paid')
  anotherSendersEvent(_event: Webhook<{ invoiceId: string }>) {}

  @OnWebhook('invoice.paid')
  onlySource(_event: Webhook<Stripe.InvoicePaidEvent>) {}

  @OnWebhook('invoice.paid', { source: 'stripe' })
  noParameters() {}
}

export const Composed = applyDecorators(OnWebhook('invoice.paid', { source: 'stripe' }), OnWebhook('a'));
export const asPlain: MethodDecorator = OnWebhook('invoice.paid', { source: 'stripe' });

export class InvalidHandlers {
  // @ts-expect-error
  @OnWebhook('invoice.paid', { source: 'stripe' })
  otherEvent(_event: Webhook<Stripe.ChargeFailedEvent>) {}

  // @ts-expect-error
  @OnWebhook('invoice.paid', { source: 'stripe' })
  objectForEvent(_event: Webhook<Stripe.Invoice>) {}

  // @ts-expect-error
  @OnWebhook('invoice.*', { source: 'stripe' })
  tooNarrow(_event: WebhookOf<'stripe', 'invoice.paid'>) {}

  // @ts-expect-error
  @OnWebhook('invoice.paid')
  onlySource(_event: Webhook<Stripe.ChargeFailedEvent>) {}

  // @ts-expect-error
  @OnWebhook('issues.opened', { source: 'github' })
  otherGithubEvent(_event: WebhookOf<'github', 'push'>) {}

  // @ts-expect-error
  @OnWebhook('issues.opened')
  onlyGithubSource(_event: WebhookOf<'github', 'push'>) {}
}
