import { randomUUID } from 'node:crypto';
import { deserialize, serialize } from 'node:v8';
import { Injectable } from '@nestjs/common';
import { computeDigest, toIndexKey } from '../common/index-keys.js';
import { createOptionsSchema, textSchema, timeSchema } from '../common/schema.js';
import { toDate } from '../common/time.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getAuditContext } from '../encryption/contexts.js';
import { ChangeConflictError } from '../errors/change-conflict.error.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type {
  AuditEntry,
  AuditEntryDetail,
  AuditFilter,
  AuditOptions,
  AuditPage,
} from '../interfaces/audit.interface.js';
import { STATUSES } from '../interfaces/webhook-status.interface.js';
import { AuditRepository, type AuditRow } from '../repositories/audit.repository.js';
import { checkId, idCursorSchema, idSchema, limitSchema, parseInput } from './event-filter.js';

/** They can contain personal data, which must not outlive `erase` or bypass `encryption`. */
const REDACTED_FIELDS = ['search', 'payload', 'error'];
const REDACTED = '[redacted]';
const CURSOR_SEPARATOR = '~';

export const AUDIT_OPTIONS_SHAPE = { actor: textSchema, idempotencyKey: textSchema };
const auditFilterSchema = createOptionsSchema({
  actor: textSchema,
  action: textSchema,
  tenant: textSchema,
  event: idSchema,
  from: timeSchema,
  to: timeSchema,
  limit: limitSchema,
  cursor: idCursorSchema,
});
const changeOptionsSchema = createOptionsSchema({ ...AUDIT_OPTIONS_SHAPE, cursor: textSchema });

export interface AuditedChange<Result> {
  action: string;
  /** The filter or the arguments. Its `tenant` decides which tenant can read the entry. */
  filter: object;
  /** Default: the result's `count`, or 1. */
  getCount?: (result: Result) => number;
}

/** One call of a change, which is a step of it if the result has `next`. */
export interface ChangeStep {
  entryId: number;
  /** The `next` of the previous step. */
  cursor?: string;
  /** The count of the previous steps. */
  previousCount: number;
  /** The count so far, which is recorded if the step fails. */
  count: number;
}

/** Returns JSON that is the same for equal filters. */
export function serializeFilter(filter: object, redactedFields: readonly string[] = REDACTED_FIELDS): string {
  const entries = Object.entries(filter ?? {})
    .filter(([, value]) => value !== undefined)
    .sort(([left], [right]) => (left < right ? -1 : 1))
    .map(([name, value]: [string, unknown]) => [name, redactedFields.includes(name) ? REDACTED : value]);
  return JSON.stringify(Object.fromEntries(entries));
}

/** A cursor of a change ends in a number that its later steps need, such as the id of its audit entry. */
export function joinCursor(cursor: string | undefined, suffix: number): string | undefined {
  return cursor && `${cursor}${CURSOR_SEPARATOR}${suffix}`;
}

export function splitCursor(cursor: string | undefined): { cursor?: string; suffix?: number } {
  const [, start, suffix] = /^(.{1,150})~(\d{1,14})$/.exec(cursor ?? '') ?? [];
  return suffix ? { cursor: start, suffix: Number(suffix) } : { cursor };
}

/** The error of a poll or of `reverify` must not be stored where `encryption` does not apply. */
function redactErrors(result: unknown): unknown {
  if (Array.isArray(result)) return result.map(redactErrors);
  return (result as { error?: string } | undefined)?.error ? { ...(result as object), error: REDACTED } : result;
}

function toAuditEntry(row: AuditRow): AuditEntry {
  return {
    id: row.id,
    at: toDate(row.started_at),
    actor: row.actor,
    action: row.action,
    tenant: row.tenant || undefined,
    filter: JSON.parse(row.filter_json) as AuditEntry['filter'],
    count: row.amount ?? undefined,
    state: row.state,
    completedAt: row.completed_at === null ? undefined : toDate(row.completed_at),
  };
}

/** Records changes, and makes them idempotent. */
@Injectable()
export class AuditLogService {
  constructor(
    private readonly audit: AuditRepository,
    private readonly cipher: CipherService,
    private readonly log: WebhooksLogger,
  ) {}

  async listEntries(filter: AuditFilter): Promise<AuditPage> {
    const { limit = 50, cursor, ...criteria } = parseInput(auditFilterSchema, filter, 'The filter');
    const rows = await this.audit.findEntries({ ...criteria, beforeId: cursor }, limit + 1);
    const entries = rows.slice(0, limit).map(toAuditEntry);
    return { entries, next: rows.length > limit ? String(entries.at(-1)?.id) : undefined };
  }

  async getEntry(id: number): Promise<AuditEntryDetail | undefined> {
    checkId(id);
    const [row] = await this.audit.findEntries({ id }, 1);
    if (!row) return undefined;
    const counts = await this.audit.countLinkedEvents(id);
    const statusCounts = Object.fromEntries(STATUSES.map((status) => [status, counts[status] ?? 0]));
    return { ...toAuditEntry(row), statusCounts: statusCounts as AuditEntryDetail['statusCounts'] };
  }

