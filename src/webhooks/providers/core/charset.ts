import { isUtf8 } from 'node:buffer';

const utf8Decoder = new TextDecoder('utf-8', { fatal: true });
const [NUL, ESCAPE] = [0x00, 0x1b];

/** Returns the `charset` parameter of `contentType`, unless it is absent or UTF-8. */
export function getDeclaredCharset(contentType: string | undefined): string | undefined {
  return contentType?.match(/;\s*charset\s*=\s*["']?(?!utf-?8)([\w.:-]+)/i)?.[1];
}

/**
 * Whether `bytes` are to be read as UTF-8 under any label: the content type is unsigned and often wrong. UTF-16 and
 * ISO-2022-JP can be valid UTF-8 too, but contain control bytes that neither JSON nor a form may contain.
 */
function isUtf8Text(bytes: Uint8Array): boolean {
  return isUtf8(bytes) && !bytes.includes(NUL) && !bytes.includes(ESCAPE);
}

/** Returns the charset in which to decode `bytes`, or `undefined` for UTF-8. */
export function getTextCharset(bytes: Uint8Array, contentType: string | undefined): string | undefined {
  const declaredCharset = getDeclaredCharset(contentType);
  return declaredCharset === undefined || isUtf8Text(bytes) ? undefined : declaredCharset;
}

/** Drops a byte order mark. Throws if `charset` (default: UTF-8) is unknown or `bytes` are invalid in it. */
export function decodeText(bytes: Uint8Array, charset?: string): string {
  return (charset === undefined ? utf8Decoder : new TextDecoder(charset, { fatal: true })).decode(bytes);
}

/** `encoded` has one character for each byte. */
function decodePercentEscapes(encoded: string): Buffer {
  const toCharacter = (escape: string): string => String.fromCharCode(Number.parseInt(escape.slice(1), 16));
  return Buffer.from(encoded.replaceAll('+', ' ').replace(/%[\da-f]{2}/gi, toCharacter), 'latin1');
}

/** `getTextCharset` for a form, whose percent escapes are bytes too. */
export function getFormCharset(bytes: Buffer, contentType: string | undefined): string | undefined {
  const declaredCharset = getDeclaredCharset(contentType);
  if (declaredCharset === undefined) return undefined;
  return isUtf8(decodePercentEscapes(bytes.toString('latin1'))) ? undefined : declaredCharset;
}

/** Returns a form in `charset` as text for `URLSearchParams`, which reads every percent escape as UTF-8. */
export function decodeForm(bytes: Buffer, charset: string | undefined): string {
  if (charset === undefined) return decodeText(bytes);
  const decoder = new TextDecoder(charset, { fatal: true });
  return bytes
    .toString('latin1')
    .replace(/[^&=]+/g, (part) => encodeURIComponent(decoder.decode(decodePercentEscapes(part))));
}
