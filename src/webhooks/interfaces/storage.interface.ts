import type { VerificationFailure } from '../providers/core/types.js';
import type { StepOptions } from './management.interface.js';

/** Keeps requests that failed verification, so that `reverify` can store them once the secret is corrected. */
export interface QuarantineOptions {
  /** The total for all sources and processes. Further requests are not kept. Default: 256 MiB. */
  maxBytes?: number;
  /** Default: 7 days. A lower `retention.rowsMs` takes precedence. */
  maxAgeMs?: number;
}

export interface EncryptionOptions {
  /** Base64 keys of 32 bytes. The first encrypts, and all decrypt. */
  keys: readonly string[];
}

export interface QuarantineScope {
  source: string;
  /** The tenant in the request's URL. */
  tenant?: string;
}

export interface QuarantineFilter extends Partial<QuarantineScope> {
  /** Default: 50. At most 500. */
  limit?: number;
  cursor?: string;
}

/** Its headers and body are unverified, and are never returned. */
export interface QuarantinedRequest {
  id: number;
  source: string;
  /** From the URL, and unverified. */
  tenant?: string;
  reason: VerificationFailure['reason'];
  receivedAt: Date;
  /** What it counts towards `maxBytes`. */
  bytes: number;
}

export interface QuarantinePage {
  /** Newest first. */
  requests: QuarantinedRequest[];
  next?: string;
  /** The total for all sources and tenants. */
  usedBytes: number;
  /** 0 if `quarantine` is not set. */
  maxBytes: number;
}

export interface ReverifyOptions extends QuarantineScope, StepOptions {}

export interface ReverifyResult {
  /** The number of requests that passed verification and left the quarantine. */
  count: number;
  /** Those of `count` that had at least one new event. */
  stored: number;
  /** Those of `count` whose events were all stored already. */
  duplicates: number;
  /** The number of requests that remain in quarantine. */
  failed: number;
  /** The last error that prevented a verdict or an insert, such as a failed secret lookup. */
  error?: string;
  /** Set if `budgetMs` expired: the cursor for the next call. */
  next?: string;
}

export interface ReencryptResult {
  /** The number of rows that were rewritten. */
  count: number;
  /** Set if `budgetMs` expired: the cursor for the next call. */
  next?: string;
}
