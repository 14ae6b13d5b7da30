import type { IncomingMessage } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { FastifyReply } from '../http/send-response.js';
import { getDelivery, type CaptureRequest } from './delivery.js';
import type { RoutesService } from './routes.service.js';

interface FastifyRequest {
  raw: IncomingMessage;
  headers: object | null;
}

interface RouteOptions {
  method: string | string[];
  url: string;
}

interface Fastify {
  initialConfig: { ignoreTrailingSlash?: boolean; routerOptions?: { ignoreTrailingSlash?: boolean } };
  route(options: RouteOptions): void;
  addHook(name: 'onRoute', hook: (options: RouteOptions) => void): void;
  addHook(
    name: 'onRequest' | 'preValidation',
    hook: (request: FastifyRequest, reply: FastifyReply, next: () => void) => void,
  ): void;
}

const EMPTY_BODY_HEADERS = {
  'content-type': undefined,
  'content-length': undefined,
  'content-encoding': undefined,
  'transfer-encoding': undefined,
};

/** Express ignores a trailing slash. Fastify needs a second route for it, which Nest's decorators cannot declare. */
function addTrailingSlashRoutes(fastify: Fastify, routes: RoutesService): void {
  const { ignoreTrailingSlash, routerOptions } = fastify.initialConfig;
  if (ignoreTrailingSlash || routerOptions?.ignoreTrailingSlash) return;
  fastify.addHook('onRoute', (options) => {
    // Fastify derives a HEAD route from each GET route.
    if (options.method === 'HEAD' || options.url.endsWith('/') || !routes.isModuleRoute(options.url)) return;
    fastify.route({ ...options, url: `${options.url}/` });
  });
}

export function installOnFastify(
  adapter: AbstractHttpAdapter,
  routes: RoutesService,
  captureRequest: CaptureRequest,
): void {
  const fastify = adapter.getInstance<Fastify>();
  addTrailingSlashRoutes(fastify, routes);
  // Fastify overlays assigned `headers` on Node's. The overlay hides the body until the parsing phase is over.
  fastify.addHook('onRequest', (request, reply, next) => {
    if (captureRequest(request, reply, next)) request.headers = EMPTY_BODY_HEADERS;
    else next();
  });
  fastify.addHook('preValidation', (request, _reply, next) => {
    if (getDelivery(request)) request.headers = null;
    next();
  });
}
