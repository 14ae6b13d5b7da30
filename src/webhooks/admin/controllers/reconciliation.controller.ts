import { Get, Post, Req, Res } from '@nestjs/common';
import { MINUTE } from '../../common/time.js';
import { WebhookInputError } from '../../errors/webhook-input.error.js';
import type { ReconcileNowOptions, ReconcileResult } from '../../interfaces/management.interface.js';
import { PollTrackerService } from '../../maintenance/poll-tracker.service.js';
import { ReconciliationService } from '../../maintenance/reconciliation.service.js';
import { TenantPollService } from '../../maintenance/tenant-poll.service.js';
import { toReconcileResult } from '../../management/event-views.js';
import type { PlatformResponse } from '../../http/send-response.js';
import { WebhooksService } from '../../management/webhooks.service.js';
import { Access } from '../access.decorator.js';
import { AdminController } from '../admin-controller.decorator.js';
import { getAuditOptions, getCaller, hasRole, scopeFilter, type AdminRequest } from '../caller.js';
import {
  createQuerySchema,
  emptyQuery,
  integerParameter,
  parseQuery,
  SCOPE_PARAMETERS,
  textParameter,
  timeParameter,
} from '../query-schemas.js';
import { sendJson, writeJsonLine } from '../responses.js';

const MAX_LISTED_POLLS = 1000;
/** Shorter than that of a scheduled poll, because a person is waiting. */
const DEFAULT_TIMEOUT_MS = MINUTE;

const cancelQuery = createQuerySchema({ ...SCOPE_PARAMETERS, idempotencyKey: textParameter });
const reconcileQuery = createQuerySchema({
  ...SCOPE_PARAMETERS,
  since: timeParameter,
  timeoutMs: integerParameter,
  idempotencyKey: textParameter,
});

function describeFailure(request: AdminRequest, result: ReconcileResult): ReconcileResult {
  if (result.error === undefined) return result;
  const cause = hasRole(getCaller(request), 'reader') ? `: ${result.error}` : '.';
  return { ...result, error: `Could not reconcile source "${result.source}"${cause}` };
}

@AdminController()
export class WebhookReconciliationController {
  constructor(
    private readonly service: WebhooksService,
    private readonly reconciler: ReconciliationService,
    private readonly tenantPolls: TenantPollService,
    private readonly trackers: PollTrackerService,
  ) {}

  @Get('reconciliations')
  @Access({ role: 'viewer', tenantScoped: true })
  async listReconciliations(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    parseQuery(request, emptyQuery);
    const { tenant } = getCaller(request);
    // In this order, a poll that ends in between is in at least one of the lists.
    const running = await this.trackers.listRunningPolls({ tenant });
    const polls = await this.tenantPolls.listLatestPolls(MAX_LISTED_POLLS, tenant);
    sendJson(response, {
      reconciliations: polls.map((poll) => describeFailure(request, toReconcileResult(poll))),
      running,
    });
  }

  @Post('reconcile')
  @Access({ role: 'operator', tenantScoped: true })
  async reconcileSources(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { idempotencyKey, ...options } = scopeFilter(request, parseQuery(request, reconcileQuery));
    const { tenant } = getCaller(request);
    if (tenant !== undefined) {
      // A source that is not polled by tenant would store other tenants' events under this one.
      const sources = await this.reconciler.listSourcesOfTenant(tenant);
      if (sources.length === 1) options.source ??= sources[0];
      if (!sources.includes(options.source ?? '')) {
        throw new WebhookInputError(
          `source must be one that is polled for your tenant: ${sources.join(', ') || 'none is'}.`,
        );
      }
    }
    const onProgress: ReconcileNowOptions['onProgress'] = (progress) => writeJsonLine(response, { progress });
    const auditOptions = getAuditOptions(request, idempotencyKey);
    const results = await this.service.reconcile({
      timeoutMs: DEFAULT_TIMEOUT_MS,
      ...options,
      ...auditOptions,
      onProgress,
    });
    sendJson(response, { results: results.map((result) => describeFailure(request, result)) });
  }

  @Post('reconcile/cancel')
  @Access({ role: 'operator', tenantScoped: true })
  async cancelReconciliation(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { idempotencyKey, ...scope } = scopeFilter(request, parseQuery(request, cancelQuery));
    sendJson(response, await this.service.cancelReconciliation(scope, getAuditOptions(request, idempotencyKey)));
  }
}
