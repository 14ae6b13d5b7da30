import type { ServerResponse } from 'node:http';
import { sendResponse, type PlatformResponse } from '../http/send-response.js';
import { WebhookResponseException } from '../http/webhook-response.exception.js';

// The controllers write their own responses, so that the app's interceptors and serializers cannot change them.

const HEADERS = {
  'cache-control': 'no-store',
  'x-content-type-options': 'nosniff',
  'cross-origin-resource-policy': 'same-origin',
};

const getRawResponse = (response: PlatformResponse): ServerResponse => ('raw' in response ? response.raw : response);

export function createErrorResponse(
  status: number,
  message: string,
  headers?: Record<string, string>,
): WebhookResponseException {
  return new WebhookResponseException({ status, json: { statusCode: status, message }, headers });
}

export function requireFound<Item>(item: Item | undefined, kind: string, id: number): Item {
  if (item === undefined) throw createErrorResponse(404, `There is no ${kind} ${id}.`);
  return item;
}

/** Ends the response. After `writeJsonLine`, `value` is its last line and `status` is not sent. */
export function sendJson(response: PlatformResponse, value: unknown, status = 200, headers?: object): void {
  const body = `${JSON.stringify(value)}\n`;
  const rawResponse = getRawResponse(response);
  if (rawResponse.headersSent) return void rawResponse.end(body);
  const contentType = { 'content-type': 'application/json; charset=utf-8' };
  sendResponse(response, { status, body, headers: { ...HEADERS, ...contentType, ...headers } });
}

export function writeJsonLine(response: PlatformResponse, value: unknown): void {
  const rawResponse = getRawResponse(response);
  if (!rawResponse.headersSent) {
    rawResponse.writeHead(200, { ...HEADERS, 'content-type': 'application/x-ndjson', 'x-accel-buffering': 'no' });
  }
  rawResponse.write(`${JSON.stringify(value)}\n`);
}

/** Sends a sender's bytes as an attachment, which no browser renders. */
export function sendDownload(response: PlatformResponse, bytes: Buffer, fileName: string, headers: object): void {
  const rawResponse = 'raw' in response ? response.hijack().raw : response;
  rawResponse.writeHead(200, {
    ...HEADERS,
    ...headers,
    'content-type': 'application/octet-stream',
    'content-disposition': `attachment; filename="${fileName}"`,
    'content-length': bytes.length,
  });
  rawResponse.end(bytes);
}

/** `JSON.parse` accepts any depth, but `JSON.stringify` can overflow the stack, which must not hide the other fields. */
export function omitUnserializablePayload<Item extends { payload?: unknown }>(item: Item): Item {
  try {
    JSON.stringify({ nested: item });
    return item;
  } catch {
    return { ...item, payload: '(Nested too deeply to be shown.)' };
  }
}
