import type { IncomingMessage } from 'node:http';
import type { PlatformResponse } from '../http/send-response.js';
import type { WebhookRequest } from '../providers/core/request.js';
import type { HttpResponse } from '../providers/core/types.js';
import type { Reservation } from './reservation.js';
import type { Target } from './routes.service.js';

/** A request to one of the sources, on its way from the socket through the guard to the controller. */
export interface Delivery extends Target {
  request: WebhookRequest;
  /** The bytes on the wire, if they were compressed. Some senders sign these. */
  compressed?: Buffer;
  /** Absent if the body was rejected. */
  reservation?: Reservation;
  /** When the body was complete, by `performance.now()`. */
  arrivedAt: number;
  /** Set while the request passes through the app's middleware and guards. `SignatureGuard` clears it. */
  stallTimer?: NodeJS.Timeout;
  /** Set by the guard, for a handshake request. */
  handshake?: HttpResponse;
  /** Set by the guard, for a provider that has `livemode`. */
  signingSecret?: string;
}

/** Express's request, or Fastify's, which wraps Node's. */
export type PlatformRequest = IncomingMessage | { raw: IncomingMessage };

/** Returns false for a request that is not for a source. Otherwise it responds, or calls `next` once the body is read. */
export type CaptureRequest = (request: PlatformRequest, response: PlatformResponse, next: () => void) => boolean;

const DELIVERY = Symbol('delivery');

export function attachDelivery(request: PlatformRequest, delivery: Delivery): void {
  (request as { [DELIVERY]?: Delivery })[DELIVERY] = delivery;
}

export function getDelivery(request: PlatformRequest): Delivery | undefined {
  return (request as { [DELIVERY]?: Delivery })[DELIVERY];
}
