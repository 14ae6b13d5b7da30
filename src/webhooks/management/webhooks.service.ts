import { Injectable } from '@nestjs/common';
import { booleanSchema, createOptionsSchema } from '../common/schema.js';
import type { AuditEntryDetail, AuditFilter, AuditOptions, AuditPage } from '../interfaces/audit.interface.js';
import type { HandlerOverview, PauseScope } from '../interfaces/handler-operations.interface.js';
import type { BackfillOptions } from '../interfaces/management.interface.js';
import { ReencryptionService } from '../maintenance/reencryption.service.js';
import { RetentionService } from '../maintenance/retention.service.js';
import { AUDIT_OPTIONS_SHAPE, AuditLogService } from './audit-log.service.js';
import { ConflictService } from './conflict.service.js';
import { EventChangeService } from './event-change.service.js';
import { parseInput, STEP_SHAPE, toSelection } from './event-filter.js';
import { EventMutationService } from './event-mutation.service.js';
import { EventQueryService } from './event-query.service.js';
import { HandlerOperationsService } from './handler-operations.service.js';
import { HandlerOverviewService } from './handler-overview.service.js';
import { ManualReconciliationService } from './manual-reconciliation.service.js';
import { QuarantineService } from './quarantine.service.js';
import { TrustedIngestionService } from './trusted-ingestion.service.js';
import type * as Types from '../interfaces/management.interface.js';
import type * as StorageTypes from '../interfaces/storage.interface.js';

const ingestOptionsSchema = createOptionsSchema({ handled: booleanSchema });
const reencryptOptionsSchema = createOptionsSchema({ ...STEP_SHAPE, ...AUDIT_OPTIONS_SHAPE });

/** Queries and changes stored events. A call with invalid arguments rejects with a `WebhookInputError`. */
@Injectable()
export class WebhooksService {
  constructor(
    private readonly auditLog: AuditLogService,
    private readonly changes: EventChangeService,
    private readonly queries: EventQueryService,
    private readonly mutations: EventMutationService,
    private readonly operations: HandlerOperationsService,
    private readonly overview: HandlerOverviewService,
    private readonly conflicts: ConflictService,
    private readonly ingestion: TrustedIngestionService,
    private readonly reconciler: ManualReconciliationService,
    private readonly retention: RetentionService,
    private readonly quarantine: QuarantineService,
    private readonly reencryption: ReencryptionService,
  ) {}

  /** One page of events, without their payloads. */
  list(options: Types.ListOptions = {}): Promise<Types.EventPage> {
    return this.queries.listEvents(options);
  }

  /** One event by its row id, with its payload and the outcome of each handler. */
  async get(id: number): Promise<Types.EventDetail | undefined> {
    return this.queries.getEvent(id);
  }

  async count(filter: Types.EventFilter = {}, options: Types.StepOptions = {}): Promise<Types.Counted> {
    return this.queries.sumOverEvents(toSelection(filter), options, (rows) => rows.length);
  }

  /** Events grouped by their last error: `dead` ones, unless the filter has a status. */
  errors(filter: Types.EventFilter = {}, options: Types.StepOptions = {}): Promise<Types.ErrorGroups> {
    return this.queries.groupByError(filter, options);
  }

  /** Counts by status, and how long events have waited. `countUpTo` bounds the time that it takes. */
  async stats(options: Types.StatsOptions = {}): Promise<Types.Stats> {
    return this.queries.readStats(options);
  }

  /** Runs now, with a fresh set of attempts, the handlers that have not succeeded. */
  retry(target: Types.EventSelector, options: Types.ChangeOptions = {}): Promise<Types.Counted> {
    return this.changes.runChange({ action: 'retry', target }, options, (step) => this.mutations.retry(target, step));
  }

  /** Runs one handler again on finished events, with a new idempotency key. Its transaction commits once more. */
  async replay(
    handler: string,
    target: Types.EventSelector,
    options: Types.ChangeOptions = {},
  ): Promise<Types.Counted> {
    const change = { action: 'replay', target, details: { handler } };
    return this.changes.runChange(change, options, (step) => this.mutations.replay(handler, target, step));
  }

  /** Runs a handler on the matching events that it has never run on. It is safe to repeat. */
  backfill(handler: string, filter: Types.EventSelector = {}, options: BackfillOptions = {}): Promise<Types.Counted> {
    const { force, ...changeOptions } = options;
    const change = { action: 'backfill', target: filter, details: { handler, force } };
    return this.changes.runChange(change, changeOptions, (step) =>
      this.mutations.backfill(handler, filter, step, force),
    );
  }

  /** Starts no further job in `scope`, in any process, until `resume`. Events are still stored. */
  pause(scope: PauseScope, options: AuditOptions = {}): Promise<void> {
    return this.auditLog.recordChange({ action: 'pause', filter: scope }, options, () => this.operations.pause(scope));
  }

  resume(scope: PauseScope, options: AuditOptions = {}): Promise<void> {
    return this.auditLog.recordChange({ action: 'resume', filter: scope }, options, () =>
      this.operations.resume(scope),
    );
  }

  /** Removes a `worker.group` that has no live worker, so that events no longer wait for it. */
  removeGroup(name: string, options: AuditOptions = {}): Promise<void> {
    return this.auditLog.recordChange({ action: 'removeGroup', filter: { group: name } }, options, () =>
      this.operations.removeGroup(name),
    );
  }

