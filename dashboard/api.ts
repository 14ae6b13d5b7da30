import type { AdminRoutes, ApiError } from '../src/webhooks/admin/api-types.js';
import { sleep } from '../src/webhooks/common/time.js';
import { formatDuration } from './format.js';
import { getToken } from './token-store.js';

const API_BASE_PATH = `${location.pathname.replace(/\/$/, '')}/api/`;
const DEFAULT_TIMEOUT_MS = 10_000;
/** The delay before each repetition of an idempotent change whose response did not arrive. */
const RESEND_DELAYS_MS = [500, 1000, 2000, 4000];

/** Dispatched on `window` when the API requires credentials. */
export const UNAUTHENTICATED_EVENT = 'unauthenticated';

export type Query = Record<string, unknown>;
export type ApiRoute = keyof AdminRoutes;
export type ApiResponse<Route extends ApiRoute> = AdminRoutes[Route]['response'];

interface RequestOptions {
  signal?: AbortSignal;
  /** Covers the response body too. `Infinity` disables it. */
  timeoutMs?: number;
}

export class ApiRequestError extends Error {
  /** `status` is undefined if the API itself did not respond. */
  constructor(
    message: string,
    readonly status?: number,
  ) {
    super(message);
  }
}

export function toQueryString(query: Query): string {
  const entries = Object.entries(query).filter(([, value]) => value !== undefined && value !== '');
  return entries.length > 0 ? `?${new URLSearchParams(entries as string[][]).toString()}` : '';
}

/** A streamed response has one JSON value per line, and the last is the result or the error. */
async function parseJsonResponse(response: Response): Promise<unknown> {
  // A proxy or a login page may have responded.
  if (!response.headers.get('content-type')?.includes('json')) {
    throw new ApiRequestError(`The server responded with status ${response.status} and a body that is not JSON.`);
  }
  const body = JSON.parse((await response.text()).trimEnd().split('\n').at(-1)!) as Partial<ApiError>;
  if (response.ok && !body.statusCode) return body;
  const status = body.statusCode ?? response.status;
  throw new ApiRequestError(body.message ?? `The server responded with status ${status}.`, status);
}

/** Sends one request. The `:id` in a route's path is taken from `query`. */
async function sendRequest<Result>(
  route: string,
  { ...query }: Query,
  { signal, timeoutMs = DEFAULT_TIMEOUT_MS }: RequestOptions,
  readResponse: (response: Response) => Promise<Result>,
): Promise<Result> {
  const [method, pattern = ''] = route.split(' ');
  const path = pattern.replace(':id', String(query.id));
  if (path !== pattern) query.id = undefined;
  const token = getToken();
  const timeoutSignal = timeoutMs === Infinity ? undefined : AbortSignal.timeout(timeoutMs);
  try {
    const response = await fetch(API_BASE_PATH + path + toQueryString(query), {
      method,
      headers: token ? { authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.any([signal, timeoutSignal].filter((candidate) => candidate !== undefined)),
    });
    // An app's guard rejects with 403. Every role may read its session, so only there does 403 mean no identity.
    const isUnauthenticated = response.status === 401 || (response.status === 403 && path === 'session');
    if (isUnauthenticated && token === getToken()) dispatchEvent(new Event(UNAUTHENTICATED_EVENT));
    else if (response.status === 403 && path !== 'session') void callApi('GET session').catch(() => {});
    if (!response.ok) await parseJsonResponse(response);
    return await readResponse(response);
  } catch (error) {
    if (error instanceof ApiRequestError || signal?.aborted) throw error;
    throw new ApiRequestError(
      timeoutSignal?.aborted
        ? `The server did not respond within ${formatDuration(timeoutMs)}.`
        : 'The connection to the server failed.',
    );
  }
}

export function callApi<Route extends ApiRoute>(
  route: Route,
  query: Query = {},
  options: RequestOptions = {},
): Promise<ApiResponse<Route>> {
  return sendRequest(route, query, options, parseJsonResponse) as Promise<ApiResponse<Route>>;
}

/** `crypto.randomUUID` is missing on a page that is served over plain HTTP. */
const createIdempotencyKey = (): string => crypto.getRandomValues(new Uint32Array(4)).join('-');

/** Sends a change with an idempotency key, and resends it until its result is known. */
export async function sendChange<Route extends ApiRoute>(
  route: Route,
  query: Query = {},
  idempotencyKey = createIdempotencyKey(),
): Promise<ApiResponse<Route>> {
  for (let resendCount = 0; ; resendCount++) {
    try {
      return await callApi(route, { ...query, idempotencyKey });
    } catch (error) {
      const { status, message } = error as ApiRequestError;
      // 409: the server is still processing the earlier request.
      if (status !== undefined && !(status === 409 && resendCount > 0)) throw error;
      const delayMs = RESEND_DELAYS_MS[resendCount];
      if (!delayMs) throw new Error(`${message} The change may have been applied: check the audit log.`);
      await sleep(delayMs);
    }
  }
}

/** Yields the response of each step of a route that returns `next`, until the last or until the caller stops. */
export async function* iterateSteps<Route extends ApiRoute>(
  route: Route,
  query: Query,
  signal?: AbortSignal,
): AsyncGenerator<ApiResponse<Route>> {
  let { cursor } = query;
  do {
    const response = await callApi(route, { ...query, cursor }, { signal });
    yield response;
    cursor = (response as { next?: string }).next;
  } while (cursor);
}

/** As `iterateSteps`, for a change. `stopSignal` ends it between steps, so that every applied step is reported. */
export async function* iterateChangeSteps<Route extends ApiRoute>(
  route: Route,
  query: Query,
  stopSignal: AbortSignal,
): AsyncGenerator<ApiResponse<Route>> {
  const idempotencyKey = createIdempotencyKey();
  let cursor: string | undefined;
  do {
    const response = await sendChange(route, { ...query, cursor }, idempotencyKey);
    yield response;
    cursor = (response as { next?: string }).next;
  } while (cursor && !stopSignal.aborted);
}

export interface EventBody {
  blob: Blob;
  /** The size of the whole body, of which `blob` may be a prefix. */
  totalBytes: number;
  /** True for JSON with its signature masked, and false for the bytes as received. */
  isMasked: boolean;
}

export function fetchEventBody(query: { id: number; maxBytes?: number }, options: RequestOptions): Promise<EventBody> {
  return sendRequest('GET events/:id/body', query, options, async (response) => ({
    blob: await response.blob(),
    totalBytes: Number(response.headers.get('x-total-bytes')),
    isMasked: response.headers.get('x-body-form') === 'masked',
  }));
}
