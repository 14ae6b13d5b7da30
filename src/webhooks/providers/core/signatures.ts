import { createHmac, hash, timingSafeEqual, type BinaryToTextEncoding } from 'node:crypto';
import { asTime } from './fields.js';
import type { VerificationFailure, VerificationResult } from './request-types.js';

export interface DigestOptions {
  algorithm?: string;
  encoding?: BinaryToTextEncoding;
}

/** Returns the HMAC of the concatenated `parts`. Default: SHA-256, in hex. */
export function hmacOf(key: string | Buffer, parts: readonly (string | Buffer)[], options: DigestOptions = {}): string {
  const mac = createHmac(options.algorithm ?? 'sha256', key);
  for (const part of parts) mac.update(part);
  return mac.digest(options.encoding ?? 'hex');
}

/** Compares encoded strings in constant time. Decoding them first would ignore invalid characters. */
export function safeEqual(received: string, expected: string): boolean {
  const receivedBytes = Buffer.from(received);
  const expectedBytes = Buffer.from(expected);
  return receivedBytes.length === expectedBytes.length && timingSafeEqual(receivedBytes, expectedBytes);
}

/** Thrown by `verify` for a request that cannot be verified with any secret. Unlike other errors, its message is logged. */
export class UnverifiableRequestError extends Error {}

export function missing(subject: string): VerificationFailure {
  return { valid: false, reason: 'missing', detail: `${subject} is missing` };
}

export function malformed(subject: string): VerificationFailure {
  return { valid: false, reason: 'malformed', detail: `${subject} is malformed` };
}

/** For a signature whose key or certificate is not acceptable. */
export function createSignatureFailure(detail: string): VerificationFailure {
  return { valid: false, reason: 'signature', detail };
}

export function createMismatchFailure(advice: string): VerificationFailure {
  return createSignatureFailure(`no secret matched: ${advice}`);
}

export const MISMATCH = createMismatchFailure(
  "check that the secret is this endpoint's, and that no proxy rewrites the request",
);

/** For schemes that sign the URL. The query is omitted, since it can contain a secret. */
export function createUrlMismatch(url: string): VerificationFailure {
  const redactedUrl = url.split('?')[0]?.replace(/\/\/[^/]*@/, '//');
  return createMismatchFailure(
    `check the secret, and that ${redactedUrl} is exactly the registered URL; if it is not, set publicUrl`,
  );
}

/** Returns a valid result if one of the `received` signatures equals `expected`. */
export function matchAny(received: readonly string[], expected: string, signedAt?: number): VerificationResult {
  return received.some((signature) => safeEqual(signature, expected)) ? { valid: true, signedAt } : MISMATCH;
}

/** Compares a static token with the secret. Comparing their hashes keeps the secret's length hidden. */
export function matchToken(received: string | Buffer, secret: string): VerificationResult {
  return matchAny([hash('sha256', received)], hash('sha256', secret));
}

/** Verifies a hex signature from the body or query field `name`, whose value can have any type. */
export function matchField(name: string, received: unknown, computeExpected: () => string): VerificationResult {
  if (typeof received !== 'string' || received === '') return missing(`the ${name} field`);
  return matchAny([received.toLowerCase()], computeExpected());
}

export type TimestampUnit = 'seconds' | 'milliseconds' | 'iso';

/** Returns the timestamp in milliseconds, or `undefined` if `text` is not in the format of `unit`. */
export function parseTimestamp(text: string | undefined, unit: TimestampUnit = 'seconds'): number | undefined {
  if (unit === 'iso') return (text?.includes('T') && asTime(text)?.getTime()) || undefined;
  return text !== undefined && /^\d{1,15}$/.test(text) ? Number(text) * (unit === 'seconds' ? 1000 : 1) : undefined;
}

export function formatTimestamp(time: Date, unit: TimestampUnit = 'seconds'): string {
  if (unit === 'iso') return time.toISOString();
  return unit === 'seconds' ? toUnixSeconds(time) : String(time.getTime());
}

export function toUnixSeconds(time: Date): string {
  return String(Math.floor(time.getTime() / 1000));
}

/** Returns the values listed under `name` in a header such as `t=1,v1=a,v1=b`. */
export function getListedValues(header: string, name: string, separator = ',', assignment = '='): string[] {
  const prefix = name + assignment;
  return header
    .split(separator)
    .map((entry) => entry.trim())
    .filter((entry) => entry.startsWith(prefix))
    .map((entry) => entry.slice(prefix.length));
}
