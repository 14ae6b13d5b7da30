import { getErrorMessage } from '../common/text.js';
import { getRetryDelayMs, getRetryWindowMs, MAX_DELAY_MS, type RetryPolicy } from '../config/retry-policy.js';
import { DEFAULT_DEFERRAL_MESSAGE, PermanentFailure, RetryLater } from '../errors/handler.errors.js';
import type { ClaimedJob } from '../events/job.js';
import { addError, getAttemptsSinceReset, type HandlerProgress } from '../events/progress.js';
import type { JobChange } from '../routing/event-draft.js';

/** Each crash stops a whole process, so a job gets fewer of them than attempts. */
const MAX_CRASHES = 5;

/** How the execution of one claimed job ended. */
export interface JobResult {
  claimed: ClaimedJob;
  /** The handler's entry afterwards. Absent if it does not change. */
  entry?: HandlerProgress;
  change: JobChange;
  /** Whether its transaction has committed. Undefined if only the database knows. */
  isCommitted?: boolean;
}

/** For a job whose handler was not called. */
export function createUnstartedResult(claimed: ClaimedJob, delayMs = 0): JobResult {
  const { crashes, batch_limit: batchLimit } = claimed.job;
  return { claimed, change: { isUnstarted: true, delayMs, crashes, batchLimit } };
}

export function recordSuccess(entry: HandlerProgress): HandlerProgress {
  return {
    ...entry,
    state: 'succeeded',
    attempts: entry.attempts + 1,
    deferredSince: undefined,
    deferralReason: undefined,
  };
}

/** Returns the entry after a thrown error: deferred, waiting for a retry, or `dead`. `nowMs` is by the database's clock. */
export function recordFailure(
  previous: HandlerProgress,
  error: unknown,
  retry: RetryPolicy,
  nowMs: number,
): { entry: HandlerProgress; delayMs?: number } {
  const isDeferral = error instanceof RetryLater;
  const deferredSince = isDeferral ? (previous.deferredSince ?? nowMs) : undefined;
  const entry: HandlerProgress = { ...previous, deferredSince, deferralReason: undefined };
  if (isDeferral && nowMs - (deferredSince ?? nowMs) < getRetryWindowMs(retry)) {
    const deferralReason = error.message === DEFAULT_DEFERRAL_MESSAGE ? undefined : error.message.slice(0, 2000);
    const delayMs = Math.min(Math.max(error.delayMs, 1), MAX_DELAY_MS);
    return { entry: { ...entry, state: 'deferred', deferralReason, isStarted: true }, delayMs };
  }
  entry.attempts++;
  const message = isDeferral
    ? `Still deferred at the end of the retry window: ${error.message}`
    : getErrorMessage(error);
  addError(entry, nowMs, message, (error as Error | undefined)?.stack);
  const attemptCount = getAttemptsSinceReset(entry);
  if (isDeferral || error instanceof PermanentFailure || attemptCount >= retry.attempts)
    return { entry: { ...entry, state: 'dead' } };
  return { entry: { ...entry, state: 'waiting' }, delayMs: Math.max(getRetryDelayMs(retry, attemptCount), 1) };
}

export function recordCrash(entry: HandlerProgress, maxAttempts: number, nowMs: number): void {
  entry.attempts++;
  entry.crashes = (entry.crashes ?? 0) + 1;
  addError(entry, nowMs, 'The process crashed or froze while this handler was running.');
  entry.state = entry.crashes >= MAX_CRASHES || getAttemptsSinceReset(entry) >= maxAttempts ? 'dead' : 'waiting';
}
