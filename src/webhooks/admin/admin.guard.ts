import { hash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { Inject, Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { z } from 'zod';
import { createEnumSchema, parseValue, textSchema } from '../common/schema.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { AdminIdentity } from '../interfaces/webhooks-options.interface.js';
import { Access, type AccessRule } from './access.decorator.js';
import { AppGuardsService } from './app-guards.service.js';
import { hasRole, ROLES, setCaller, type AdminRequest } from './caller.js';
import { createErrorResponse } from './responses.js';

const identitySchema = z.object(
  { actor: textSchema, role: createEnumSchema(ROLES), tenant: textSchema.optional() },
  { error: 'must be { actor, role, tenant } or undefined' },
);

/** Digests have one length, so the comparison does not reveal the token's length. */
function matchesToken({ authorization = '' }: IncomingHttpHeaders, token: string | undefined): boolean {
  const [, bearerToken = ''] = /^Bearer +(\S+)$/i.exec(authorization) ?? [];
  return token !== undefined && timingSafeEqual(hash('sha256', bearerToken, 'buffer'), hash('sha256', token, 'buffer'));
}

/** Browsers set these headers themselves. A client that sends neither has no cookies that another site could use. */
function isCrossSite({ 'sec-fetch-site': site, origin, host }: IncomingHttpHeaders): boolean {
  if (site !== undefined) return site !== 'same-origin' && site !== 'none';
  return origin !== undefined && URL.parse(origin)?.host !== host;
}

function checkAccess(caller: AdminIdentity, rule: AccessRule | undefined): void {
  if (!rule) throw createErrorResponse(403, 'This route declares no role.');
  if (!hasRole(caller, rule.role)) throw createErrorResponse(403, `This route requires the role ${rule.role}.`);
  if (caller.tenant !== undefined && !rule.tenantScoped) {
    throw createErrorResponse(403, 'This route requires access to all tenants.');
  }
}

const createUnauthorizedError = (): Error => createErrorResponse(401, 'Unauthorized', { 'www-authenticate': 'Bearer' });

/** Identifies the caller, and enforces the route's `@Access`. */
@Injectable()
export class AdminGuard implements CanActivate {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly appGuards: AppGuardsService,
    private readonly reflector: Reflector,
    private readonly log: WebhooksLogger,
  ) {}

  async canActivate(context: ExecutionContext): Promise<boolean> {
    const request = context.switchToHttp().getRequest<AdminRequest>();
    if (isCrossSite(request.headers)) throw createErrorResponse(403, 'The admin API rejects cross-site requests.');
    const tokenCaller = this.identifyByToken(request.headers);
    if (!tokenCaller && !this.settings.admin?.authorize) throw createUnauthorizedError();
    // Before `authorize`, which may read the user that a guard has put on the request.
    await this.appGuards.checkGuards(context);
    const caller = (await this.runAuthorize(request)) ?? tokenCaller;
    if (!caller) throw createUnauthorizedError();
    if (tokenCaller && !hasRole(tokenCaller, caller.role)) caller.role = tokenCaller.role;
    checkAccess(caller, this.reflector.get<AccessRule | undefined>(Access, context.getHandler()));
    setCaller(request, caller);
    return true;
  }

  private identifyByToken(headers: IncomingHttpHeaders): AdminIdentity | undefined {
    const { token, readOnlyToken, authorize, guards } = this.settings.admin ?? {};
    if (matchesToken(headers, token)) return { actor: 'token', role: 'operator' };
    if (matchesToken(headers, readOnlyToken)) return { actor: 'read-only-token', role: 'reader' };
    return guards && !token && !readOnlyToken && !authorize ? { actor: 'guards', role: 'operator' } : undefined;
  }

  private async runAuthorize(request: AdminRequest): Promise<AdminIdentity | undefined> {
    const identity: unknown = await this.settings.admin?.authorize?.(request);
    if (!identity) return undefined;
    try {
      return parseValue(identitySchema, identity, 'it');
    } catch (error) {
      this.log.logFailure('use the result of admin.authorize', error);
      throw createErrorResponse(403, "admin.authorize returned an invalid identity. The app's log has the cause.");
    }
  }
}
