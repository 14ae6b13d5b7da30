import type { OutgoingHttpHeaders, ServerResponse } from 'node:http';
import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import type { HttpResponse } from '../providers/core/types.js';
import { WebhookResponseException } from './webhook-response.exception.js';

export interface FastifyReply {
  raw: ServerResponse;
  code(status: number): FastifyReply;
  headers(headers: Record<string, string>): FastifyReply;
  getHeaders(): OutgoingHttpHeaders;
  hijack(): FastifyReply;
  send(body?: string): unknown;
}

export type PlatformResponse = ServerResponse | FastifyReply;

/** Sends exactly this response, whatever interceptors and serialisers the app has. */
export function sendResponse(response: PlatformResponse, httpResponse: HttpResponse): void {
  const body = httpResponse.json === undefined ? httpResponse.body : JSON.stringify(httpResponse.json);
  const headers: Record<string, string> = {};
  if (body) {
    headers['content-type'] = `${httpResponse.json === undefined ? 'text/plain' : 'application/json'}; charset=utf-8`;
    // A handshake echoes the sender's text.
    if (httpResponse.json === undefined) headers['x-content-type-options'] = 'nosniff';
  }
  for (const [name, value] of Object.entries(httpResponse.headers ?? {})) headers[name.toLowerCase()] = value;

  if (!('raw' in response)) return sendRaw(response, httpResponse.status, headers, body);
  response.code(httpResponse.status).headers(headers);
  // Fastify drops the content type of a 204, and Discord requires one.
  if (httpResponse.status === 204 && headers['content-type'])
    sendRaw(response.hijack().raw, 204, response.getHeaders());
  else response.send(body || undefined);
}

function sendRaw(response: ServerResponse, status: number, headers: OutgoingHttpHeaders, body?: string): void {
  if (response.headersSent) return;
  if (status !== 204) headers['content-length'] = Buffer.byteLength(body ?? '');
  response.writeHead(status, headers).end(body);
}

@Catch(WebhookResponseException)
export class WebhookResponseFilter implements ExceptionFilter<WebhookResponseException> {
  catch({ response: httpResponse }: WebhookResponseException, host: ArgumentsHost): void {
    sendResponse(host.switchToHttp().getResponse(), httpResponse);
  }
}
