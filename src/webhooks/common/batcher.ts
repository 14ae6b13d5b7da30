import { AsyncResource } from 'node:async_hooks';

export interface BatcherOptions<Item, Result> {
  /** Returns one result per item, in order. A result may be a promise, so that one item can fail alone. */
  flush: (items: Item[]) => Promise<readonly (Result | Promise<Result>)[] | void>;
  maxItems: number;
  maxBytes?: number;
  getBytes?: (item: Item) => number;
  /** How long after one batch the next may start, for background work. A full batch starts at once. */
  spacingMs?: () => number;
  /** Throws for an expired item, which keeps the queue short while `flush` is slow. */
  check?: (item: Item) => void;
}

interface Entry<Item, Result> {
  item: Item;
  resolve: (result: Result | Promise<Result>) => void;
  reject: (error: unknown) => void;
}

/** A batch that takes longer than this is probably waiting for a lock, so the next one stops waiting for it. */
const BLOCKED_BATCH_MS = 100;
const MAX_IN_FLIGHT = 4;

/**
 * Items that arrive while a batch is in flight share the next one. An item that arrives while none is in flight is
 * flushed immediately.
 */
export class Batcher<Item, Result = void> {
  private queue: Entry<Item, Result>[] = [];
  private blockingBatch?: object;
  private inFlightCount = 0;
  private startedAt = -Infinity;
  private spacingTimer?: NodeJS.Timeout;
  // Bound here, so that a batch never runs in the async context of whichever caller came first.
  private readonly boundStartNextBatch = AsyncResource.bind(() => this.startNextBatch());

  constructor(private readonly options: BatcherOptions<Item, Result>) {}

  add(item: Item): Promise<Result> {
    return new Promise((resolve, reject) => {
      const length = this.queue.push({ item, resolve, reject });
      if ((length === 1 || length === this.options.maxItems) && !this.blockingBatch)
        queueMicrotask(this.boundStartNextBatch);
    });
  }

  private startNextBatch(): void {
    if (this.blockingBatch || this.inFlightCount >= MAX_IN_FLIGHT || this.queue.length === 0) return;
    clearTimeout(this.spacingTimer);
    const remainingSpacingMs = this.startedAt + (this.options.spacingMs?.() ?? 0) - performance.now();
    if (remainingSpacingMs >= 1 && this.queue.length < this.options.maxItems) {
      this.spacingTimer = setTimeout(this.boundStartNextBatch, remainingSpacingMs);
      return;
    }
    this.startedAt = performance.now();
    const batch = this.takeBatch();
    if (batch.length > 0) void this.flushBatch(batch);
  }

  private async flushBatch(batch: Entry<Item, Result>[]): Promise<void> {
    const unblock = (): void => {
      if (this.blockingBatch === batch) this.blockingBatch = undefined;
      this.startNextBatch();
    };
    this.blockingBatch = batch;
    this.inFlightCount++;
    const timer = setTimeout(unblock, BLOCKED_BATCH_MS);
    try {
      const results = await this.options.flush(batch.map((entry) => entry.item));
      batch.forEach((entry, index) => entry.resolve(results?.[index] as Result));
    } catch (error) {
      for (const entry of batch) entry.reject(error);
    }
    clearTimeout(timer);
    this.inFlightCount--;
    unblock();
  }

  private takeBatch(): Entry<Item, Result>[] {
    const { maxItems, maxBytes = Infinity, getBytes, check } = this.options;
    const batch: Entry<Item, Result>[] = [];
    let batchBytes = 0;
    let consumedCount = 0;
    for (const entry of this.queue) {
      const itemBytes = getBytes?.(entry.item) ?? 0;
      if (batch.length === maxItems || (batch.length > 0 && batchBytes + itemBytes > maxBytes)) break;
      consumedCount++;
      try {
        check?.(entry.item);
        batch.push(entry);
        batchBytes += itemBytes;
      } catch (error) {
        entry.reject(error);
      }
    }
    this.queue = this.queue.slice(consumedCount);
    return batch;
  }
}
