import { WebhookInputError } from './webhook-input.error.js';

/** The change with this idempotency key or cursor is running or has failed, so it is not started again. */
export class ChangeConflictError extends WebhookInputError {}
