import { applyDecorators, Controller, UseFilters, UseGuards, UseInterceptors, VERSION_NEUTRAL } from '@nestjs/common';
import { ADMIN_PATH } from '../common/limits.js';
import { AdminErrorInterceptor } from './admin-error.interceptor.js';
import { AdminExceptionFilter } from './admin-exception.filter.js';
import { AdminGuard } from './admin.guard.js';

/** Declares a controller of the admin API. Each of its routes needs `@Access`. */
export function AdminController(): ClassDecorator {
  return applyDecorators(
    Controller({ path: `${ADMIN_PATH}/api`, version: VERSION_NEUTRAL }),
    UseGuards(AdminGuard),
    UseInterceptors(AdminErrorInterceptor),
    UseFilters(AdminExceptionFilter),
  );
}
