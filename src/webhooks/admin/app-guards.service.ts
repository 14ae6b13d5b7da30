import {
  Inject,
  Injectable,
  Scope,
  type CanActivate,
  type ExecutionContext,
  type OnModuleInit,
  type Type,
} from '@nestjs/common';
import { ContextIdFactory, ModuleRef } from '@nestjs/core';
import { isObservable, lastValueFrom } from 'rxjs';
import { getErrorMessage } from '../common/text.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { createErrorResponse } from './responses.js';

type GuardResolver = (request: object) => CanActivate | Promise<CanActivate>;

/** What the app's guards see as the controller. It has no metadata, so no `Public()` can bypass them. */
class WebhookAdmin {
  handle(this: void): void {}
}

/** Runs the guards of `admin.guards`. */
@Injectable()
export class AppGuardsService implements OnModuleInit {
  private guards?: GuardResolver[];

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly moduleRef: ModuleRef,
  ) {}

  async onModuleInit(): Promise<void> {
    const guards = this.settings.admin?.guards ?? [];
    this.guards = await Promise.all(
      guards.map(async (guard) => (typeof guard === 'function' ? this.resolveGuard(guard) : () => guard)),
    );
  }

  /** Throws unless every guard allows the request. */
  async checkGuards(context: ExecutionContext): Promise<void> {
    const request = context.switchToHttp().getRequest<object>();
    if (!this.guards) throw createErrorResponse(503, 'The app is starting.');
    const contextWithoutMetadata = Object.assign(Object.create(context) as ExecutionContext, {
      getClass: () => WebhookAdmin,
      getHandler: () => WebhookAdmin.prototype.handle,
    });
    for (const getGuard of this.guards) {
      const outcome = await (await getGuard(request)).canActivate(contextWithoutMetadata);
      if (!(isObservable(outcome) ? await lastValueFrom(outcome) : outcome))
        throw createErrorResponse(403, 'Forbidden');
    }
  }

  /** The guards may come from a factory, which is too late for Nest to instantiate them. */
  private async resolveGuard(guard: Type<CanActivate>): Promise<GuardResolver> {
    const { moduleRef } = this;
    const scope = this.getScope(guard);
    if (scope === Scope.DEFAULT) return () => moduleRef.get(guard, { strict: false });
    if (scope !== undefined) {
      return (request) => {
        const contextId = ContextIdFactory.getByRequest(request);
        moduleRef.registerRequestByContextId(request, contextId);
        return moduleRef.resolve(guard, contextId, { strict: false });
      };
    }
    const instance = await moduleRef.create(guard).catch((error: unknown) => {
      throw new Error(
        `WebhooksModule: the admin guard ${guard.name} could not be instantiated. List it in the providers of the module ` +
          `that provides its dependencies. ${getErrorMessage(error)}`,
      );
    });
    return () => instance;
  }

  /** Returns `undefined` if no module provides the guard. */
  private getScope(guard: Type<CanActivate>): Scope | undefined {
    try {
      return this.moduleRef.introspect(guard).scope;
    } catch {
      return undefined;
    }
  }
}
