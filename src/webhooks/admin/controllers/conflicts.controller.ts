import { Get, Param, Post, Req, Res } from '@nestjs/common';
import type { Conflict } from '../../interfaces/management.interface.js';
import type { PlatformResponse } from '../../http/send-response.js';
import { WebhooksService } from '../../management/webhooks.service.js';
import { Access } from '../access.decorator.js';
import { AdminController } from '../admin-controller.decorator.js';
import { canSeeTenant, getAuditOptions, getCaller, hasRole, scopeFilter, type AdminRequest } from '../caller.js';
import {
  booleanParameter,
  createQuerySchema,
  emptyQuery,
  idempotentQuery,
  PAGE_PARAMETERS,
  parseId,
  parseQuery,
  SCOPE_PARAMETERS,
  textParameter,
} from '../query-schemas.js';
import { omitUnserializablePayload, requireFound, sendJson } from '../responses.js';

const listQuery = createQuerySchema({
  ...SCOPE_PARAMETERS,
  eventId: textParameter,
  accepted: booleanParameter,
  ...PAGE_PARAMETERS,
});

function redactConflict(request: AdminRequest, conflict: Conflict): Conflict {
  if (hasRole(getCaller(request), 'reader')) return omitUnserializablePayload(conflict);
  return { ...conflict, payload: undefined, headers: undefined };
}

function requireVisible(request: AdminRequest, conflict: Conflict | undefined, id: number): Conflict {
  return requireFound(canSeeTenant(getCaller(request), conflict?.tenant) ? conflict : undefined, 'conflict', id);
}

@AdminController()
export class WebhookConflictsController {
  constructor(private readonly service: WebhooksService) {}

  @Get('conflicts')
  @Access({ role: 'viewer', tenantScoped: true })
  async listConflicts(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { conflicts, next } = await this.service.listConflicts(scopeFilter(request, parseQuery(request, listQuery)));
    sendJson(response, { conflicts: conflicts.map((conflict) => redactConflict(request, conflict)), next });
  }

  @Get('conflicts/:id')
  @Access({ role: 'viewer', tenantScoped: true })
  async getConflict(
    @Param('id') idText: string,
    @Req() request: AdminRequest,
    @Res() response: PlatformResponse,
  ): Promise<void> {
    parseQuery(request, emptyQuery);
    const id = parseId(idText);
    sendJson(response, redactConflict(request, requireVisible(request, await this.service.getConflict(id), id)));
  }

  @Post('conflicts/:id/accept')
  @Access({ role: 'operator', tenantScoped: true })
  async acceptConflict(
    @Param('id') idText: string,
    @Req() request: AdminRequest,
    @Res() response: PlatformResponse,
  ): Promise<void> {
    const { idempotencyKey } = parseQuery(request, idempotentQuery);
    const id = parseId(idText);
    requireVisible(request, await this.service.getConflict(id), id);
    sendJson(response, await this.service.acceptConflict(id, getAuditOptions(request, idempotencyKey)));
  }
}
