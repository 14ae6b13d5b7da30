import { Get, Param, Req, Res } from '@nestjs/common';
import type { PlatformResponse } from '../../http/send-response.js';
import { WebhooksService } from '../../management/webhooks.service.js';
import { Access } from '../access.decorator.js';
import { AdminController } from '../admin-controller.decorator.js';
import { canSeeTenant, getCaller, scopeFilter, type AdminRequest } from '../caller.js';
import {
  createQuerySchema,
  emptyQuery,
  integerParameter,
  PAGE_PARAMETERS,
  parseId,
  parseQuery,
  textParameter,
  timeParameter,
} from '../query-schemas.js';
import { requireFound, sendJson } from '../responses.js';

const listQuery = createQuerySchema({
  actor: textParameter,
  action: textParameter,
  tenant: textParameter,
  event: integerParameter,
  from: timeParameter,
  to: timeParameter,
  ...PAGE_PARAMETERS,
});

@AdminController()
export class WebhookAuditController {
  constructor(private readonly service: WebhooksService) {}

  @Get('audit')
  @Access({ role: 'viewer', tenantScoped: true })
  async listEntries(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    sendJson(response, await this.service.listAuditLog(scopeFilter(request, parseQuery(request, listQuery))));
  }

  @Get('audit/:id')
  @Access({ role: 'viewer', tenantScoped: true })
  async getEntry(
    @Param('id') idText: string,
    @Req() request: AdminRequest,
    @Res() response: PlatformResponse,
  ): Promise<void> {
    parseQuery(request, emptyQuery);
    const id = parseId(idText);
    const entry = await this.service.getAuditEntry(id);
    sendJson(
      response,
      requireFound(canSeeTenant(getCaller(request), entry?.tenant) ? entry : undefined, 'audit entry', id),
    );
  }
}
