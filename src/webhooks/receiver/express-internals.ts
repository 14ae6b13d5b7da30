import type { IncomingMessage, ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { getDelivery, type CaptureRequest } from './delivery.js';
import type { RoutesService } from './routes.service.js';

/** Express tries routes in the order in which they were added, so an app's catch-all would respond to webhook requests. */
function skipWildcardRoutes(adapter: AbstractHttpAdapter, routes: RoutesService): void {
  const skipRoute = (request: IncomingMessage, _response: unknown, next: (skip?: 'route') => void): void =>
    next(getDelivery(request) && 'route');
  for (const method of ['all', 'get', 'post'] as const) {
    const addRoute = adapter[method].bind(adapter) as (...parts: unknown[]) => unknown;
    adapter[method] = (path: unknown, ...handlers: unknown[]) =>
      typeof path === 'string' && /[*:{]/.test(path) && !routes.isSourcePattern(path)
        ? addRoute(path, skipRoute, ...handlers)
        : addRoute(path, ...handlers);
  }
}

export function installOnExpress(
  adapter: AbstractHttpAdapter,
  routes: RoutesService,
  captureRequest: CaptureRequest,
): void {
  skipWildcardRoutes(adapter, routes);
  adapter.use((request: IncomingMessage, response: ServerResponse, next: () => void) => {
    if (!captureRequest(request, response, next)) next();
  });
}
