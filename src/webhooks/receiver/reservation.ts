import type { LimitOptions } from '../interfaces/webhooks-options.interface.js';

/** Bodies up to this size are bounded by `limits.requests` alone, so that large bodies cannot starve them. */
const SMALL_BODY_BYTES = 16 * 1024;

/** The totals of all active reservations. */
export interface Usage {
  requests: number;
  bytes: number;
}

/** One request's part of `limits.requests` and `limits.bytes`. It counts while at least one holder retains it. */
export class Reservation {
  private holderCount = 0;
  private bytes = 0;

  constructor(
    private readonly usage: Usage,
    private readonly limits: Required<LimitOptions>,
  ) {}

  /** Adds a holder. Returns the function that removes it, which must be called once. */
  retain(): () => void {
    if (this.holderCount++ === 0) this.addToUsage(1);
    return () => {
      if (--this.holderCount === 0) this.addToUsage(-1);
    };
  }

  /** Keeps the request counted until `work` settles, which may be after the response. */
  retainUntil(work: Promise<unknown>): void {
    const release = this.retain();
    work.then(release, release);
  }

  /** Returns false if `byteCount` exceeds `limits.bytes`, and then frees all its bytes so that other reads can finish. */
  reserveBytes(byteCount: number): boolean {
    const { usage } = this;
    this.bytes += byteCount;
    usage.bytes += byteCount;
    if (usage.bytes <= this.limits.bytes || this.bytes <= SMALL_BODY_BYTES || this.bytes === usage.bytes) return true;
    usage.bytes -= this.bytes;
    this.bytes = 0;
    return false;
  }

  private addToUsage(sign: 1 | -1): void {
    this.usage.requests += sign;
    this.usage.bytes += sign * this.bytes;
  }
}
