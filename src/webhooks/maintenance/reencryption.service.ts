import { Injectable } from '@nestjs/common';
import { sql } from '../database/sql.js';
import { CipherService } from '../encryption/cipher.service.js';
import {
  getAuditContext,
  getPollContext,
  type EncryptedColumn,
  getRowContext,
  getQuarantineContext,
  getRejectionContext,
  type RowKey,
} from '../encryption/contexts.js';
import { mapStoredErrorTexts, toErrorColumns } from '../encryption/error-texts.js';
import { skipCorrupt } from '../errors/encryption.errors.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import { CHUNK_BYTES, getContentBytes } from '../events/content.js';
import { SearchKeyService } from '../ingestion/search-key.service.js';
import type { StepOptions } from '../interfaces/management.interface.js';
import type { ReencryptResult } from '../interfaces/storage.interface.js';
import { ContentRepository, type ContentTable } from '../repositories/content.repository.js';
import { QuarantineRepository } from '../repositories/quarantine.repository.js';
import {
  ReencryptionRepository,
  type ContentRewrite,
  type TextRow,
  type TextTable,
} from '../repositories/reencryption.repository.js';

const BATCH_SIZE = 100;
const KEY_COLUMNS = ['source', 'tenant', 'event_id', 'id_scope'];

/** Rewrites the batch after `afterKey`. Returns its last key, or `undefined` at the end of the table. */
type Pass = (afterKey: string, counter: ProgressCounter) => Promise<string | undefined>;

/** Counts the rewritten rows, also if a later row fails. */
type ProgressCounter = { count: number };

const getLastKey = (rows: readonly { id: number | string }[]): string | undefined =>
  rows.length === BATCH_SIZE ? String(rows.at(-1)?.id) : undefined;

/** Rewrites every stored value that the first key has not encrypted. */
@Injectable()
export class ReencryptionService {
  private readonly passes: readonly Pass[] = [
    (afterKey, counter) => this.rewriteContents('events', afterKey, counter),
    (afterKey, counter) => this.rewriteContents('conflicts', afterKey, counter),
    (afterKey, counter) => this.rewriteQuarantine(afterKey, counter),
    this.createTextPass(
      { table: 'events', columns: [...KEY_COLUMNS, 'last_error', 'encrypted_error', 'progress'] },
      (row) => {
        const rotate = (column: EncryptedColumn) => (text: string) =>
          this.rotateText(text, getRowContext(column, row as TextRow & RowKey));
        const lastError = row.encrypted_error ?? row.last_error;
        return {
          ...(lastError && toErrorColumns(rotate('last_error')(lastError))),
          progress: mapStoredErrorTexts(row.progress ?? null, rotate('progress')),
        };
      },
    ),
    this.createTextPass(
      { table: 'refusals', columns: ['source', 'reason', 'detail'] },
      ({ source, reason, detail }) => ({
        detail: detail && this.rotateText(detail, getRejectionContext(source as string, reason as string)),
      }),
    ),
    this.createTextPass({ table: 'audit', columns: ['change_key', 'step_result'] }, (row) => ({
      step_result: row.step_result && this.rotateText(row.step_result, getAuditContext(row.change_key as string)),
    })),
    this.createTextPass(
      { table: 'state', key: 'name', columns: ['content'], where: sql`name > 'poll:' AND name < 'poll;'` },
      ({ content }) => {
        const poll = JSON.parse(content as string) as { source: string; tenant?: string; error?: string };
        return {
          content: poll.error && JSON.stringify({ ...poll, error: this.rotateText(poll.error, getPollContext(poll)) }),
        };
      },
    ),
  ];

  constructor(
    private readonly cipher: CipherService,
    private readonly repository: ReencryptionRepository,
    private readonly contents: ContentRepository,
    private readonly quarantine: QuarantineRepository,
    private readonly searchKeys: SearchKeyService,
  ) {}

