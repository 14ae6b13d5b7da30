import { UnverifiableRequestError } from './signatures.js';

/** A parsed value takes up to 20 times the memory of its source, so unverified JSON is measured before it is parsed. */
const MAX_UNVERIFIED_DEPTH = 64;
const MAX_UNVERIFIED_VALUES = 50_000;
/** The length of a 64-bit integer. A longer number with an exponent is a floating-point value, not an id. */
const MAX_EXPANDED_DIGITS = 20;

// With the repetition written out, the engine can skip ahead, which is several times as fast as with `{16}`.
const LONG_NUMBER = new RegExp(`(${'[\\d.]'.repeat(16)}[\\d.]*)(?:[eE]([+-]?\\d+))?`, 'g');
const [QUOTE, BACKSLASH, COMMA] = [0x22, 0x5c, 0x2c];
const [OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE] = [0x5b, 0x5d, 0x7b, 0x7d];

/** Returns the digits of the number `mantissa` × 10^`exponent`, if it is an integer above the safe range. */
function getUnsafeIntegerDigits(mantissa: string, exponent = '0'): string | undefined {
  if (Number(`${mantissa}e${exponent}`) <= Number.MAX_SAFE_INTEGER) return undefined;
  const [integerPart = '', fraction = ''] = mantissa.split('.', 2);
  const digits = (integerPart + fraction).replace(/^0+/, '');
  const digitCount = digits.length - fraction.length + Number(exponent);
  if (Number(exponent) !== 0 && digitCount > MAX_EXPANDED_DIGITS) return undefined;
  return /[1-9]/.test(digits.slice(digitCount)) ? undefined : digits.slice(0, digitCount).padEnd(digitCount, '0');
}

/** `JSON.parse`, except that an integer too large for a number becomes a string of its digits, in any notation. */
export function parseJson(text: string): unknown {
  const parsed: unknown = JSON.parse(text);
  let quoted = '';
  let [copiedIndex, scannedIndex, isInString] = [0, 0, false];
  for (const { 0: token, 1: mantissa = '', 2: exponent, index } of text.matchAll(LONG_NUMBER)) {
    const start = text[index - 1] === '-' ? index - 1 : index;
    const digits = /[:,[\s]/.test(text[start - 1] ?? ' ') && getUnsafeIntegerDigits(mantissa, exponent);
    if (!digits) continue;
    for (; scannedIndex < start; scannedIndex++) {
      const code = text.charCodeAt(scannedIndex);
      if (code === BACKSLASH) scannedIndex++;
      else if (code === QUOTE) isInString = !isInString;
    }
    if (isInString) continue;
    quoted += `${text.slice(copiedIndex, start)}"${text.slice(start, index)}${digits}"`;
    copiedIndex = index + token.length;
  }
  return copiedIndex === 0 ? parsed : JSON.parse(quoted + text.slice(copiedIndex));
}

/** `parseJson` for text whose signature is not verified yet. Throws before parsing if `text` exceeds a limit. */
export function parseUnverifiedJson(text: string): unknown {
  let [depth, valueCount, isInString] = [0, 0, false];
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code === BACKSLASH) index++;
    else if (code === QUOTE) isInString = !isInString;
    else if (isInString) continue;
    else if (code === CLOSE_BRACKET || code === CLOSE_BRACE) depth--;
    else if (code === COMMA || code === OPEN_BRACKET || code === OPEN_BRACE) {
      if (code !== COMMA && ++depth > MAX_UNVERIFIED_DEPTH)
        throw createLimitError(`${MAX_UNVERIFIED_DEPTH} levels of nesting`);
      if (++valueCount > MAX_UNVERIFIED_VALUES) throw createLimitError(`${MAX_UNVERIFIED_VALUES} values`);
    }
  }
  return parseJson(text);
}

export function createLimitError(limit: string): UnverifiableRequestError {
  return new UnverifiableRequestError(`its body exceeds ${limit}, the limit for parsing before verification`);
}
