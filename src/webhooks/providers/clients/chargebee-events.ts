import { DAY } from '../../common/time.js';
import type { BuiltInList } from '../core/types.js';
import {
  buildUrl,
  requestJson,
  resolveAccountOption,
  resolveForTenant,
  toBasicAuthorization,
  type PerTenant,
} from './api-client.js';
import { createPagedList } from './paged-list.js';

export interface ChargebeeCredentials {
  /** The first label of the site's host name, such as `acme-test`. */
  site: PerTenant<string | undefined>;
  apiKey: PerTenant<string | undefined>;
  /** Default: `https://SITE.chargebee.com`. */
  baseUrl: string;
}

interface EventList {
  list: { event: { id: string; event_type: string; occurred_at: number } }[];
  next_offset?: string;
}

export function createChargebeeList(credentials: Partial<ChargebeeCredentials> | undefined): BuiltInList | undefined {
  const { site, apiKey, baseUrl } = credentials ?? {};
  if (!site || !apiKey) return undefined;
  return createPagedList({
    retentionMs: 90 * DAY,
    listsUnsubscribedTypes: true,
    order: 'oldestFirst',
    async createReader(context, { startMs, endMs }) {
      const siteName = await resolveAccountOption('site', site, context);
      // Any other character could send the API key to another host.
      if (!/^[\w-]+$/.test(siteName)) throw new Error('reconcile.site must be a site name, such as "acme-test"');
      const headers = { authorization: toBasicAuthorization(await resolveForTenant('apiKey', apiKey, context), '') };
      const query = {
        limit: 100,
        'occurred_at[between]': JSON.stringify([startMs / 1000, endMs / 1000]),
        'sort_by[asc]': 'occurred_at',
      };
      return async (offset) => {
        const url = buildUrl(baseUrl ?? `https://${siteName}.chargebee.com`, '/api/v2/events', { ...query, offset });
        const { body } = await requestJson<EventList>({ url, headers }, context);
        const events = body.list.map(({ event }) => ({
          id: event.id,
          type: event.event_type,
          listedAt: event.occurred_at * 1000,
          payload: event,
        }));
        return { events, nextCursor: body.next_offset };
      };
    },
  });
}
