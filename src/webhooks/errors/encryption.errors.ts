import { WebhookInputError } from './webhook-input.error.js';

/** A stored value was encrypted with a key that is not in `encryption.keys`. */
export class MissingKeyError extends WebhookInputError {
  constructor(keyId: string) {
    super(`The data is encrypted with the key whose id is ${keyId}, which is not in encryption.keys. Add that key.`);
  }
}

/** A ciphertext failed authentication. */
export class DecryptionError extends Error {
  override name = 'DecryptionError';

  constructor(cause: unknown) {
    super('The encrypted data failed authentication: it was modified, or copied from another row or column.', {
      cause,
    });
  }
}

/** Returns `undefined` if `decrypt` meets a corrupt ciphertext, which no key can decrypt. */
export function skipCorrupt<Value>(decrypt: () => Value): Value | undefined {
  try {
    return decrypt();
  } catch (error) {
    if (error instanceof DecryptionError) return undefined;
    throw error;
  }
}
