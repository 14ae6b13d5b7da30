import { HOUR, MINUTE } from '../../common/time.js';
import { createRateLimiter } from '../core/rate-limiter.js';
import type { VerificationFailure } from '../core/types.js';

const MAX_CACHED_KEYS = 32;
const MAX_CONCURRENT_DOWNLOADS = 4;
const MAX_DOWNLOADS_PER_MINUTE = 60;
const KEY_LIFETIME_MS = HOUR;
const REFRESH_RETRY_DELAY_MS = MINUTE;

/** Caches the keys that requests name. Anyone can name one, so new downloads are limited and failures are not cached. */
export class KeyCache<Key extends object> {
  private readonly entries = new Map<string, { key: Key; refreshAt: number }>();
  private readonly downloads = new Map<string, Promise<Key | VerificationFailure>>();
  private readonly tryAcquire = createRateLimiter(MAX_DOWNLOADS_PER_MINUTE, MINUTE);

  /**
   * Returns the cached key unless `isOutdated`, or else the result of `download`. Rejects if a limit is reached, or if
   * the download fails and no key is cached.
   */
  async getKey(
    name: string,
    download: () => Promise<Key | VerificationFailure>,
    isOutdated?: (key: Key) => boolean,
  ): Promise<Key | VerificationFailure> {
    const entry = this.entries.get(name);
    const usableEntry = entry && !isOutdated?.(entry.key) ? entry : undefined;
    if (usableEntry) {
      if (performance.now() < usableEntry.refreshAt) return usableEntry.key;
      // A refresh is exempt from the limits, and an outage of the key server does not stop deliveries.
      usableEntry.refreshAt = performance.now() + REFRESH_RETRY_DELAY_MS;
      void this.startDownload(name, download).catch(() => undefined);
      return usableEntry.key;
    }
    const pendingDownload = this.downloads.get(name);
    if (pendingDownload) return pendingDownload;
    if (this.downloads.size >= MAX_CONCURRENT_DOWNLOADS || !this.tryAcquire()) {
      throw new Error(
        `key downloads are limited to ${MAX_CONCURRENT_DOWNLOADS} at once and ${MAX_DOWNLOADS_PER_MINUTE} per minute`,
      );
    }
    return this.startDownload(name, download);
  }

  private startDownload(
    name: string,
    download: () => Promise<Key | VerificationFailure>,
  ): Promise<Key | VerificationFailure> {
    const result = download()
      .then((key) => {
        this.entries.delete(name);
        if (!('valid' in key)) this.entries.set(name, { key, refreshAt: performance.now() + KEY_LIFETIME_MS });
        if (this.entries.size > MAX_CACHED_KEYS) this.entries.delete(this.entries.keys().next().value as string);
        return key;
      })
      .finally(() => this.downloads.delete(name));
    this.downloads.set(name, result);
    return result;
  }
}