  /** Adds each rewritten row to `counter`. */
  async reencrypt(
    { cursor = '0_', budgetMs = Infinity }: StepOptions,
    counter: ProgressCounter,
  ): Promise<ReencryptResult> {
    if (!this.cipher.isEnabled) throw new WebhookInputError('reencrypt needs the option encryption.keys.');
    const [, firstPass, firstKey = ''] = /^(\d)_(\d{0,15}|poll:[\w.:-]+)$/.exec(cursor) ?? [];
    if (!firstPass) throw new WebhookInputError('cursor must be the "next" of an earlier reencrypt.');
    const deadline = performance.now() + budgetMs;
    let [passIndex, afterKey] = [Number(firstPass), firstKey];
    while (passIndex < this.passes.length) {
      afterKey = (await (this.passes[passIndex] as Pass)(afterKey, counter)) ?? '';
      if (afterKey === '') passIndex++;
      if (passIndex < this.passes.length && performance.now() >= deadline)
        return { count: counter.count, next: `${passIndex}_${afterKey}` };
    }
    return { count: counter.count };
  }

  private rotateText(text: string, context: string): string {
    const { cipher } = this;
    if (cipher.isCurrent(text)) return text;
    return skipCorrupt(() => cipher.encryptText(cipher.decryptText(text, context), context)) ?? text;
  }

  /** `rotate` returns the new value of each column that holds encrypted text. */
  private createTextPass(table: TextTable, rotate: (row: TextRow) => Record<string, string | null | undefined>): Pass {
    return async (afterKey, counter) => {
      for (;;) {
        const rows = await this.repository.readRows(table, table.key ? afterKey : Number(afterKey) || 0, BATCH_SIZE);
        let hasConflict = false;
        for (const row of rows) {
          const changes = Object.entries(rotate(row)).filter(([column, value]) => value && value !== row[column]);
          if (changes.length === 0) continue;
          if (await this.repository.replaceTexts(table, row, changes as [string, string][])) counter.count++;
          else hasConflict = true;
        }
        // A concurrent write may have left one of the row's columns under the old key, so the batch is read again.
        if (!hasConflict) return getLastKey(rows);
      }
    };
  }

  private async rewriteContents(table: ContentTable, afterKey: string, counter: ProgressCounter): ReturnType<Pass> {
    const { cipher, repository } = this;
    const columns = ['type', 'chunks', 'SUBSTR(envelope, 1, 32) AS envelope_start'];
    const rows = await repository.readRows({ table, columns }, Number(afterKey) || 0, BATCH_SIZE);
    const candidates = rows.filter((row) => Number(row.chunks) > 0 || !cipher.isCurrent(row.envelope_start ?? null));
    const typesById = new Map(candidates.map((row) => [Number(row.id), row.type as string]));

    let pending: ContentRewrite[] = [];
    let pendingBytes = 0;
    for await (const row of this.contents.readContents(table, [...typesById.keys()])) {
      if (cipher.isCurrent(row.envelope)) continue;
      const context = getRowContext(table, row);
      const plaintext = cipher.decryptIntactContent(row, context);
      if (plaintext.envelope === null) continue;
      const rewrite = {
        row,
        content: cipher.encryptContent(plaintext, context),
        // A digest cannot be converted to another key, so the search keys are computed again.
        search_digests: this.searchKeys.recomputeSearchDigests(row.source, typesById.get(row.id) as string, plaintext),
      };
      if (row.chunks > 0) {
        counter.count += await repository.replaceContents(table, [rewrite]);
        continue;
      }
      pending.push(rewrite);
      if ((pendingBytes += getContentBytes(rewrite.content)) < CHUNK_BYTES) continue;
      counter.count += await repository.replaceContents(table, pending);
      [pending, pendingBytes] = [[], 0];
    }
    counter.count += await repository.replaceContents(table, pending);
    return getLastKey(rows);
  }

  private async rewriteQuarantine(afterKey: string, counter: ProgressCounter): ReturnType<Pass> {
    const { cipher, quarantine } = this;
    const rows = await quarantine.findRequests({ afterId: Number(afterKey) || 0 }, BATCH_SIZE);
    for (const row of rows) {
      const stored = await quarantine.readContent(row);
      if (!stored || (stored.isEncrypted && cipher.isCurrentBytes(stored.content))) continue;
      const context = getQuarantineContext(row.request_key);
      const plaintext = stored.isEncrypted
        ? skipCorrupt(() => cipher.decryptBytes(stored.content, context))
        : stored.content;
      if (!plaintext) continue;
      await quarantine.replaceContent(row, cipher.encryptBytes(plaintext, context));
      counter.count++;
    }
    return getLastKey(rows);
  }
}
