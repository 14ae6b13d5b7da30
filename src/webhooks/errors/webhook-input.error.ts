/** The arguments of a call are invalid. Nothing was changed. */
export class WebhookInputError extends Error {
  override name = 'WebhookInputError';
}
