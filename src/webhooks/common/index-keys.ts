import { hash } from 'node:crypto';

const MAX_INDEX_KEY_LENGTH = 191;
const DIGEST_SEPARATOR = '…#';

/** Returns 132 bits of a hash of `parts`. Their boundaries are part of the input. */
export function computeDigest(...parts: (string | undefined)[]): string {
  return hash('sha256', JSON.stringify(parts), 'base64url').slice(0, 22);
}

/**
 * Returns the value of `text` for an indexed column. Most text is unchanged. Text that a column would truncate,
 * reject or confuse with other text (too long, a NUL, an unpaired surrogate, a trailing space) ends in a digest of the
 * whole, so that different texts always have different index keys.
 */
export function toIndexKey(text: string): string {
  const isStorable = text.length <= MAX_INDEX_KEY_LENGTH && !text.endsWith(' ') && text.isWellFormed();
  if (isStorable && !text.includes('\0') && !text.includes(DIGEST_SEPARATOR)) return text;
  return text.slice(0, 160).toWellFormed().replaceAll('\0', '\uFFFD') + DIGEST_SEPARATOR + computeDigest(text);
}

/** Returns the index keys that match `text`: its own, and `text` itself if it is an index key copied from a listing. */
export function getIndexKeys(text: string): string[] {
  const isIndexKey = text.includes(DIGEST_SEPARATOR) && text.isWellFormed() && !text.includes('\0');
  return isIndexKey ? [toIndexKey(text), text] : [toIndexKey(text)];
}

/** Whether the index key differs from the text that it was made from. */
export function isShortened(indexKey: string): boolean {
  return indexKey.includes(DIGEST_SEPARATOR);
}
