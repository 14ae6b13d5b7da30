import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { WebhookResponseException } from '../http/webhook-response.exception.js';
import { sendJson } from './responses.js';

/** Exceptions of the app's own guards are not caught here, and reach the app's filters. */
@Catch(WebhookResponseException)
export class AdminExceptionFilter implements ExceptionFilter<WebhookResponseException> {
  catch({ response }: WebhookResponseException, host: ArgumentsHost): void {
    sendJson(host.switchToHttp().getResponse(), response.json, response.status, response.headers);
  }
}
