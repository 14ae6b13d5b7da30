import type { HandlerLimits } from '../interfaces/handler-operations.interface.js';

/** What other processes need to know about one `@OnWebhook` decorator. Stored as JSON in `webhook_versions`. */
export interface HandlerRegistration {
  /** Its former names, oldest first, and then its name. */
  names: readonly string[];
  sources: readonly string[];
  types: readonly string[];
  limits: HandlerLimits;
  skipStale?: string;
}

/** One set of handlers in one group. Times are in milliseconds, by the database's clock. */
export interface WorkerVersion {
  id: string;
  group: string;
  handlers: readonly HandlerRegistration[];
  createdAt: number;
  /** Since when it has had a worker, not counting restarts. */
  liveSince: number;
  seenAt: number;
  workers: { processName: string; expiresAt: number }[];
}

export function hasKeyFunctions({ concurrency, throttle, debounce }: HandlerLimits): boolean {
  return Boolean(concurrency?.isKeyed || throttle?.isKeyed || debounce);
}

/** Whether a job may start without a check of any other job. */
export function isUnlimited({ concurrency, throttle, debounce, batch, strictOrder }: HandlerLimits): boolean {
  return !(concurrency || throttle || debounce || batch || strictOrder);
}
