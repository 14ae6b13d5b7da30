import { DeadlineError } from './time.js';

/** A deadline that expires after `timeoutMs` without progress. Times are by `performance.now()`. */
export class IdleDeadline {
  expiresAt: number;

  constructor(
    private readonly timeoutMs: number,
    startedAt = performance.now(),
  ) {
    this.expiresAt = startedAt + timeoutMs;
  }

  get remainingMs(): number {
    return Math.max(Math.ceil(this.expiresAt - performance.now()), 0);
  }

  recordProgress(): void {
    this.expiresAt = performance.now() + this.timeoutMs;
  }

  /** Rejects if the deadline expires before `work` settles. `work` is not cancelled. */
  race<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const checkExpiry = (): void => {
        if (this.remainingMs > 0) timer = setTimeout(checkExpiry, this.remainingMs);
        else reject(new DeadlineError(`it timed out after ${this.timeoutMs} ms without progress`));
      };
      let timer = setTimeout(checkExpiry, this.remainingMs);
      void work.then(resolve, reject).then(() => clearTimeout(timer));
    });
  }
}
