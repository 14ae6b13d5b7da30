import { Get, Param, Req, Res } from '@nestjs/common';
import { PAGE_SHAPE } from '../../management/event-query.service.js';
import type { PlatformResponse } from '../../http/send-response.js';
import { WebhooksService } from '../../management/webhooks.service.js';
import { Access } from '../access.decorator.js';
import { AdminController } from '../admin-controller.decorator.js';
import { getCaller, scopeFilter, type AdminRequest } from '../caller.js';
import { EventLookupService } from '../event-lookup.service.js';
import {
  booleanParameter,
  createQuerySchema,
  emptyQuery,
  FILTER_PARAMETERS,
  integerParameter,
  PAGE_PARAMETERS,
  parseId,
  parseQuery,
  READ_BUDGET_MS,
  textParameter,
} from '../query-schemas.js';
import { redactSummaries } from '../redaction.js';
import { sendDownload, sendJson } from '../responses.js';

const listQuery = createQuerySchema({ ...FILTER_PARAMETERS, ...PAGE_PARAMETERS, order: PAGE_SHAPE.order });
const stepQuery = createQuerySchema({ ...FILTER_PARAMETERS, cursor: textParameter });
const { from: _from, to: _to, ...feedParameters } = FILTER_PARAMETERS;
const feedQuery = createQuerySchema({ ...feedParameters, cursor: textParameter });
const detailQuery = createQuerySchema({ payload: booleanParameter });
const bodyQuery = createQuerySchema({ maxBytes: integerParameter });

@AdminController()
export class WebhookEventsController {
  constructor(
    private readonly service: WebhooksService,
    private readonly lookups: EventLookupService,
  ) {}

  @Get('events')
  @Access({ role: 'viewer', tenantScoped: true })
  async listEvents(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const options = scopeFilter(request, parseQuery(request, listQuery));
    const page = await this.service.list({ ...options, budgetMs: READ_BUDGET_MS });
    sendJson(response, redactSummaries(getCaller(request), page));
  }

  @Get('events/:id')
  @Access({ role: 'viewer', tenantScoped: true })
  async getEvent(
    @Param('id') id: string,
    @Req() request: AdminRequest,
    @Res() response: PlatformResponse,
  ): Promise<void> {
    const { payload: includesPayload = true } = parseQuery(request, detailQuery);
    const event = await this.lookups.getEventWithHistory(getCaller(request), parseId(id));
    sendJson(response, includesPayload ? event : { ...event, payload: undefined, unreadBody: undefined });
  }

  @Get('events/:id/related')
  @Access({ role: 'viewer', tenantScoped: true })
  async listRelatedEvents(
    @Param('id') id: string,
    @Req() request: AdminRequest,
    @Res() response: PlatformResponse,
  ): Promise<void> {
    parseQuery(request, emptyQuery);
    const caller = getCaller(request);
    sendJson(response, redactSummaries(caller, await this.lookups.listRelated(caller, parseId(id))));
  }

  @Get('events/:id/request')
  @Access({ role: 'reader', tenantScoped: true })
  async getStoredRequest(
    @Param('id') id: string,
    @Req() request: AdminRequest,
    @Res() response: PlatformResponse,
  ): Promise<void> {
    parseQuery(request, emptyQuery);
    sendJson(response, await this.lookups.getStoredRequest(getCaller(request), parseId(id)));
  }

  @Get('events/:id/body')
  @Access({ role: 'reader', tenantScoped: true })
  async downloadBody(
    @Param('id') id: string,
    @Req() request: AdminRequest,
    @Res() response: PlatformResponse,
  ): Promise<void> {
    const { maxBytes } = parseQuery(request, bodyQuery);
    const { event, rawBody } = await this.lookups.getEventWithBody(getCaller(request), parseId(id));
    const bytes = rawBody ?? Buffer.from(event.unreadBody ?? JSON.stringify(event.payload ?? null));
    const headers = { 'x-total-bytes': bytes.length, 'x-body-form': rawBody ? 'raw' : 'masked' };
    sendDownload(response, bytes.subarray(0, maxBytes), `event-${event.id}.txt`, headers);
  }

  @Get('count')
  @Access({ role: 'viewer', tenantScoped: true })
  async countEvents(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { cursor, ...filter } = scopeFilter(request, parseQuery(request, stepQuery));
    sendJson(response, await this.service.count(filter, { cursor, budgetMs: READ_BUDGET_MS }));
  }

  @Get('errors')
  @Access({ role: 'reader', tenantScoped: true })
  async listErrorGroups(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { cursor, ...filter } = scopeFilter(request, parseQuery(request, stepQuery));
    sendJson(response, await this.service.errors(filter, { cursor, budgetMs: READ_BUDGET_MS }));
  }

  @Get('feed')
  @Access({ role: 'viewer', tenantScoped: true })
  async readFeed(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { cursor, ...filter } = scopeFilter(request, parseQuery(request, feedQuery));
    sendJson(response, redactSummaries(getCaller(request), await this.lookups.readFeed(filter, cursor)));
  }
}
