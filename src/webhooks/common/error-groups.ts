import { computeDigest, toIndexKey } from './index-keys.js';

/** As much as a handler's error history keeps of one message. */
const MAX_MESSAGE_LENGTH = 2200;
const MAX_SUMMARY_LENGTH = 191;
const SUMMARY_START_LENGTH = 120;
const SUMMARY_END_LENGTH = 54;
const SUMMARY_SUFFIX = / \[#[\w-]{8}\]$/;

/** Digits that identify the cause, and not the event. */
const CAUSE_PATTERNS = [
  // 127.0.0.1:5432, ::1:6379, db.internal:5432, ECONNREFUSED redis:6379
  /(?:\d{1,3}(?:\.\d{1,3}){3}|::1\]?|localhost|[a-z][\w-]*(?:\.[a-z][\w-]*)+|E[A-Z]{4,} [\w-]+):\d{2,5}/,
  // E1001, P2002, ORA-00942, ERR_HTTP2_STREAM_ERROR
  /[A-Z]{1,2}\d{3,5}|ORA-\d{5}|E(?:RR?)?_[A-Z\d_]+/,
  // status 503, errno: 1213, SQLSTATE 40P01, port 5432
  /(?i:status|http|code|errno|error|sqlstate|port)[ :=[]{1,2}\d[\dA-Z]{0,4}/,
  /(?:with|returned|responded) [1-5]\d\d|^[1-5]\d\d(?= [A-Z])/,
];
const EMAIL_ADDRESS = /[\p{L}\p{N}_.+'-]{1,64}@[\p{L}\p{N}-]+(?:\.[\p{L}\p{N}-]+)+/u;
const TOKEN = new RegExp(
  `(?<![\\p{L}\\p{N}_])(?:(?<email>${EMAIL_ADDRESS.source})|(?<cause>${CAUSE_PATTERNS.map(({ source }) => source).join('|')})(?![\\w-])|\\w[\\w-]*)`,
  'gu',
);

/** A number, or a word of four or more characters with a digit. `s3` and `v2` are names. */
const isIdentifier = (word: string): boolean => /\d/.test(word) && (word.length >= 4 || /^[\d-]+$/.test(word));

/** Replaces ids, numbers and email addresses with `*`. */
function generalizeError(error: string): string {
  // The handler's name comes first, and may contain a digit.
  const handlerPrefix = /^\S{1,191}(?: deferred)?: /.exec(error)?.[0] ?? '';
  const message = error
    .slice(handlerPrefix.length, MAX_MESSAGE_LENGTH)
    .replace(TOKEN, (token, email?: string, cause?: string) =>
      email || (!cause && isIdentifier(token)) ? '*' : token,
    );
  return handlerPrefix + message;
}

/** Returns the start and the end of a long text, and a digest of all of it. */
function shortenError(error: string): string {
  const text = error.toWellFormed().replaceAll('\0', '\uFFFD').replaceAll('…#', '… #').trimEnd();
  if (text.length <= MAX_SUMMARY_LENGTH) return text;
  const [start, end] = [text.slice(0, SUMMARY_START_LENGTH), text.slice(-SUMMARY_END_LENGTH)];
  return `${start} … ${end} [#${computeDigest(text).slice(0, 8)}]`.toWellFormed();
}

/** Returns the message as `last_error` stores it. One that does not fit is stored as its error group. */
export function summarizeError(message: string): string {
  return toIndexKey(message) === message ? message : shortenError(generalizeError(message));
}

/** Returns the same string for errors that differ only in their ids. It accepts a message, a summary or a group. */
export function getErrorGroup(error: string): string {
  if (SUMMARY_SUFFIX.test(error)) return error;
  // A row of format 1 has only the start of a long message, then "…#" and a digest.
  const [start = '', digest] = error.split('…#');
  return shortenError(generalizeError(start)) + (digest === undefined ? '' : '…');
}
