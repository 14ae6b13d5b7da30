import { Inject, Injectable } from '@nestjs/common';
import { IdleDeadline } from '../common/idle-deadline.js';
import { PollingLoop } from '../common/polling-loop.js';
import { createOptionsSchema, textSchema } from '../common/schema.js';
import { getErrorMessage } from '../common/text.js';
import { DAY, MINUTE, SECOND, awaitWithTimeout } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getQuarantineContext } from '../encryption/contexts.js';
import { IngestionService } from '../ingestion/ingestion.service.js';
import type { Source } from '../interfaces/source.interface.js';
import type * as Types from '../interfaces/storage.interface.js';
import { QuarantineWriterService } from '../receiver/quarantine-writer.service.js';
import { deserializeDelivery } from '../receiver/quarantined-request.js';
import { VerifierService } from '../receiver/verifier.service.js';
import {
  QuarantineRepository,
  type QuarantineCriteria,
  type QuarantineRow,
} from '../repositories/quarantine.repository.js';
import { idCursorSchema, limitSchema, parseInput, requireSource, STEP_SHAPE } from './event-filter.js';

const DEFAULT_MAX_AGE_MS = 7 * DAY;
const BATCH_SIZE = 200;
const STOP_TIMEOUT_MS = 5 * SECOND;

type ReverifyOutcome = 'stored' | 'duplicate' | 'withoutEvent' | 'failed' | 'deleted';

const SCOPE_SHAPE = { source: textSchema, tenant: textSchema };
const filterSchema = createOptionsSchema({ ...SCOPE_SHAPE, limit: limitSchema, cursor: idCursorSchema });
const reverifySchema = createOptionsSchema({ ...SCOPE_SHAPE, ...STEP_SHAPE, cursor: idCursorSchema }).extend({
  source: textSchema,
});
const scopeSchema = createOptionsSchema(SCOPE_SHAPE).extend({ source: textSchema });

