import type { IncomingHttpHeaders } from 'node:http';
import type { AuditOptions } from '../interfaces/audit.interface.js';
import type { AdminIdentity, AdminRole } from '../interfaces/webhooks-options.interface.js';
import { createErrorResponse } from './responses.js';

/** What the requests of Express and Fastify have in common. */
export interface AdminRequest {
  url: string;
  headers: IncomingHttpHeaders;
}

/** In ascending order of privilege. */
export const ROLES: readonly AdminRole[] = ['viewer', 'reader', 'operator'];

const callers = new WeakMap<AdminRequest, AdminIdentity>();

export function setCaller(request: AdminRequest, caller: AdminIdentity): void {
  callers.set(request, caller);
}

export function getCaller(request: AdminRequest): AdminIdentity {
  const caller = callers.get(request);
  if (!caller) throw new Error('The request did not pass AdminGuard.');
  return caller;
}

export function hasRole({ role }: AdminIdentity, requiredRole: AdminRole): boolean {
  return ROLES.indexOf(role) >= ROLES.indexOf(requiredRole);
}

export function canSeeTenant(caller: AdminIdentity, tenant: string | undefined): boolean {
  return caller.tenant === undefined || caller.tenant === tenant;
}

/** Confines `filter` to the caller's tenant. A viewer cannot filter by content, because the matches would reveal it. */
export function scopeFilter<Filter extends { tenant?: string }>(request: AdminRequest, filter: Filter): Filter {
  const caller = getCaller(request);
  const contentField = ['payload', 'error'].find((name) => name in filter);
  if (contentField && !hasRole(caller, 'reader')) {
    throw createErrorResponse(403, `The filter ${contentField} requires the role reader.`);
  }
  if (caller.tenant === undefined) return filter;
  if (!canSeeTenant(caller, filter.tenant ?? caller.tenant)) {
    throw createErrorResponse(403, `You have access only to the tenant "${caller.tenant}".`);
  }
  return { ...filter, tenant: caller.tenant };
}

export function getAuditOptions(request: AdminRequest, idempotencyKey: string | undefined): AuditOptions {
  const header = request.headers['idempotency-key'] as string | undefined;
  return { actor: getCaller(request).actor, idempotencyKey: idempotencyKey ?? header };
}
