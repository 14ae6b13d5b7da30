import type { Provider, Type } from '@nestjs/common';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { decorateRoutes } from '../http/route-decorators.js';
import { ActivityChartService } from './activity-chart.service.js';
import { AppGuardsService } from './app-guards.service.js';
import { WebhookAuditController } from './controllers/audit.controller.js';
import { WebhookChangesController } from './controllers/changes.controller.js';
import { WebhookConflictsController } from './controllers/conflicts.controller.js';
import { WebhookDashboardController } from './controllers/dashboard.controller.js';
import { WebhookEventsController } from './controllers/events.controller.js';
import { WebhookHandlersController } from './controllers/handlers.controller.js';
import { WebhookOverviewController } from './controllers/overview.controller.js';
import { WebhookQuarantineController } from './controllers/quarantine.controller.js';
import { WebhookReconciliationController } from './controllers/reconciliation.controller.js';
import { EventLookupService } from './event-lookup.service.js';

export const ADMIN_CONTROLLERS: readonly Type[] = [
  WebhookAuditController,
  WebhookChangesController,
  WebhookConflictsController,
  WebhookDashboardController,
  WebhookEventsController,
  WebhookHandlersController,
  WebhookOverviewController,
  WebhookQuarantineController,
  WebhookReconciliationController,
];

type Method = (...args: unknown[]) => unknown;

/** Returns a subclass whose methods lack the route metadata, until `enableRoutes` copies it. */
function createDisabledController(Base: Type): {
  controller: Type;
  enableRoutes: (admin: Required<Settings>['admin']) => void;
} {
  const controller = Object.defineProperty(class extends Base {}, 'name', { value: Base.name }) as Type;
  const [baseMethods, methods] = [Base.prototype, controller.prototype] as [
    Record<string, Method>,
    Record<string, Method>,
  ];
  const names = Object.getOwnPropertyNames(baseMethods).filter((name) => name !== 'constructor');
  for (const name of names) {
    const method: Method = function (this: unknown, ...args) {
      return baseMethods[name]?.apply(this, args);
    };
    methods[name] = Object.defineProperty(method, 'name', { value: name });
  }
  return {
    controller,
    enableRoutes: ({ decorators = [] }) => {
      for (const name of names) {
        const [source, target] = [baseMethods[name], methods[name]] as [Method, Method];
        for (const key of Reflect.getOwnMetadataKeys(source))
          Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, source), target);
      }
      decorateRoutes(controller, names, decorators);
    },
  };
}

/**
 * Nest needs the controllers before any options factory has run, and reads their routes afterwards. So each module
 * registers subclasses, which get their routes and the app's decorators from a provider only if `admin` is set.
 */
export function createAdmin(): { controllers: Type[]; providers: Provider[] } {
  const subclasses = ADMIN_CONTROLLERS.map(createDisabledController);
  const routes = {
    provide: 'webhook-inbox:admin-routes',
    inject: [SETTINGS],
    useFactory: ({ admin }: Settings): void => {
      if (admin) for (const { enableRoutes } of subclasses) enableRoutes(admin);
    },
  };
  return {
    controllers: subclasses.map(({ controller }) => controller),
    providers: [ActivityChartService, AppGuardsService, EventLookupService, routes],
  };
}
