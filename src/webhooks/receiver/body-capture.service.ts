import type { IncomingMessage } from 'node:http';
import { Inject, Injectable } from '@nestjs/common';
import { HttpAdapterHost, type AbstractHttpAdapter } from '@nestjs/core';
import { sanitizeForLog } from '../common/text.js';
import { SECOND } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { sendResponse } from '../http/send-response.js';
import { WebhookRequest } from '../providers/core/request.js';
import type { WebhookHeaders } from '../providers/core/types.js';
import { attachDelivery, type CaptureRequest, type Delivery } from './delivery.js';
import { installOnExpress } from './express-internals.js';
import { installOnFastify } from './fastify-internals.js';
import { getPublicUrl } from './public-url.js';
import { BodyReader, type BodyError } from './raw-body.js';
import { ReceiverService } from './receiver.service.js';
import { RoutesService, type Target } from './routes.service.js';

const EMPTY_BODY = Buffer.alloc(0);
const STALL_TIMEOUT_MS = 2 * SECOND;

function logUnknownPath(log: WebhooksLogger, routes: RoutesService, { method, url = '' }: IncomingMessage): void {
  const path = sanitizeForLog(url.split('?')[0] ?? '', 200);
  log.warn(
    'unknown source',
    `No source matches ${method} ${path}. The routes are: ${routes.describeRoutes().join(', ')}.`,
  );
}

/** The app sent its own response. If `status` is a success, the sender does not retry. */
function logInterceptedRequest(log: WebhooksLogger, routes: RoutesService, { source }: Target, status: number): void {
  const cause =
    status === 404
      ? `The routes are: ${routes.describeRoutes().join(', ')}.`
      : status >= 400
        ? 'If a global guard or throttler stopped it, exempt the route with an option such as decorators: [Public()].'
        : 'A middleware of the app, or an old route at the same path, responds first: remove it.';
  log.error(
    `intercepted ${source.name} ${Math.floor(status / 100)}`,
    `The app responded to a request to "${source.name}" with ${status} before this module saw it, so it was not stored. ${cause}`,
  );
}

function logStalledRequest(log: WebhooksLogger, { source }: Target): void {
  log.error(
    `stalled ${source.name}`,
    `A middleware, hook or guard of the app has held a request to "${source.name}" for ${STALL_TIMEOUT_MS} ms, so it is not stored yet. ` +
      `This module has already read the body, so a middleware that waits for the request's "end" event never calls next(). ` +
      'Exclude the webhook paths from it, or call next() at once if req.readableEnded is true.',
  );
}

/** Reads the bodies of webhook requests ahead of the app's body parsers. Other requests are not affected. */
@Injectable()
export class BodyCaptureService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly routes: RoutesService,
    private readonly receiver: ReceiverService,
    private readonly log: WebhooksLogger,
    host: HttpAdapterHost,
  ) {
    // Under a testing module the adapter is set after the providers are instantiated, and a worker has none.
    host.init$.subscribe(() => host.httpAdapter && this.install(host.httpAdapter));
  }

  private install(adapter: AbstractHttpAdapter): void {
    const { routes, receiver, log } = this;
    const reader = new BodyReader(this.settings.limits);
    const captureRequest: CaptureRequest = (request, response, next) => {
      const rawRequest = 'raw' in request ? request.raw : request;
      const rawResponse = 'raw' in response ? response.raw : response;
      const { method = 'POST', url = '' } = rawRequest;
      // Intercom, Mandrill and Trello check a URL with an unsigned HEAD request before they register it.
      if (method === 'HEAD' && routes.isSourceUrl(url)) {
        sendResponse(response, { status: 200 });
        return true;
      }
      const target = routes.matchRequest(method, url);
      if (!target) {
        if (routes.isUnderBase(url)) {
          rawResponse.once('finish', () => rawResponse.statusCode === 404 && logUnknownPath(log, routes, rawRequest));
        }
        return false;
      }
      const publicUrl = getPublicUrl(target, rawRequest);
      const createDelivery = (body: Buffer): Delivery => ({
        source: target.source,
        tenant: target.tenant,
        request: new WebhookRequest(method, publicUrl, rawRequest.headers as WebhookHeaders, body),
        compressed: undefined,
        reservation: undefined,
        arrivedAt: performance.now(),
        stallTimer: undefined,
        handshake: undefined,
      });
      reader.read(rawRequest, rawResponse, target.source.provider.maxBodyBytes).then(
        ({ bytes, compressed, reservation }) => {
          const delivery = createDelivery(bytes);
          delivery.compressed = compressed;
          delivery.reservation = reservation;
          delivery.stallTimer = setTimeout(logStalledRequest, STALL_TIMEOUT_MS, log, target).unref();
          attachDelivery(request, delivery);
          rawResponse.on('finish', () => {
            if (!delivery.stallTimer) return;
            clearTimeout(delivery.stallTimer);
            logInterceptedRequest(log, routes, target, rawResponse.statusCode);
          });
          next();
        },
        // Without `next`, since the app's parsers would read the rest of the rejected body.
        (error: BodyError) => sendResponse(response, receiver.rejectBody(createDelivery(EMPTY_BODY), error).response),
      );
      return true;
    };
    (adapter.getType() === 'fastify' ? installOnFastify : installOnExpress)(adapter, routes, captureRequest);
  }
}
