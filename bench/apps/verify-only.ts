// The guard and route of the apps that do not use this module.
import { createHmac, timingSafeEqual } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import {
  Controller,
  HttpCode,
  Body,
  Post,
  UnauthorizedException,
  UseGuards,
  type CanActivate,
  type ExecutionContext,
  type RawBodyRequest,
  type Type,
} from '@nestjs/common';
import { SECRET, type Payload } from './work.js';

export class HmacGuard implements CanActivate {
  canActivate(context: ExecutionContext): boolean {
    const { rawBody = '', headers } = context.switchToHttp().getRequest<RawBodyRequest<IncomingMessage>>();
    const expected = createHmac('sha256', SECRET).update(rawBody).digest();
    const actual = Buffer.from(String(headers['x-signature']), 'hex');
    if (actual.length === expected.length && timingSafeEqual(actual, expected)) return true;
    throw new UnauthorizedException();
  }
}

/** A route that verifies the signature, and responds when `storeEvent` has resolved. */
export function createController(storeEvent?: (payload: Payload) => Promise<unknown>): Type {
  @Controller('webhooks')
  class ReceiverController {
    @Post('payments')
    @HttpCode(200)
    @UseGuards(HmacGuard)
    async receive(@Body() payload: Payload): Promise<object> {
      await storeEvent?.(payload);
      return { received: true };
    }
  }
  return ReceiverController;
}
