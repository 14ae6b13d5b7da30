import { getErrorMessage, tryRead } from '../common/text.js';
import { PermanentFailure, RetryLater } from '../errors/handler.errors.js';
import { LeaseLostError } from '../transactions/transaction-scope.js';

function createErrorOfSameKind(thrown: unknown, message: string): Error | undefined {
  if (thrown instanceof LeaseLostError) return thrown;
  if (thrown instanceof RetryLater) return new RetryLater(thrown.delayMs, message);
  return thrown instanceof PermanentFailure ? new PermanentFailure(message) : undefined;
}

/** Copies the kind, message and stack of a value that a handler threw, whose getters or Proxy traps may throw. */
export function copyThrownValue(thrown: unknown): Error {
  const message = getErrorMessage(thrown);
  const error = tryRead(() => createErrorOfSameKind(thrown, message)) ?? new Error(message);
  const stack: unknown = tryRead(() => (thrown as Error).stack);
  error.stack = typeof stack === 'string' ? stack : undefined;
  return error;
}

/** Rethrows `thrown` itself if the properties that classify a database error can be read, and otherwise a copy. */
export function rethrowReadable(thrown: unknown): never {
  const isReadable = tryRead(() => {
    const { message, code, errno, sqlState } = (thrown ?? {}) as Record<string, unknown>;
    return [thrown instanceof Error, String(message), String(code), errno, sqlState];
  });
  throw isReadable ? thrown : copyThrownValue(thrown);
}
