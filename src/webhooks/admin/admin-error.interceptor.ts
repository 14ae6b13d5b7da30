import { Injectable, type CallHandler, type ExecutionContext, type NestInterceptor } from '@nestjs/common';
import { catchError, of, type Observable } from 'rxjs';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { ChangeConflictError } from '../errors/change-conflict.error.js';
import { ReconciliationError } from '../errors/reconciliation.error.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import { WebhookResponseException } from '../http/webhook-response.exception.js';
import { createErrorResponse, sendJson } from './responses.js';

/** Responds to an error of a route handler before the app's interceptors can change it. */
@Injectable()
export class AdminErrorInterceptor implements NestInterceptor {
  constructor(private readonly log: WebhooksLogger) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    return next.handle().pipe(
      catchError((error: unknown) => {
        const { status, json } = this.toException(error).response;
        sendJson(context.switchToHttp().getResponse(), json, status);
        return of(undefined);
      }),
    );
  }

  private toException(error: unknown): WebhookResponseException {
    if (error instanceof WebhookResponseException) return error;
    if (error instanceof ChangeConflictError) return createErrorResponse(409, error.message);
    if (error instanceof WebhookInputError) return createErrorResponse(400, error.message);
    this.log.logFailure('handle an admin request', error);
    if (error instanceof ReconciliationError) return createErrorResponse(500, error.message);
    return createErrorResponse(500, "The request failed. The app's log has the cause.");
  }
}
