import type { Awaitable } from '../core/types.js';

/** How long `reconcile.tenants` or a function that returns a credential may take. */
const CALLBACK_TIMEOUT_MS = 30_000;

/** Rejects as soon as `signal` aborts, even if `work` ignores it and never settles. */
export function runAbortable<Result>(work: () => Awaitable<Result>, signal: AbortSignal): Promise<Result> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const onAbort = (): void => reject(signal.reason);
    signal.addEventListener('abort', onAbort);
    Promise.try(work)
      .finally(() => signal.removeEventListener('abort', onAbort))
      .then(resolve, reject);
  });
}

/** Calls the function that the app passed as the option `reconcile[optionName]`, with a timeout. */
export async function runOptionCallback<Result>(
  optionName: string,
  callback: () => Awaitable<Result>,
  signal: AbortSignal,
): Promise<Result> {
  const timeout = new AbortController();
  const timer = setTimeout(
    () => timeout.abort(new Error(`reconcile.${optionName}() timed out after ${CALLBACK_TIMEOUT_MS} ms`)),
    CALLBACK_TIMEOUT_MS,
  );
  try {
    return await runAbortable(callback, AbortSignal.any([signal, timeout.signal]));
  } finally {
    clearTimeout(timer);
  }
}
