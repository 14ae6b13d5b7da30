import { Post, Req, Res } from '@nestjs/common';
import { WebhookInputError } from '../../errors/webhook-input.error.js';
import type { PlatformResponse } from '../../http/send-response.js';
import { WebhooksService } from '../../management/webhooks.service.js';
import { Access } from '../access.decorator.js';
import { AdminController } from '../admin-controller.decorator.js';
import { getAuditOptions, type AdminRequest } from '../caller.js';
import { CHANGE_PARAMETERS, changeQuery, toChangeArguments } from '../change-query.js';
import { CHANGE_BUDGET_MS, createQuerySchema, idempotentQuery, parseQuery, textParameter } from '../query-schemas.js';
import { sendJson } from '../responses.js';

const replayQuery = createQuerySchema({ ...CHANGE_PARAMETERS, handler: textParameter });
const reencryptQuery = createQuerySchema({ cursor: textParameter, idempotencyKey: textParameter });

@AdminController()
export class WebhookChangesController {
  constructor(private readonly service: WebhooksService) {}

  @Post('retry')
  @Access({ role: 'operator', tenantScoped: true })
  async retryEvents(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    sendJson(response, await this.service.retry(...toChangeArguments(request, parseQuery(request, changeQuery))));
  }

  @Post('replay')
  @Access({ role: 'operator', tenantScoped: true })
  async replayEvents(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { handler, ...query } = parseQuery(request, replayQuery);
    if (!handler) throw new WebhookInputError('replay needs the name of a handler.');
    sendJson(response, await this.service.replay(handler, ...toChangeArguments(request, query)));
  }

  @Post('discard')
  @Access({ role: 'operator', tenantScoped: true })
  async discardEvents(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    sendJson(response, await this.service.discard(...toChangeArguments(request, parseQuery(request, changeQuery))));
  }

  @Post('erase')
  @Access({ role: 'operator', tenantScoped: true })
  async eraseEvents(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    sendJson(response, await this.service.erase(...toChangeArguments(request, parseQuery(request, changeQuery))));
  }

  @Post('reencrypt')
  @Access({ role: 'operator' })
  async reencryptRows(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { cursor, idempotencyKey } = parseQuery(request, reencryptQuery);
    const options = { cursor, budgetMs: CHANGE_BUDGET_MS, ...getAuditOptions(request, idempotencyKey) };
    sendJson(response, await this.service.reencrypt(options));
  }

  @Post('prune')
  @Access({ role: 'operator' })
  async pruneEvents(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { idempotencyKey } = parseQuery(request, idempotentQuery);
    sendJson(response, await this.service.prune(getAuditOptions(request, idempotencyKey)));
  }
}
