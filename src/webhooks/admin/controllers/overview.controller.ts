import { Get, Inject, Req, Res } from '@nestjs/common';
import { createEnumSchema } from '../../common/schema.js';
import type { Settings } from '../../config/settings.js';
import { SETTINGS } from '../../config/tokens.js';
import { RoutesService } from '../../receiver/routes.service.js';
import { ActivityService } from '../../telemetry/activity.service.js';
import { HandlerRegistry } from '../../worker/handler-registry.service.js';
import type { PlatformResponse } from '../../http/send-response.js';
import { WebhooksService } from '../../management/webhooks.service.js';
import { Access } from '../access.decorator.js';
import { AdminController } from '../admin-controller.decorator.js';
import { ActivityChartService, RANGES, STATS_COUNT_LIMIT } from '../activity-chart.service.js';
import type { ActivityRange, Session, Setup } from '../api-types.js';
import { getCaller, hasRole, type AdminRequest } from '../caller.js';
import { booleanParameter, createQuerySchema, emptyQuery, parseQuery } from '../query-schemas.js';
import { sendJson } from '../responses.js';

const statsQuery = createQuerySchema({ exact: booleanParameter });
const activityQuery = createQuerySchema({ range: createEnumSchema(Object.keys(RANGES) as ActivityRange[]) });

@AdminController()
export class WebhookOverviewController {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly service: WebhooksService,
    private readonly charts: ActivityChartService,
    private readonly activity: ActivityService,
    private readonly routes: RoutesService,
    private readonly handlers: HandlerRegistry,
  ) {}

  @Get('session')
  @Access({ role: 'viewer', tenantScoped: true })
  getSession(@Req() request: AdminRequest, @Res() response: PlatformResponse): void {
    parseQuery(request, emptyQuery);
    const caller = getCaller(request);
    const permissions = {
      readContent: hasRole(caller, 'reader'),
      change: hasRole(caller, 'operator'),
      allTenants: caller.tenant === undefined,
    };
    sendJson(response, { ...caller, permissions } satisfies Session);
  }

  @Get('setup')
  @Access({ role: 'viewer', tenantScoped: true })
  getSetup(@Req() request: AdminRequest, @Res() response: PlatformResponse): void {
    parseQuery(request, emptyQuery);
    const sources = [...this.settings.sources.values()].map((source) => ({
      name: source.name,
      provider: source.provider.definition.name,
      path: this.routes.getPattern(source),
      reconciles: Boolean(source.provider.options.reconcile),
    }));
    const handlers = this.handlers.all.map(({ name, sources, types }) => ({ name, sources, types }));
    const [quarantine, encryption] = [Boolean(this.settings.quarantine), Boolean(this.settings.encryption)];
    sendJson(response, { sources, handlers, quarantine, encryption } satisfies Setup);
  }

  @Get('stats')
  @Access({ role: 'viewer', tenantScoped: true })
  async getStats(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const countUpTo = parseQuery(request, statsQuery).exact ? undefined : STATS_COUNT_LIMIT;
    sendJson(response, await this.service.stats({ countUpTo, tenant: getCaller(request).tenant }));
  }

  @Get('activity')
  @Access({ role: 'viewer', tenantScoped: true })
  async getActivity(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    const { range = '1h' } = parseQuery(request, activityQuery);
    sendJson(response, await this.charts.buildChart(range, getCaller(request).tenant));
  }

  @Get('refusals')
  @Access({ role: 'viewer', tenantScoped: true })
  async listRejections(@Req() request: AdminRequest, @Res() response: PlatformResponse): Promise<void> {
    parseQuery(request, emptyQuery);
    const caller = getCaller(request);
    const rejections = await this.activity.listRejections(caller.tenant);
    // A detail can quote a header or an error.
    const refusals = hasRole(caller, 'reader')
      ? rejections
      : rejections.map((rejection) => ({ ...rejection, detail: '' }));
    sendJson(response, { refusals });
  }
}
