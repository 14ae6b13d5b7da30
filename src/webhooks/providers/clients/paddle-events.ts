import { DAY } from '../../common/time.js';
import type { BuiltInList } from '../core/types.js';
import { buildUrl, requestJson, resolveAccountOption, type PerTenant } from './api-client.js';
import { createPagedList } from './paged-list.js';

export interface PaddleCredentials {
  apiKey: PerTenant<string | undefined>;
  /** For the sandbox: `https://sandbox-api.paddle.com`. */
  baseUrl: string;
}

interface EventList {
  data: { event_id: string; event_type: string; occurred_at: string }[];
  meta: { pagination: { has_more: boolean } };
}

/** Paddle Billing's event stream. It has no time filter, so it is read from the newest event back. */
export function createPaddleList(credentials: Partial<PaddleCredentials> | undefined): BuiltInList | undefined {
  const { apiKey, baseUrl = 'https://api.paddle.com' } = credentials ?? {};
  if (!apiKey) return undefined;
  return createPagedList({
    retentionMs: 90 * DAY,
    listsUnsubscribedTypes: true,
    order: 'newestFirst',
    async createReader(context) {
      const headers = { authorization: `Bearer ${await resolveAccountOption('apiKey', apiKey, context)}` };
      return async (after) => {
        const url = buildUrl(baseUrl, '/events', { order_by: 'id[DESC]', per_page: 200, after });
        const { body } = await requestJson<EventList>({ url, headers }, context);
        const events = body.data.map((payload) => ({
          id: payload.event_id,
          type: payload.event_type,
          listedAt: Date.parse(payload.occurred_at),
          payload,
        }));
        return { events, nextCursor: body.meta.pagination.has_more ? events.at(-1)?.id : undefined };
      };
    },
  });
}
