import { createIntegerSchema, createOptionsSchema, functionSchema } from '../common/schema.js';
import { DAY, HOUR, SECOND } from '../common/time.js';
import type { RetryOptions } from '../interfaces/webhooks-options.interface.js';

export type RetryPolicy = Required<RetryOptions>;

export const MAX_DELAY_MS = 365 * DAY;

/** The attempts span about three days. */
export const DEFAULT_RETRY: RetryPolicy = {
  attempts: 32,
  backoff: (attempt) => Math.min(SECOND * 2 ** (attempt - 1), 4 * HOUR) * (0.8 + 0.4 * Math.random()),
};

export const retrySchema = createOptionsSchema({ attempts: createIntegerSchema(), backoff: functionSchema });

export function mergeRetryOptions(base: RetryPolicy, overrides: RetryOptions | undefined): RetryPolicy {
  return { attempts: overrides?.attempts ?? base.attempts, backoff: overrides?.backoff ?? base.backoff };
}

/** A `backoff` that throws or returns no number must not prevent the retry. */
export function getRetryDelayMs({ backoff }: RetryPolicy, attempt: number): number {
  try {
    const delayMs = backoff(attempt);
    if (delayMs >= 0) return Math.min(delayMs, MAX_DELAY_MS);
  } catch {
    // The default backoff applies.
  }
  return DEFAULT_RETRY.backoff(attempt);
}

/** How long `RetryLater` may continue: as long as all the attempts would take, and at least an hour. */
export function getRetryWindowMs(policy: RetryPolicy): number {
  let totalMs = 0;
  for (let attempt = 1; attempt < Math.min(policy.attempts, 1000); attempt++)
    totalMs += getRetryDelayMs(policy, attempt);
  return Math.max(totalMs, HOUR);
}
