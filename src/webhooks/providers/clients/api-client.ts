import { setTimeout as sleep } from 'node:timers/promises';
import { parseJson } from '../core/json.js';
import type { Awaitable, PollContext } from '../core/types.js';
import { runOptionCallback } from './run-abortable.js';

const MAX_ATTEMPTS = 4;
const REQUEST_TIMEOUT_MS = 30_000;
/** A longer delay is left to a later poll. */
const MAX_RETRY_DELAY_MS = 60_000;

/** A value, or a function that looks it up for a tenant or creates a fresh one. */
export type PerTenant<T> = T | ((context: { tenant: string | undefined }) => Awaitable<T>);

/** Returns the value of the option `reconcile[optionName]` for the polled tenant. */
export async function resolveForTenant(
  optionName: string,
  option: PerTenant<string | undefined>,
  { tenant, signal }: PollContext,
): Promise<string> {
  const value =
    typeof option === 'function' ? await runOptionCallback(optionName, () => option({ tenant }), signal) : option;
  if (!value) throw new Error(`reconcile.${optionName}() returned no value`);
  return value;
}

/** Like `resolveForTenant`, for the option that selects the account whose events are listed. */
export async function resolveAccountOption(
  optionName: string,
  option: PerTenant<string | undefined>,
  context: PollContext,
): Promise<string> {
  if (context.tenant === undefined || typeof option === 'function')
    return resolveForTenant(optionName, option, context);
  throw new Error(
    `reconcile.${optionName} must be a function of { tenant } to poll by tenant, or every tenant would get the same events`,
  );
}

/** Parameters whose value is `undefined` are omitted. */
export function buildUrl(baseUrl: string, path: string, query: Record<string, string | number | undefined> = {}): URL {
  const url = new URL(baseUrl.replace(/\/$/, '') + path);
  for (const [name, value] of Object.entries(query)) if (value !== undefined) url.searchParams.set(name, String(value));
  return url;
}

/** Returns only the query of a pagination link, so that credentials never follow the link to another host. */
export function getLinkQuery(link: string | undefined): string | undefined {
  return link && new URL(link, 'https://relative.invalid').search;
}

export function toBasicAuthorization(username: string, password: string): string {
  return `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`;
}

export interface ApiRequest {
  url: URL;
  headers: Record<string, string>;
  /** With a body, the method is POST. */
  body?: string;
}

export interface ApiResponse<Body> {
  body: Body;
  headers: Headers;
}

/** Its message omits the response body, which can quote the API key. */
export class ApiRequestError extends Error {
  override name = 'ApiRequestError';

  constructor(
    message: string,
    /** Undefined if there was no readable response. */
    readonly status: number | undefined,
  ) {
    super(message);
  }

  /** True for rejected credentials and rate limits, which apply to every other request too. */
  get affectsAllRequests(): boolean {
    return this.status === 401 || this.status === 403 || this.status === 429;
  }
}

/** Returns the delay that the server asks for, or `undefined` if a retry would not help. */
function getRetryDelayMs({ status, headers }: Response, backoffMs: number): number | undefined {
  const retryAfter = headers.get('retry-after') ?? '';
  if (/^\d+$/.test(retryAfter)) return Number(retryAfter) * 1000;
  if (headers.get('x-ratelimit-remaining') === '0') {
    return Math.max(Number(headers.get('x-ratelimit-reset')) * 1000 - Date.now(), backoffMs);
  }
  // GoCardless sends the end of the limit as an HTTP date.
  const resetAt = Date.parse(headers.get('ratelimit-reset') ?? '');
  if (status === 429 && resetAt > Date.now()) return resetAt - Date.now();
  return status === 429 || status >= 500 ? backoffMs : undefined;
}

/** Sends a request that is safe to repeat, and retries it after rate limits and transient failures. */
export async function requestJson<Body>(
  { url, headers, body }: ApiRequest,
  { signal, keepAlive }: PollContext,
): Promise<ApiResponse<Body>> {
  const method = body === undefined ? 'GET' : 'POST';
  for (let attempt = 1; ; attempt++) {
    let delayMs: number | undefined = 250 * 2 ** attempt;
    let status: number | undefined;
    let problem: string;
    keepAlive();
    try {
      const deadline = AbortSignal.any([signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]);
      const response = await fetch(url, { method, headers, body, signal: deadline });
      const text = await response.text();
      if (response.ok) return { body: parseJson(text) as Body, headers: response.headers };
      ({ status } = response);
      delayMs = getRetryDelayMs(response, delayMs);
      problem = `returned status ${status}`;
      if (delayMs === undefined) problem += '; check the credentials in reconcile and their permissions';
      else if (status < 500) problem += ' (rate limit)';
    } catch (error) {
      signal.throwIfAborted();
      const { name, cause } = error as Error & { cause?: { code?: string } };
      problem = `failed (${cause?.code ?? name})`;
    }
    if (delayMs === undefined || delayMs > MAX_RETRY_DELAY_MS || attempt === MAX_ATTEMPTS) {
      throw new ApiRequestError(`${method} ${url.origin}${url.pathname} ${problem}`, status);
    }
    await sleep(delayMs, undefined, { signal });
  }
}
