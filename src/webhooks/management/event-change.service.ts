import { Injectable } from '@nestjs/common';
import { dependsOnStatus } from '../common/change-actions.js';
import { computeDigest } from '../common/index-keys.js';
import {
  booleanSchema,
  createIntegerSchema,
  createOptionsSchema,
  functionSchema,
  timeSchema,
} from '../common/schema.js';
import { toDate } from '../common/time.js';
import type { ChangeOptions, Counted, EventFilter, EventSelector } from '../interfaces/management.interface.js';
import type { SummaryRow } from '../repositories/access-paths.js';
import { AuditRepository } from '../repositories/audit.repository.js';
import { StateRepository } from '../repositories/state.repository.js';
import {
  AUDIT_OPTIONS_SHAPE,
  AuditLogService,
  joinCursor,
  serializeFilter,
  splitCursor,
  type ChangeStep,
} from './audit-log.service.js';
import { parseInput, STEP_SHAPE, toSelection } from './event-filter.js';
import { BATCH_INTERCEPTOR, type BatchInterceptor } from './event-query.service.js';

const changeOptionsSchema = createOptionsSchema({
  dryRun: booleanSchema,
  maxCount: createIntegerSchema(0, Number.MAX_SAFE_INTEGER),
  ifUnchangedSince: timeSchema,
  ...STEP_SHAPE,
  ...AUDIT_OPTIONS_SHAPE,
  onProgress: functionSchema,
});

type Precondition = Pick<ChangeOptions, 'maxCount' | 'ifUnchangedSince'>;
type ApplyChange = (options: ChangeOptions) => Promise<Counted>;

export interface EventChange {
  action: string;
  target: EventSelector;
  /** Further arguments for the audit entry, such as the handler. */
  details?: object;
}

const getDryRunName = (action: string, filter: object, asOf: Date): string =>
  computeDigest(action, serializeFilter({ ...filter, to: asOf }));

/** Applies the audit log and the preconditions to a change of events. */
@Injectable()
export class EventChangeService {
  constructor(
    private readonly auditLog: AuditLogService,
    private readonly audit: AuditRepository,
    private readonly state: StateRepository,
  ) {}

  /** `apply` must pass its options to `EventQueryService.sumOverEvents`. */
  async runChange(
    { action, target, details }: EventChange,
    options: ChangeOptions,
    apply: ApplyChange,
  ): Promise<Counted> {
    parseInput(changeOptionsSchema, options, action);
    const { actor, idempotencyKey, maxCount, ifUnchangedSince, ...stepOptions } = options;
    const eventFilter = typeof target === 'object' ? target : { id: target };
    toSelection(eventFilter);
    const filter = { ...eventFilter, ...details };
    if (options.dryRun) return this.runDryRun(action, filter, stepOptions, apply);

    const confirmation = await this.readConfirmation(action, filter);
    const precondition = {
      maxCount: maxCount ?? confirmation.maxCount,
      ifUnchangedSince: ifUnchangedSince ?? confirmation.ifUnchangedSince,
    };
    const auditOptions = { actor, idempotencyKey, cursor: options.cursor };
    return this.auditLog.recordChange({ action, filter }, auditOptions, async (step) => {
      const interceptBatch: BatchInterceptor = async (rows, write) => {
        const linkedRows = await this.linkRows(step, rows, precondition);
        const count = linkedRows.length > 0 ? await write(linkedRows) : 0;
        step.count += count;
        return count;
      };
      const interceptedOptions = { ...stepOptions, cursor: step.cursor, [BATCH_INTERCEPTOR]: interceptBatch };
      return { ...(await apply(interceptedOptions)), auditId: step.entryId };
    });
  }

  private async runDryRun(
    action: string,
    filter: EventFilter,
    options: ChangeOptions,
    apply: ApplyChange,
  ): Promise<Counted> {
    const { cursor, suffix } = splitCursor(options.cursor);
    const countedAt = new Date(suffix ?? (await this.state.readDatabaseTime()).getTime() + 1);
    const result = await apply({ ...options, cursor });
    // An `asOf` that repeats the caller's own `to` does not identify this dry run.
    if (result.asOf.getTime() !== filter.to?.getTime()) {
      await this.audit.recordDryRun(getDryRunName(action, filter, result.asOf), result.count, cursor === undefined);
    }
    return { ...result, next: joinCursor(result.next, countedAt.getTime()), countedAt };
  }

  /** A change whose `to` is the `asOf` of its dry run applies only to what that counted. */
  private async readConfirmation(action: string, filter: EventFilter): Promise<Precondition> {
    const maxCount = filter.to && (await this.audit.readDryRunCount(getDryRunName(action, filter, filter.to)));
    if (maxCount === undefined) return {};
    return { maxCount, ifUnchangedSince: dependsOnStatus(action, filter) ? filter.to : undefined };
  }

  /** Links the rows that meet the precondition to the audit entry, and returns them. */
  private async linkRows(step: ChangeStep, rows: SummaryRow[], precondition: Precondition): Promise<SummaryRow[]> {
    const { maxCount = Infinity, ifUnchangedSince: since } = precondition;
    const remainingCount = Math.max(maxCount - step.previousCount - step.count, 0);
    const candidates = rows
      .filter((row) => !since || row.processed_at === null || toDate(row.processed_at) < since)
      .slice(0, remainingCount);
    const ids = candidates.map(({ id }) => id);
    if (ids.length === 0) return [];
    if (!since) return this.audit.linkEvents(step.entryId, ids).then(() => candidates);
    const linkedIds = await this.audit.linkUnchangedEvents(step.entryId, ids, since);
    return candidates.filter(({ id }) => linkedIds.has(id));
  }
}
