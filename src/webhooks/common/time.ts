export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** `setTimeout` fires immediately for a longer delay. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export class DeadlineError extends Error {
  override name = 'DeadlineError';
}

/** Rejects with a `DeadlineError` after `timeoutMs`. `work` is not cancelled. */
export function awaitWithTimeout<T>(work: Promise<T>, timeoutMs: number, operation: string): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(
      () => reject(new DeadlineError(`${operation} timed out after ${Math.round(timeoutMs)} ms`)),
      timeoutMs,
    );
    work.then(
      (value) => {
        clearTimeout(timer);
        resolve(value);
      },
      (error: unknown) => {
        clearTimeout(timer);
        reject(error);
      },
    );
  });
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** SQLite returns times as strings in UTC. */
export function toDate(value: Date | string): Date {
  return typeof value === 'string' ? new Date(`${value.replace(' ', 'T')}Z`) : value;
}
