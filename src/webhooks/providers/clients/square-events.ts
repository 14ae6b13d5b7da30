import { DAY } from '../../common/time.js';
import type { BuiltInList } from '../core/types.js';
import { buildUrl, requestJson, resolveAccountOption, type PerTenant } from './api-client.js';
import { createPagedList } from './paged-list.js';
import { formatTime, RETENTION_MARGIN_MS } from './poll-window.js';

export interface SquareCredentials {
  /** The application's personal access token. Square rejects a seller's OAuth token here. */
  accessToken: PerTenant<string | undefined>;
  /** Sent as `Square-Version`. Default: the application's default version. */
  apiVersion: string;
  /** For the sandbox: `https://connect.squareupsandbox.com`. */
  baseUrl: string;
}

interface EventList {
  events?: { event_id: string; type: string; created_at: string }[];
  errors?: { code: string }[];
  cursor?: string;
}

/** The events of every seller of one application. Each names its seller in `merchant_id`, as a delivery does. */
export function createSquareList(credentials: Partial<SquareCredentials> | undefined): BuiltInList | undefined {
  const { accessToken, apiVersion, baseUrl = 'https://connect.squareup.com' } = credentials ?? {};
  if (!accessToken) return undefined;
  return createPagedList({
    retentionMs: 28 * DAY - RETENTION_MARGIN_MS,
    listsUnsubscribedTypes: true,
    order: 'oldestFirst',
    async createReader(context, { startMs, endMs }) {
      const url = buildUrl(baseUrl, '/v2/events');
      const headers = {
        authorization: `Bearer ${await resolveAccountOption('accessToken', accessToken, context)}`,
        'content-type': 'application/json',
        ...(apiVersion && { 'square-version': apiVersion }),
      };
      const query = {
        filter: { created_at: { start_at: formatTime(startMs), end_at: formatTime(endMs) } },
        sort: { field: 'DEFAULT', order: 'ASC' },
      };
      return async (cursor) => {
        const request = { url, headers, body: JSON.stringify({ query, limit: 100, cursor }) };
        const { body } = await requestJson<EventList>(request, context);
        // `events` is absent both from an empty page and after an error.
        if (body.errors?.[0]) throw new Error(`Square's event search returned the error ${body.errors[0].code}`);
        const events = (body.events ?? []).map((payload) => ({
          id: payload.event_id,
          type: payload.type,
          listedAt: Date.parse(payload.created_at),
          payload,
        }));
        return { events, nextCursor: body.cursor };
      };
    },
  });
}
