import { Get, Post, Req, Res } from '@nestjs/common';
import { WebhookInputError } from '../../errors/webhook-input.error.js';
import type { PlatformResponse } from '../../http/send-response.js';
import type { AuditOptions } from '../../interfaces/audit.interface.js';
import type { PauseScope } from '../../interfaces/handler-operations.interface.js';
import { WebhooksService } from '../../management/webhooks.service.js';
import { RegistryService } from '../../routing/registry.service.js';
import { Access } from '../access.decorator.js';
import { AdminController } from '../admin-controller.decorator.js';
import { canSeeTenant, getAuditOptions, getCaller, scopeFilter, type AdminRequest } from '../caller.js';
import { CHANGE_PARAMETERS, toChangeArguments } from '../change-query.js';
import {
  booleanParameter,
  createQuerySchema,
  emptyQuery,
  parseQuery,
  SCOPE_PARAMETERS,
  textParameter,
} from '../query-schemas.js';
import { createErrorResponse, sendJson } from '../responses.js';

const pauseQuery = createQuerySchema({ handler: textParameter, ...SCOPE_PARAMETERS, idempotencyKey: textParameter });
const backfillQuery = createQuerySchema({ ...CHANGE_PARAMETERS, handler: textParameter, force: booleanParameter });
const removeGroupQuery = createQuerySchema({ name: textParameter, idempotencyKey: textParameter });

function toPauseArguments(request: AdminRequest): [PauseScope, AuditOptions] {
  const { idempotencyKey, ...scope } = scopeFilter(request, parseQuery(request, pauseQuery));
  if (scope.handler !== undefined && getCaller(request).tenant !== undefined) {
    throw createErrorResponse(
      403,
      'A handler serves every tenant, so the parameter handler requires access to all tenants.',
    );
  }
  return [scope as PauseScope, getAuditOptions(request, idempotencyKey)];
}

@AdminController()
export class WebhookHandlersController {
  constructor(
    private readonly service: WebhooksService,
    private readonly registry: RegistryService,
  ) {}

  @Get('handlers')
  @Access({ role: 'viewer' })
  async listHandlers(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    parseQuery(request, emptyQuery);
    sendJson(response, await this.service.listHandlers());
  }

  @Get('pauses')
  @Access({ role: 'viewer', tenantScoped: true })
  async listPauses(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    parseQuery(request, emptyQuery);
    const { pauses } = await this.registry.refresh();
    const isVisible = (scope: PauseScope): boolean =>
      canSeeTenant(getCaller(request), 'source' in scope ? scope.tenant : undefined);
    sendJson(response, { pauses: pauses.filter(isVisible) });
  }

  @Post('pause')
  @Access({ role: 'operator', tenantScoped: true })
  async pauseScope(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    await this.service.pause(...toPauseArguments(request));
    sendJson(response, {});
  }

  @Post('resume')
  @Access({ role: 'operator', tenantScoped: true })
  async resumeScope(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    await this.service.resume(...toPauseArguments(request));
    sendJson(response, {});
  }

  @Post('backfill')
  @Access({ role: 'operator', tenantScoped: true })
  async backfillHandler(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { handler, force, ...query } = parseQuery(request, backfillQuery);
    if (!handler) throw new WebhookInputError('backfill needs the name of a handler.');
    const [filter, options] = toChangeArguments(request, query, { allowsEmptyFilter: true });
    sendJson(response, await this.service.backfill(handler, filter, { ...options, force }));
  }

  @Post('groups/remove')
  @Access({ role: 'operator' })
  async removeGroup(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { name = '', idempotencyKey } = parseQuery(request, removeGroupQuery);
    await this.service.removeGroup(name, getAuditOptions(request, idempotencyKey));
    sendJson(response, {});
  }
}
