import { tryRead } from '../common/text.js';
import { parseProgress, type EventProgress } from '../events/progress.js';
import { isEncryptedText, type CipherService } from './cipher.service.js';
import { getRowContext, type EncryptedColumn, type RowKey } from './contexts.js';

// The error texts inside `progress` are encrypted one by one, so that scheduling needs no key.

export interface ErrorColumns {
  progress: string | null;
  last_error: string | null;
}

/** Replaces each error message, stack and deferral reason in place. */
function mapErrorTexts(progress: EventProgress, map: (text: string) => string): EventProgress {
  for (const entry of progress.handlers) {
    entry.deferralReason &&= map(entry.deferralReason);
    for (const error of entry.errors ?? []) {
      error.message &&= map(error.message);
      error.stack &&= map(error.stack);
    }
  }
  return progress;
}

/** Like `mapErrorTexts`, for the column's value. It returns corrupt JSON unchanged. */
export function mapStoredErrorTexts(json: string | null, map: (text: string) => string): string | null {
  if (!json?.includes('"errors":') && !json?.includes('"deferralReason":')) return json;
  const progress = tryRead(() => mapErrorTexts(parseProgress(json), String));
  return progress ? JSON.stringify(mapErrorTexts(progress, map)) : json;
}

/** Decrypts in place. A text whose key is missing stays encrypted, so that writing it back loses nothing. */
export function decryptProgress(cipher: CipherService, row: RowKey, progress: EventProgress): void {
  mapErrorTexts(progress, (text) => tryRead(() => cipher.decryptText(text, getRowContext('progress', row))) ?? text);
}

export function encryptProgress(cipher: CipherService, row: RowKey, json: string | null): string | null {
  if (!cipher.isEnabled) return json;
  return mapStoredErrorTexts(json, (text) =>
    isEncryptedText(text) ? text : cipher.encryptText(text, getRowContext('progress', row)),
  );
}

export function encryptLastError(cipher: CipherService, row: RowKey, text: string | null): string | null {
  return text && cipher.encryptText(text, getRowContext('last_error', row));
}

/** Returns the values of `last_error` and `encrypted_error` for a stored error text. */
export function toErrorColumns(stored: string | null): { last_error: string | null; encrypted_error: string | null } {
  return isEncryptedText(stored)
    ? { last_error: '(encrypted)', encrypted_error: stored }
    : { last_error: stored, encrypted_error: null };
}

/** Returns `row` with readable error texts. A text that cannot be decrypted is replaced with the reason. */
export function decryptErrorColumns<Row extends RowKey & Partial<ErrorColumns>>(cipher: CipherService, row: Row): Row {
  const { progress, last_error: lastError } = row;
  if (!progress && !lastError) return row;
  const decrypt = (column: EncryptedColumn, text: string): string =>
    cipher.decryptTextForDisplay(text, getRowContext(column, row));
  return {
    ...row,
    last_error: lastError && decrypt('last_error', lastError),
    progress: progress && mapStoredErrorTexts(progress, (text) => decrypt('progress', text)),
  };
}
