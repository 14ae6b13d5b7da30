import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { isRecord } from '../providers/core/fields.js';
import { jsonRequest, withHeaders } from '../providers/core/outgoing.js';
import type { Provider } from '../providers/core/provider.js';
import { getRegisteredUrl } from '../providers/core/registered-url.js';
import type { OutgoingRequest, SampleEvent } from '../providers/core/types.js';
import http, { type IncomingHttpHeaders, type IncomingMessage, type RequestOptions } from 'node:http';
import https from 'node:https';

export interface RequestDraft extends SampleEvent {
  /** Replaces the composed body, or the query if the provider uses GET. */
  raw?: Buffer;
  /** The JSON text of `payload`. It is the body, unless the provider has to change or wrap the payload. */
  json?: string;
  headers?: Record<string, string>;
}

export interface SigningOptions {
  key: string;
  sentAt: Date;
  tenant?: string;
}

export interface ReceivedResponse {
  status: number;
  headers: IncomingHttpHeaders;
  text: string;
}

const withQuery = (url: string, query: string): string => Object.assign(new URL(url), { search: query }).href;

/** Returns the unsigned request in which the provider would send `draft`. */
export function composeRequest({ definition }: Provider, url: string, draft: RequestDraft): OutgoingRequest {
  const { raw, json, headers = {}, id, type, payload } = draft;
  if (!definition.compose && (id !== undefined || type !== undefined)) {
    throw new Error(`The provider "${definition.name}" has no compose function to set an id or a type.`);
  }
  let request = definition.compose?.({ id, type, payload }, url) ?? jsonRequest(url, payload ?? {});
  if (raw) {
    request =
      request.method === 'GET' ? { ...request, url: withQuery(url, raw.toString()) } : { ...request, body: raw };
  } else if (payload !== undefined) {
    // `compose` would replace an array or a primitive payload with an object in order to set the id.
    const isWholeBody = !isRecord(payload) || request.body.toString() === JSON.stringify(payload);
    if (isWholeBody) request = { ...request, body: Buffer.from(json ?? JSON.stringify(payload)) };
  }
  const headerEntries = Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value] as const);
  return withHeaders(request, Object.fromEntries(headerEntries));
}

/** Signs for the source's `publicUrl` where it has one, but keeps the origin and path of `request.url`. */
export function signRequest(
  provider: Provider,
  request: OutgoingRequest,
  { key, sentAt, tenant }: SigningOptions,
): OutgoingRequest {
  const { definition } = provider;
  if (!definition.sign) throw new Error(`The provider "${definition.name}" has no sign function. Add one to it.`);
  const url = getRegisteredUrl(provider, tenant, request.url) ?? request.url;
  const signed = definition.sign({ ...request, url }, key, sentAt);
  return { ...signed, url: withQuery(request.url, new URL(signed.url).search) };
}

/** Returns a well-formed random key that fails verification. A hex string is also valid base64. */
export function getWrongKey({ definition }: Provider): string {
  return definition.generateKeys?.().privateKey ?? randomBytes(32).toString('hex');
}

/** Avoids `fetch`, which tests often mock and which cannot set the Host header. Follows no redirect. */
export async function openRequest(outgoing: OutgoingRequest, requestOptions: RequestOptions): Promise<IncomingMessage> {
  const { method, url, headers, body } = outgoing;
  const { protocol, host } = new URL(url);
  const request = (protocol === 'https:' ? https : http).request(url, {
    method,
    headers: { host, ...headers },
    ...requestOptions,
  });
  request.on('timeout', () => request.destroy(new Error('it timed out'))).end(body);
  const [response] = (await once(request, 'response')) as [IncomingMessage];
  // A server may reject a large body and close the connection while it is still being written.
  request.on('error', () => undefined);
  return response;
}

export async function readResponse(response: IncomingMessage): Promise<ReceivedResponse> {
  return { status: response.statusCode ?? 0, headers: response.headers, text: await text(response) };
}
