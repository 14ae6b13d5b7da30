import { Reflector } from '@nestjs/core';
import type { AdminRole } from '../interfaces/webhooks-options.interface.js';

export interface AccessRule {
  /** The lowest role that may call the route. */
  role: AdminRole;
  /** The route confines a caller who has a `tenant` to that tenant. Without this, it rejects such a caller. */
  tenantScoped?: true;
}

/** Declares who may call an admin route. `AdminGuard` rejects every call of a route that lacks it. */
export const Access = Reflector.createDecorator<AccessRule>();
