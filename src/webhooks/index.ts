export { OnWebhook, OnWebhookBatch } from './decorators/on-webhook.decorator.js';
export { PermanentFailure, RetryLater } from './errors/handler.errors.js';
export { WebhookInputError } from './errors/webhook-input.error.js';
export { WebhookEvent } from './events/webhook-event.entity.js';
export type * from './interfaces/audit.interface.js';
export type { GithubEvents, PayloadOf, StripeEvents, WebhookSources } from './interfaces/event-maps.interface.js';
export type * from './interfaces/handler-operations.interface.js';
export type * from './interfaces/handler-options.interface.js';
export type * from './interfaces/management.interface.js';
export type * from './interfaces/storage.interface.js';
export type { WebhookStatus } from './interfaces/webhook-status.interface.js';
export type {
  TransactionOpener,
  WebhookTransaction,
  WebhookTypes,
} from './interfaces/transaction-adapter.interface.js';
export type * from './interfaces/webhook.interface.js';
export type * from './interfaces/webhooks-options.interface.js';
export {
  WebhooksHealthIndicator,
  type HealthLimits,
  type WebhooksHealth,
} from './management/webhooks-health.indicator.js';
export { WebhooksService } from './management/webhooks.service.js';
export { defineProvider } from './providers/core/provider.js';
export { WebhooksModule } from './webhooks.module.js';
