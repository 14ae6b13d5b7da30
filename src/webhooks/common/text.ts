import { inspect } from 'node:util';

/** Truncates untrusted `text` to `maxLength` and escapes its control characters, for a log line or a terminal. */
export function sanitizeForLog(text: string, maxLength = 500): string {
  const truncated = text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;
  return truncated
    .toWellFormed()
    .replace(
      /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
      (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
    );
}

function readErrorMessage(error: unknown): string {
  if (typeof error === 'string') return error;
  const { message } = (error ?? {}) as { message?: unknown };
  if (typeof message === 'string' && message !== '') return message;
  const { code } = (error ?? {}) as { code?: unknown };
  return typeof code === 'string' ? code : inspect(error, { depth: 1 });
}

/** Returns `undefined` if `read` throws, as a getter or Proxy trap of a thrown value can. */
export function tryRead<Value>(read: () => Value): Value | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Returns only the message, because a database error's other fields hold the statement's values. Never throws. */
export function getErrorMessage(error: unknown): string {
  try {
    return readErrorMessage(error);
  } catch (cause) {
    return `The thrown value could not be read: ${tryRead(() => readErrorMessage(cause)) ?? 'unknown cause'}`;
  }
}

/** Runs `check`, and prefixes the message of its error with `subject`. */
export function withErrorPrefix<T>(subject: string, check: () => T): T {
  try {
    return check();
  } catch (error) {
    throw new Error(`${subject}: ${(error as Error).message}`, { cause: error });
  }
}
