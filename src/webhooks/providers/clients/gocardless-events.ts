import type { BuiltInList, ProviderOptions } from '../core/types.js';
import { buildUrl, requestJson, resolveAccountOption, type PerTenant } from './api-client.js';
import { createPagedList } from './paged-list.js';
import { formatTime } from './poll-window.js';

export interface GocardlessCredentials {
  /** A partner passes a function that returns the token of the organisation whose id is `tenant`. */
  accessToken: PerTenant<string | undefined>;
  /** For the sandbox: `https://api-sandbox.gocardless.com`. */
  baseUrl: string;
}

interface EventList {
  events: { id: string; resource_type: string; action: string; created_at: string; links?: object }[];
  meta: { cursors: { after: string | null } };
}

/** The events of one organisation. */
export function createGocardlessList({
  reconcile,
  secret,
}: ProviderOptions<GocardlessCredentials>): BuiltInList | undefined {
  const { accessToken, baseUrl = 'https://api.gocardless.com' } = reconcile ?? {};
  if (!accessToken) return undefined;
  return createPagedList({
    retentionMs: Infinity,
    listsUnsubscribedTypes: true,
    omitsTenant: true,
    order: 'newestFirst',
    async createReader(context, { startMs, endMs }) {
      const headers = {
        accept: 'application/json',
        authorization: `Bearer ${await resolveAccountOption('accessToken', accessToken, context)}`,
        'gocardless-version': '2015-07-06',
      };
      // A delivery to a partner names the organisation, and the list does not. A tenant in the URL is the app's own name.
      const organisation = typeof secret === 'function' ? undefined : context.tenant;
      const query = { limit: 500, 'created_at[gte]': formatTime(startMs), 'created_at[lt]': formatTime(endMs) };
      return async (after) => {
        const url = buildUrl(baseUrl, '/events', { ...query, after });
        const { body } = await requestJson<EventList>({ url, headers }, context);
        const events = body.events.map((event) => ({
          id: event.id,
          type: `${event.resource_type}.${event.action}`,
          listedAt: Date.parse(event.created_at),
          payload: organisation ? { ...event, links: { organisation, ...event.links } } : event,
        }));
        return { events, nextCursor: body.meta.cursors.after };
      };
    },
  });
}
