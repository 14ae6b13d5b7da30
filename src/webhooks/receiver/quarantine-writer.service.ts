import { randomUUID } from 'node:crypto';
import { Inject, Injectable } from '@nestjs/common';
import { toIndexKey } from '../common/index-keys.js';
import { SECOND, sleep, awaitWithTimeout } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getQuarantineContext } from '../encryption/contexts.js';
import { CHUNK_BYTES } from '../events/content.js';
import type { VerificationFailure } from '../providers/core/types.js';
import { QuarantineRepository, type NewQuarantineRow } from '../repositories/quarantine.repository.js';
import type { Delivery } from './delivery.js';
import { serializeDelivery } from './quarantined-request.js';

const DEFAULT_MAX_BYTES = 256 * 1024 * 1024;
/** Counted for each request, for its columns, its index entries and the encryption overhead. */
const ROW_OVERHEAD_BYTES = 512;
const MAX_QUEUED_BYTES = 32 * 1024 * 1024;
const MAX_BATCH_SIZE = 500;
/** How long a full quarantine is assumed to stay full, so that a flood causes no queries. */
const FULL_CACHE_MS = SECOND;
const COMMIT_WAIT_MS = SECOND;
/** The fraction of `limits.requests` and `limits.bytes` that rejected requests may hold while they wait. */
const MAX_LIMIT_FRACTION = 1 / 8;

interface QueueEntry {
  row: NewQuarantineRow;
  resolve: () => void;
}

/** Writes rejected requests from a bounded queue, on one connection, which is idle at least half of the time. */
@Injectable()
export class QuarantineWriterService {
  /** 0 if `quarantine` is not set. */
  readonly maxBytes: number;
  private readonly queue: QueueEntry[] = [];
  private pendingCount = 0;
  private pendingBytes = 0;
  private lastWrite = Promise.resolve();
  private isDraining = false;
  private isInitialized = false;
  private freeSpace = { bytes: Infinity, expiresAt: 0 };

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly repository: QuarantineRepository,
    private readonly cipher: CipherService,
    private readonly log: WebhooksLogger,
  ) {
    this.maxBytes = settings.quarantine ? (settings.quarantine.maxBytes ?? DEFAULT_MAX_BYTES) : 0;
  }

  /** Resolves once the request is committed or dropped, but early under load. Never rejects. */
  async quarantineRequest(delivery: Delivery, reason: VerificationFailure['reason']): Promise<void> {
    // A replayed signature would admit its forged payload once retention has deleted its idempotency record.
    if (this.maxBytes === 0 || reason === 'replay') return;
    const minBytes = delivery.request.body.length + ROW_OVERHEAD_BYTES;
    const freeBytes = performance.now() < this.freeSpace.expiresAt ? this.freeSpace.bytes : this.maxBytes;
    if (minBytes > freeBytes) return this.logFull();
    if (this.pendingCount > 0 && this.pendingBytes + minBytes > MAX_QUEUED_BYTES) {
      return this.log.warn(
        'quarantine queue',
        `A rejected request was not quarantined: ${MAX_QUEUED_BYTES} bytes are already waiting to be written.`,
      );
    }
    const row = this.createRow(delivery, reason);
    const { promise, resolve } = Promise.withResolvers<void>();
    this.queue.push({ row, resolve });
    this.pendingCount++;
    this.pendingBytes += row.byte_count;
    this.lastWrite = promise;
    if (!this.isDraining) void this.drainQueue();

    const { requests, bytes } = this.settings.limits;
    if (this.pendingCount > requests * MAX_LIMIT_FRACTION || this.pendingBytes > bytes * MAX_LIMIT_FRACTION) return;
    await awaitWithTimeout(promise, COMMIT_WAIT_MS, 'the quarantine insert').catch(() => undefined);
  }

  /** Resolves once every request that is queued now is committed or dropped. */
  flush(): Promise<void> {
    return this.lastWrite;
  }

  /** Call after deleting requests. */
  invalidateFreeSpace(): void {
    this.freeSpace.expiresAt = 0;
  }

  private createRow(delivery: Delivery, reason: VerificationFailure['reason']): NewQuarantineRow {
    const requestKey = randomUUID();
    const plaintext = serializeDelivery(delivery, requestKey);
    return {
      request_key: requestKey,
      source: delivery.source.name,
      tenant: toIndexKey(delivery.tenant ?? ''),
      reason,
      received_at: new Date(delivery.request.receivedAt),
      byte_count: plaintext.length + ROW_OVERHEAD_BYTES,
      is_encrypted: Number(this.cipher.isEnabled),
      content: this.cipher.encryptBytes(plaintext, getQuarantineContext(requestKey)),
    };
  }

  private async drainQueue(): Promise<void> {
    this.isDraining = true;
    while (this.queue.length > 0) {
      let batchBytes = 0;
      const end = this.queue.findIndex(
        ({ row }, index) => (batchBytes += row.byte_count) > CHUNK_BYTES || index === MAX_BATCH_SIZE,
      );
      const batch = this.queue.splice(0, end < 0 ? this.queue.length : Math.max(end, 1));
      const startedAt = performance.now();
      await this.insertRows(batch.map(({ row }) => row)).catch((error: unknown) =>
        this.log.logFailure('quarantine rejected requests', error),
      );
      for (const { row, resolve } of batch) {
        this.pendingCount--;
        this.pendingBytes -= row.byte_count;
        resolve();
      }
      await sleep(Math.min(performance.now() - startedAt, SECOND));
    }
    this.isDraining = false;
  }

  /** Inserts those of `rows` that fit. */
  private async insertRows(rows: NewQuarantineRow[]): Promise<void> {
    if (!this.isInitialized) await this.repository.initialize();
    this.isInitialized = true;
    if (await this.repository.insertRequests(rows, this.maxBytes)) return;
    let freeBytes = this.maxBytes - (await this.repository.readUsedBytes());
    const fittingRows = rows.filter((row) => row.byte_count <= freeBytes && (freeBytes -= row.byte_count) >= 0);
    if (fittingRows.length > 0) await this.repository.insertRequests(fittingRows, this.maxBytes);
    this.freeSpace = { bytes: freeBytes, expiresAt: performance.now() + FULL_CACHE_MS };
    this.logFull();
  }

  private logFull(): void {
    this.log.warn(
      'quarantine full',
      `A rejected request was not quarantined, because it would exceed quarantine.maxBytes (${this.maxBytes}).`,
    );
  }
}
