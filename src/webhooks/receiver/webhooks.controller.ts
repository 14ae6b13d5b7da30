import {
  Controller,
  Get,
  Param,
  Post,
  Req,
  Res,
  UseFilters,
  UseGuards,
  VERSION_NEUTRAL,
  type Provider,
  type Type,
} from '@nestjs/common';
import { decorateMethod, decorateRoutes } from '../http/route-decorators.js';
import { sendResponse, WebhookResponseFilter, type PlatformResponse } from '../http/send-response.js';
import type { RoutingOptions } from '../interfaces/webhooks-options.interface.js';
import { getDelivery, type Delivery, type PlatformRequest } from './delivery.js';
import { ReceiverService } from './receiver.service.js';
import { RoutesService } from './routes.service.js';
import { SignatureGuard } from './signature.guard.js';

/** Paths with a tenant have their own methods, so that an OpenAPI document declares the parameter for exactly those. */
const HANDLERS = [
  { name: 'receive', method: 'POST', hasTenant: false },
  { name: 'receiveQuery', method: 'GET', hasTenant: false },
  { name: 'receiveForTenant', method: 'POST', hasTenant: true },
  { name: 'receiveQueryForTenant', method: 'GET', hasTenant: true },
] as const;
const HANDLER_NAMES = HANDLERS.map(({ name }) => name);

/** Creates a controller class for each `forRoot`, since paths and the app's decorators are metadata of the class. */
export function createReceivingRoute(decorators: RoutingOptions['decorators'] = []): {
  controller: Type;
  paths: Provider;
} {
  @Controller({ version: VERSION_NEUTRAL })
  class WebhooksController {
    constructor(private readonly receiver: ReceiverService) {}

    async receive(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      sendResponse(response, await this.receiver.accept(getDelivery(request) as Delivery));
    }

    receiveQuery(@Req() request: PlatformRequest, @Res() response: PlatformResponse): Promise<void> {
      return this.receive(request, response);
    }

    receiveForTenant(
      @Req() request: PlatformRequest,
      @Res() response: PlatformResponse,
      @Param('tenant') _tenant: string,
    ): Promise<void> {
      return this.receive(request, response);
    }

    receiveQueryForTenant(
      @Req() request: PlatformRequest,
      @Res() response: PlatformResponse,
      @Param('tenant') _tenant: string,
    ): Promise<void> {
      return this.receive(request, response);
    }
  }

  decorateRoutes(WebhooksController, HANDLER_NAMES, decorators);
  for (const name of HANDLER_NAMES) {
    // Last, so that the app's guards run before `SignatureGuard`, and `WebhookResponseFilter` before the app's filters.
    decorateMethod(WebhooksController, name, UseGuards(SignatureGuard));
    decorateMethod(WebhooksController, name, UseFilters(WebhookResponseFilter));
  }

  // The sources may come from a factory, so the paths are known late. The controller's constructor cannot set them:
  // under a request-scoped global guard it first runs after Nest has read them.
  const setPaths = (routes: RoutesService): void => {
    for (const { name, method, hasTenant } of HANDLERS) {
      const paths = routes.getPatterns(method).filter((path) => path.includes(':tenant') === hasTenant);
      if (paths.length > 0) decorateMethod(WebhooksController, name, (method === 'GET' ? Get : Post)(paths));
    }
  };
  return {
    controller: WebhooksController,
    paths: { provide: 'webhook-inbox:paths', inject: [RoutesService], useFactory: setPaths },
  };
}
