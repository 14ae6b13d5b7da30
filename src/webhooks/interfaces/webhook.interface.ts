import type { WebhookHeaders } from '../providers/core/types.js';
import type { PayloadOf } from './event-maps.interface.js';
import type { WebhookTransaction } from './transaction-adapter.interface.js';

/** An event as a handler receives it. */
export interface Webhook<Payload = unknown> {
  /** The provider's id. */
  id: string;
  type: string;
  source: string;
  tenant: string | undefined;
  /** An integer that a JavaScript number cannot hold arrives as a string of its digits. */
  payload: Payload;
  occurredAt: Date | undefined;
  receivedAt: Date;
  orderingKey: string | undefined;
  /** Without those that carry a signature, token, cookie or authorization. */
  headers: WebhookHeaders;
}

/** An event whose payload type follows from its source and type, such as `WebhookOf<'stripe', 'invoice.paid'>`. */
export type WebhookOf<Source extends string, Type extends string> = Webhook<PayloadOf<Source, Type>>;

export interface WebhookContext<Transaction = WebhookTransaction> {
  /** The attempt number, starting at 1. */
  readonly attempt: number;
  /** The same for every attempt of this handler on this event; pass it to other services. */
  readonly idempotencyKey: string;
  /** Aborts on a timeout, a lost lease, or a shutdown that exceeds `worker.shutdownMs`. */
  readonly signal: AbortSignal;
  /**
   * Commits what `work` writes exactly once. If an earlier attempt has committed, `work` is skipped.
   * After a deadlock `work` runs again, so it should do nothing but use its argument.
   */
  readonly transaction: (work: (transaction: Transaction) => unknown) => Promise<void>;
}

/** The context of an `@OnWebhookBatch` handler. Its transaction commits exactly once for each event of the batch. */
export interface WebhookBatchContext<Transaction = WebhookTransaction> extends Omit<
  WebhookContext<Transaction>,
  'idempotencyKey'
> {
  /** The same for every attempt of this handler on `event`, whichever batch it is in. */
  readonly getIdempotencyKey: (event: Webhook) => string;
}