/** Lists, verifies again, and expires quarantined requests. */
@Injectable()
export class QuarantineService {
  private readonly maxAgeMs: number;
  private readonly expiryLoop: PollingLoop;

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly repository: QuarantineRepository,
    private readonly writer: QuarantineWriterService,
    private readonly verifier: VerifierService,
    private readonly ingestion: IngestionService,
    private readonly cipher: CipherService,
    private readonly log: WebhooksLogger,
  ) {
    // After `rowsMs` a request could no longer be recognized as a duplicate.
    const { quarantine, retention } = settings;
    this.maxAgeMs = Math.min(quarantine?.maxAgeMs ?? DEFAULT_MAX_AGE_MS, retention?.rowsMs ?? Infinity);
    const intervalMs = Math.min(Math.max(this.maxAgeMs / 2, SECOND), MINUTE);
    this.expiryLoop = new PollingLoop(
      async () => ((await this.deleteBatch(this.getExpiryCriteria())) === BATCH_SIZE ? 0 : intervalMs),
      (error) => {
        log.logFailure('delete expired requests from the quarantine', error);
        return intervalMs;
      },
    );
  }

  start(): void {
    if (this.settings.quarantine) this.expiryLoop.start();
  }

  async stop(): Promise<void> {
    const stopping = Promise.all([this.expiryLoop.stop(), this.writer.flush()]);
    await awaitWithTimeout(stopping, STOP_TIMEOUT_MS, 'writing the quarantine').catch((error: unknown) =>
      this.log.logFailure('shut down', error),
    );
  }

  async listRequests(filter: Types.QuarantineFilter): Promise<Types.QuarantinePage> {
    const { limit = 50, cursor, ...scope } = parseInput(filterSchema, filter, 'The filter');
    const criteria = { ...scope, afterId: cursor, newestFirst: true };
    const rows = await this.repository.findRequests(criteria, limit + 1);
    const requests = rows.slice(0, limit).map((row) => ({
      id: row.id,
      source: row.source,
      tenant: row.tenant || undefined,
      reason: row.reason,
      receivedAt: row.received_at,
      bytes: row.byte_count,
    }));
    const next = rows.length > limit ? String(requests.at(-1)?.id) : undefined;
    return { requests, next, usedBytes: await this.repository.readUsedBytes(), maxBytes: this.writer.maxBytes };
  }

  /** Proceeds in order of arrival, one request at a time, so that the events keep that order. */
  async reverify(options: Types.ReverifyOptions): Promise<Types.ReverifyResult> {
    const { cursor } = parseInput(reverifySchema, options, 'reverify');
    const source = requireSource(this.settings, options.source);
    const stepDeadline = performance.now() + (options.budgetMs ?? Infinity);
    const criteria = { source: source.name, tenant: options.tenant, afterId: cursor };
    await this.writer.flush();
    // Requests that arrive from now on are left out, so that a flood cannot prolong the call.
    const [newest] = await this.repository.findRequests({ newestFirst: true }, 1);

    const result: Types.ReverifyResult = { count: 0, stored: 0, duplicates: 0, failed: 0 };
    for (;;) {
      const batch = await this.repository.findRequests(criteria, BATCH_SIZE);
      const rows = batch.filter(({ id }) => id <= (newest?.id ?? 0));
      if (rows.length === 0) return result;
      for (const row of rows) {
        const outcome = await this.reverifyRequest(source, row).catch((error: unknown) => {
          result.error = getErrorMessage(error);
          return 'failed' as const;
        });
        if (outcome === 'failed') result.failed++;
        else if (outcome !== 'deleted') result.count++;
        if (outcome === 'stored') result.stored++;
        if (outcome === 'duplicate') result.duplicates++;
        criteria.afterId = row.id;
        if (performance.now() >= stepDeadline) return { ...result, next: String(row.id) };
      }
    }
  }

  async clearRequests(scope: Types.QuarantineScope): Promise<{ count: number }> {
    parseInput(scopeSchema, scope, 'clearQuarantine');
    // A tenant that is undefined by mistake would widen the deletion.
    if ('tenant' in scope) parseInput(textSchema, scope.tenant, 'tenant');
    await this.writer.flush();
    const criteria = { ...scope, receivedBefore: new Date(Date.now() + 1) };
    for (let count = 0; ;) {
      const deletedCount = await this.deleteBatch(criteria);
      count += deletedCount;
      if (deletedCount < BATCH_SIZE) return { count };
    }
  }

  private async reverifyRequest(source: Source, row: QuarantineRow): Promise<ReverifyOutcome> {
    if (row.received_at < this.getExpiryCriteria().receivedBefore) return 'deleted';
    const stored = await this.repository.readContent(row);
    if (!stored) return 'deleted';
    const { content, isEncrypted } = stored;
    const plaintext = isEncrypted ? this.cipher.decryptBytes(content, getQuarantineContext(row.request_key)) : content;
    const deadline = new IdleDeadline(MINUTE);
    const delivery = await deadline.race(deserializeDelivery(source, row, plaintext));
    const verdict = await deadline.race(this.verifier.verifyRequest(delivery, deadline, delivery.secrets));
    if (!verdict.valid) return 'failed';

    const ingested = verdict.handshake
      ? undefined
      : await this.ingestion.ingestRequest({ ...delivery, signingSecret: verdict.signingSecret }, deadline);
    await this.deleteRows([row]);
    if (ingested?.outcome === 'accepted') return 'stored';
    return ingested?.outcome === 'duplicate' ? 'duplicate' : 'withoutEvent';
  }

  private getExpiryCriteria(): { receivedBefore: Date } {
    return { receivedBefore: new Date(Math.max(Date.now() - this.maxAgeMs, 0)) };
  }

  private async deleteBatch(criteria: QuarantineCriteria): Promise<number> {
    const rows = await this.repository.findRequests(criteria, BATCH_SIZE);
    await this.deleteRows(rows);
    return rows.length;
  }

  private async deleteRows(rows: readonly QuarantineRow[]): Promise<void> {
    await this.repository.deleteRequests(rows);
    this.writer.invalidateFreeSpace();
  }
}
