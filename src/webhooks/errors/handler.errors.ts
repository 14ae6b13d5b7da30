export const DEFAULT_DEFERRAL_MESSAGE = 'The handler asked to run again later.';

/** The event cannot be handled yet, as when its order is not saved. Within the retry window it uses no attempt. */
export class RetryLater extends Error {
  override name = 'RetryLater';

  constructor(
    readonly delayMs: number = 1000,
    message = DEFAULT_DEFERRAL_MESSAGE,
  ) {
    super(message);
    if (!(Number.isFinite(delayMs) && delayMs >= 0))
      throw new RangeError('The delayMs of RetryLater must be a finite number, 0 or more.');
  }
}

/** A failure that a retry cannot fix. The event becomes `dead` immediately. */
export class PermanentFailure extends Error {
  override name = 'PermanentFailure';
}

export class HandlerTimeoutError extends Error {
  override name = 'TimeoutError';

  constructor(timeoutMs: number) {
    super(`The handler timed out after ${timeoutMs} ms.`);
  }
}

export class ShutdownError extends Error {
  override name = 'ShutdownError';

  constructor() {
    super('The app is shutting down. The event will run again.');
  }
}