  /** The handlers of all workers, each with its backlog, limits and live processes. */
  listHandlers(): Promise<HandlerOverview> {
    return this.overview.listHandlers();
  }

  /** Cancels events that have not succeeded. A handler that is running can no longer commit. */
  discard(target: Types.EventSelector, options: Types.ChangeOptions = {}): Promise<Types.Counted> {
    return this.changes.runChange({ action: 'discard', target }, options, (step) =>
      this.mutations.discard(target, step),
    );
  }

  /**
   * Removes payloads, headers and errors permanently, and discards what has not succeeded. Duplicates stay duplicates.
   */
  erase(target: Types.EventSelector, options: Types.ChangeOptions = {}): Promise<Types.Counted> {
    return this.changes.runChange({ action: 'erase', target }, options, (step) => this.mutations.erase(target, step));
  }

  /** One page of the deliveries that have the id of a stored event and different content. */
  listConflicts(filter: Types.ConflictFilter = {}): Promise<Types.ConflictPage> {
    return this.conflicts.listConflicts(filter);
  }

  /** One conflict, with its payload whatever its size. */
  getConflict(id: number): Promise<Types.Conflict | undefined> {
    return this.conflicts.getConflict(id);
  }

  /**
   * Stores a conflict as a separate event, which then runs. A repeated call returns the same event, with `duplicate`.
   */
  async acceptConflict(id: number, options: AuditOptions = {}): Promise<Types.Ingested> {
    const filter = { conflict: id, tenant: (await this.conflicts.getConflict(id))?.tenant };
    const getCount = ({ duplicate }: Types.Ingested): number => (duplicate ? 0 : 1);
    return this.auditLog.recordChange({ action: 'acceptConflict', filter, getCount }, options, async (step) => {
      const result = await this.conflicts.acceptConflict(id);
      if (!result.duplicate) await this.auditLog.linkEvent(step, result.id);
      return result;
    });
  }

  /** Stores an event without a signature check or `beforeAccept`. With `handled`, no handler runs. */
  async ingest(
    source: string,
    event: Types.TrustedEvent,
    options: { handled?: boolean } = {},
  ): Promise<Types.Ingested> {
    const { handled = false } = parseInput(ingestOptionsSchema, options, 'ingest');
    return this.ingestion.ingest(source, event, handled);
  }

  /** Polls now. A poll that failed has `error` in its result. */
  reconcile(options: Types.ReconcileNowOptions = {}): Promise<Types.ReconcileResult[]> {
    return this.reconciler.reconcileSources(options);
  }

  /** Stops the running polls, in any process, within about a second. Their checkpoints do not move. */
  cancelReconciliation(scope: Types.PollScope = {}, options: AuditOptions = {}): Promise<{ count: number }> {
    return this.reconciler.cancelPolls(scope, options);
  }

  /** One page of the requests that failed verification, without their headers and bodies. */
  listQuarantine(filter: StorageTypes.QuarantineFilter = {}): Promise<StorageTypes.QuarantinePage> {
    return this.quarantine.listRequests(filter);
  }

  /** Verifies quarantined requests with the current secrets, as of their arrival time, and stores those that pass. */
  async reverify(reverifyOptions: StorageTypes.ReverifyOptions & AuditOptions): Promise<StorageTypes.ReverifyResult> {
    const { actor, idempotencyKey, ...options } = { ...reverifyOptions };
    const change = { action: 'reverify', filter: { source: options.source, tenant: options.tenant } };
    return this.auditLog.recordChange(change, { actor, idempotencyKey, cursor: options.cursor }, ({ cursor }) =>
      this.quarantine.reverify({ ...options, cursor }),
    );
  }

  /** Deletes quarantined requests. */
  clearQuarantine(scope: StorageTypes.QuarantineScope, options: AuditOptions = {}): Promise<{ count: number }> {
    return this.auditLog.recordChange({ action: 'clearQuarantine', filter: scope }, options, () =>
      this.quarantine.clearRequests(scope),
    );
  }

  /** Encrypts with the first of `encryption.keys` every row that is plaintext or has another key. Safe to repeat. */
  async reencrypt(options: Types.StepOptions & AuditOptions = {}): Promise<StorageTypes.ReencryptResult> {
    const { budgetMs, ...auditOptions } = parseInput(reencryptOptionsSchema, options, 'reencrypt');
    return this.auditLog.recordChange({ action: 'reencrypt', filter: {} }, auditOptions, (step) =>
      this.reencryption.reencrypt({ cursor: step.cursor, budgetMs }, step),
    );
  }

  /** Applies `retention` now. Without that option it removes nothing. */
  prune(options: AuditOptions = {}): Promise<Types.Pruned> {
    const getCount = ({ payloads, rows }: Types.Pruned): number => payloads + rows;
    return this.auditLog.recordChange({ action: 'prune', filter: {}, getCount }, options, () =>
      this.retention.pruneNow(),
    );
  }

  /** One page of the changes that were made through this service, the admin API or the CLI. */
  listAuditLog(filter: AuditFilter = {}): Promise<AuditPage> {
    return this.auditLog.listEntries(filter);
  }

  /** One change, with the current statuses of its events, which show the progress and outcome of a retry. */
  getAuditEntry(id: number): Promise<AuditEntryDetail | undefined> {
    return this.auditLog.getEntry(id);
  }
}
