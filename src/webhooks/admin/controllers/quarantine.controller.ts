import { Get, Post, Req, Res } from '@nestjs/common';
import type { PlatformResponse } from '../../http/send-response.js';
import { WebhooksService } from '../../management/webhooks.service.js';
import { Access } from '../access.decorator.js';
import { AdminController } from '../admin-controller.decorator.js';
import { getAuditOptions, getCaller, scopeFilter, type AdminRequest } from '../caller.js';
import {
  CHANGE_BUDGET_MS,
  createQuerySchema,
  PAGE_PARAMETERS,
  parseQuery,
  SCOPE_PARAMETERS,
  textParameter,
} from '../query-schemas.js';
import { sendJson } from '../responses.js';

const listQuery = createQuerySchema({ ...SCOPE_PARAMETERS, ...PAGE_PARAMETERS });
const clearQuery = createQuerySchema({ ...SCOPE_PARAMETERS, idempotencyKey: textParameter });
const reverifyQuery = createQuerySchema({ ...clearQuery.shape, cursor: textParameter });

@AdminController()
export class WebhookQuarantineController {
  constructor(private readonly service: WebhooksService) {}

  @Get('quarantine')
  @Access({ role: 'viewer', tenantScoped: true })
  async listRequests(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const page = await this.service.listQuarantine(scopeFilter(request, parseQuery(request, listQuery)));
    sendJson(response, getCaller(request).tenant === undefined ? page : { ...page, usedBytes: undefined });
  }

  @Post('quarantine/clear')
  @Access({ role: 'operator', tenantScoped: true })
  async clearRequests(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { idempotencyKey, source = '', ...scope } = scopeFilter(request, parseQuery(request, clearQuery));
    sendJson(
      response,
      await this.service.clearQuarantine({ source, ...scope }, getAuditOptions(request, idempotencyKey)),
    );
  }

  @Post('reverify')
  @Access({ role: 'operator', tenantScoped: true })
  async reverifyRequests(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { idempotencyKey, source = '', ...options } = scopeFilter(request, parseQuery(request, reverifyQuery));
    const auditOptions = getAuditOptions(request, idempotencyKey);
    sendJson(
      response,
      await this.service.reverify({ source, ...options, ...auditOptions, budgetMs: CHANGE_BUDGET_MS }),
    );
  }
}