  /**
   * Commits an entry, runs `apply`, and completes the entry, so that no change is unrecorded. If `apply` rejects with
   * a `WebhookInputError` before it has counted anything, it has changed nothing and the entry is deleted.
   */
  async recordChange<Result>(
    change: AuditedChange<Result>,
    options: AuditOptions & { cursor?: string },
    apply: (step: ChangeStep) => Promise<Result>,
  ): Promise<Result> {
    const { idempotencyKey, cursor = '' } = parseInput(changeOptionsSchema, options, change.action);
    const { entry, isNew } = await this.findOrInsertEntry(change, options);
    // A stored result can hold the error text of a poll.
    const context = getAuditContext(entry.change_key);
    if (!isNew) {
      const storedText = entry.step_result && this.cipher.decryptText(entry.step_result, context);
      const stored = storedText && (deserialize(Buffer.from(storedText, 'base64')) as StoredStep<Result>);
      if (stored && cursor === entry.step_cursor) return stored.result;
      // The change was repeated from its first step, so the caller continues after the latest one.
      if (stored && !cursor) return { ...stored.result, count: entry.amount };
      const isRetry = entry.state === 'failed' && cursor === entry.step_cursor && !idempotencyKey;
      const isNextStep = stored && cursor === stored.next;
      if (!(isRetry || isNextStep) || !(await this.audit.startStep(entry, cursor))) throw createConflictError(entry);
    }

    const previousCount = entry.amount ?? 0;
    const step = { entryId: entry.id, cursor: splitCursor(options.cursor).cursor, previousCount, count: 0 };
    const stepResult = await apply(step).catch(async (error: unknown) => {
      const isRejected = isNew && step.count === 0 && error instanceof WebhookInputError;
      await (
        isRejected ? this.audit.deleteEntry(entry.id) : this.audit.endStep(entry.id, 'failed', step.count, null)
      ).catch((failure: unknown) => this.log.logFailure('complete an audit entry', failure));
      throw error;
    });
    const { count = 1, next: nextCursor } = (stepResult ?? {}) as { count?: number; next?: string };
    const next = joinCursor(nextCursor, entry.id);
    const result = next ? { ...stepResult, next } : stepResult;
    // Only a call with a key or a cursor can be recognized when it is repeated.
    const stored =
      idempotencyKey || cursor || next ? serialize({ result: redactErrors(result), next }).toString('base64') : null;
    await this.audit
      .endStep(
        entry.id,
        next ? 'started' : 'completed',
        change.getCount?.(stepResult) ?? count,
        stored && this.cipher.encryptText(stored, context),
      )
      // The change is committed. An error would make the caller repeat it.
      .catch((failure: unknown) => this.log.logFailure('complete an audit entry', failure));
    return result;
  }

  /** Shows the step's entry in the history of an event. */
  linkEvent({ entryId }: ChangeStep, eventId: number): Promise<void> {
    return this.audit.linkEvents(entryId, [eventId]);
  }

  private async findOrInsertEntry(
    { action, filter }: Pick<AuditedChange<unknown>, 'action' | 'filter'>,
    { actor = 'service', idempotencyKey, cursor = '' }: AuditOptions & { cursor?: string },
  ): Promise<{ entry: AuditRow; isNew: boolean }> {
    const { tenant } = (filter ?? {}) as { tenant?: unknown };
    const row = {
      actor: toIndexKey(actor),
      action,
      tenant: typeof tenant === 'string' ? toIndexKey(tenant) : '',
      filter_json: serializeFilter(filter),
      step_cursor: toIndexKey(cursor),
    };
    // The key is not stored, so it salts the digest of the redacted fields.
    const filterText = idempotencyKey ? serializeFilter(filter, []) : row.filter_json;
    const fingerprint = computeDigest(actor, action, idempotencyKey, filterText);
    const changeKey = computeDigest(actor, row.tenant, idempotencyKey ?? randomUUID());
    const { suffix: id } = splitCursor(cursor);
    const isNew = id === undefined && (await this.audit.insertEntry({ ...row, fingerprint, change_key: changeKey }));
    const [entry] = await this.audit.findEntries(id === undefined ? { changeKey } : { id }, 1);
    if (entry?.fingerprint === fingerprint) return { entry, isNew };
    throw new WebhookInputError(
      id === undefined
        ? 'idempotencyKey was already used for another change. Use a new key.'
        : 'cursor must be the "next" of a call with the same filter, actor and idempotencyKey.',
    );
  }
}

interface StoredStep<Result> {
  result: Result;
  next?: string;
}

function createConflictError({ id, action, state }: AuditRow): ChangeConflictError {
  const status = state === 'failed' ? 'failed, and may be applied in part' : 'is running or was interrupted';
  return new ChangeConflictError(`This ${action} ${status}. See audit entry ${id} before you start another one.`);
}
