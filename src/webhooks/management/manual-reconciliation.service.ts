import { Injectable } from '@nestjs/common';
import { createIntegerSchema, createOptionsSchema, functionSchema, textSchema, timeSchema } from '../common/schema.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type { AuditOptions } from '../interfaces/audit.interface.js';
import type { PollScope, ReconcileNowOptions, ReconcileResult } from '../interfaces/management.interface.js';
import { PollTrackerService } from '../maintenance/poll-tracker.service.js';
import { ReconciliationService } from '../maintenance/reconciliation.service.js';
import type { Reconciliation } from '../maintenance/tenant-poll.service.js';
import { AUDIT_OPTIONS_SHAPE, AuditLogService } from './audit-log.service.js';
import { parseInput } from './event-filter.js';
import { toReconcileResult } from './event-views.js';

const scopeSchema = createOptionsSchema({ source: textSchema, tenant: textSchema });
const reconcileOptionsSchema = createOptionsSchema({
  ...scopeSchema.shape,
  ...AUDIT_OPTIONS_SHAPE,
  since: timeSchema,
  timeoutMs: createIntegerSchema(),
  onProgress: functionSchema,
});

/** Starts and cancels polls at an operator's request. */
@Injectable()
export class ManualReconciliationService {
  constructor(
    private readonly reconciler: ReconciliationService,
    private readonly trackers: PollTrackerService,
    private readonly auditLog: AuditLogService,
  ) {}

  async reconcileSources(options: ReconcileNowOptions): Promise<ReconcileResult[]> {
    parseInput(reconcileOptionsSchema, options, 'reconcile');
    const { source, tenant, since, timeoutMs, onProgress, ...auditOptions } = options;
    const names = source === undefined ? this.reconciler.sources : [source];
    if (names.length === 0) throw new WebhookInputError('No source has the reconcile option.');
    if (tenant !== undefined && names.length > 1) throw new WebhookInputError('tenant needs a source.');

    const getCount = (results: ReconcileResult[]): number => results.reduce((sum, { found }) => sum + found, 0);
    const change = { action: 'reconcile', filter: { source, tenant, since }, getCount };
    const reportProgress = (poll: Reconciliation): void =>
      onProgress?.({ source: poll.source, tenant: poll.tenant, checked: poll.checked, found: poll.found });
    const request = { tenant, since, timeoutMs, onProgress: reportProgress };
    return this.auditLog.recordChange(change, auditOptions, async (step) => {
      let results: ReconcileResult[] = [];
      for (const name of names) {
        results = results.concat((await this.reconciler.reconcileSource(name, request)).map(toReconcileResult));
        step.count = getCount(results);
      }
      return results;
    });
  }

  async cancelPolls(scope: PollScope, options: AuditOptions): Promise<{ count: number }> {
    parseInput(scopeSchema, scope, 'cancelReconciliation');
    return this.auditLog.recordChange({ action: 'cancelReconciliation', filter: scope }, options, async () => ({
      count: await this.trackers.cancelPolls(scope),
    }));
  }
}
