import { DAY } from '../../common/time.js';
import type { BuiltInList } from '../core/types.js';
import { buildUrl, requestJson, resolveForTenant, type PerTenant } from './api-client.js';
import { createPagedList } from './paged-list.js';

export interface StripeCredentials {
  /** With one key, a tenant is a connected account. With a function, each tenant has its own Stripe account. */
  apiKey: PerTenant<string | undefined>;
  baseUrl: string;
}

interface EventList {
  data: { id: string; type: string; created: number }[];
  has_more: boolean;
}

const MAX_TYPES_IN_FILTER = 20;

/** Stripe's snapshot events. */
export function createStripeList(credentials: Partial<StripeCredentials> | undefined): BuiltInList | undefined {
  const { apiKey, baseUrl = 'https://api.stripe.com' } = credentials ?? {};
  if (!apiKey) return undefined;
  return createPagedList({
    retentionMs: 30 * DAY,
    listsUnsubscribedTypes: true,
    order: 'newestFirst',
    async createReader(context, { startMs, endMs }) {
      const { tenant, types = [] } = context;
      const account = typeof apiKey === 'string' ? tenant : undefined;
      const headers = {
        authorization: `Bearer ${await resolveForTenant('apiKey', apiKey, context)}`,
        ...(account !== undefined && { 'stripe-account': account }),
      };
      const canFilterTypes = types.length <= MAX_TYPES_IN_FILTER && !types.some((type) => type.includes('*'));
      const query = { limit: 100, 'created[gte]': startMs / 1000, 'created[lt]': endMs / 1000 };
      return async (cursor) => {
        const url = buildUrl(baseUrl, '/v1/events', { ...query, starting_after: cursor });
        if (canFilterTypes) for (const type of types) url.searchParams.append('types[]', type);
        const { body } = await requestJson<EventList>({ url, headers }, context);
        const events = body.data.map((event) => ({
          id: event.id,
          type: event.type,
          listedAt: event.created * 1000,
          // A delivery names the connected account, and the polled event must get the same tenant.
          payload: account ? { account, ...event } : event,
        }));
        return { events, nextCursor: body.has_more ? events.at(-1)?.id : undefined };
      };
    },
  });
}
