import { DAY } from '../../common/time.js';
import type { BuiltInList } from '../core/types.js';
import { buildUrl, requestJson, resolveAccountOption, type PerTenant } from './api-client.js';
import { createPagedList } from './paged-list.js';
import { formatTime, RETENTION_MARGIN_MS } from './poll-window.js';

export interface WorkosCredentials {
  apiKey: PerTenant<string | undefined>;
  baseUrl: string;
}

interface EventList {
  data: { id: string; event: string; created_at: string }[];
  list_metadata: { after?: string | null };
}

/** The events of one WorkOS environment. */
export function createWorkosList(credentials: Partial<WorkosCredentials> | undefined): BuiltInList | undefined {
  const { apiKey, baseUrl = 'https://api.workos.com' } = credentials ?? {};
  if (!apiKey) return undefined;
  return createPagedList({
    retentionMs: 30 * DAY - RETENTION_MARGIN_MS,
    listsUnsubscribedTypes: true,
    order: 'oldestFirst',
    async createReader(context, { startMs, endMs }) {
      const { types = ['*'] } = context;
      const pattern = types.find((type) => type.includes('*'));
      if (pattern) {
        throw new Error(
          `WorkOS lists events only by exact type, not by "${pattern}"; name the types in reconcile.types`,
        );
      }
      const headers = { authorization: `Bearer ${await resolveAccountOption('apiKey', apiKey, context)}` };
      return async (after) => {
        // `after` and `range_start` are mutually exclusive.
        const position = after ? { after } : { range_start: formatTime(startMs), range_end: formatTime(endMs) };
        const url = buildUrl(baseUrl, '/events', { events: types.join(','), order: 'asc', limit: 100, ...position });
        const { body } = await requestJson<EventList>({ url, headers }, context);
        const events = body.data.map((payload) => ({
          id: payload.id,
          type: payload.event,
          listedAt: Date.parse(payload.created_at),
          payload,
        }));
        return { events, nextCursor: events.length > 0 ? body.list_metadata.after : undefined };
      };
    },
  });
}
