import { DAY } from '../../common/time.js';
import type { BuiltInList } from '../core/types.js';
import {
  buildUrl,
  getLinkQuery,
  requestJson,
  resolveAccountOption,
  resolveForTenant,
  toBasicAuthorization,
  type PerTenant,
} from './api-client.js';
import { createPagedList } from './paged-list.js';
import { formatTime, RETENTION_MARGIN_MS } from './poll-window.js';

export interface PaypalCredentials {
  /** Of the REST app that owns the webhook. */
  clientId: PerTenant<string | undefined>;
  clientSecret: PerTenant<string | undefined>;
  /** For the sandbox: `https://api-m.sandbox.paypal.com`. */
  baseUrl: string;
}

interface EventList {
  events?: { id: string; event_type: string; create_time: string }[];
  links?: { rel: string; href: string }[];
}

/** The webhook events of one REST app. */
export function createPaypalList(credentials: Partial<PaypalCredentials> | undefined): BuiltInList | undefined {
  const { clientId, clientSecret, baseUrl = 'https://api-m.paypal.com' } = credentials ?? {};
  if (!clientId || !clientSecret) return undefined;
  return createPagedList({
    retentionMs: 30 * DAY - RETENTION_MARGIN_MS,
    listsUnsubscribedTypes: true,
    order: 'newestFirst',
    async createReader(context, { startMs, endMs }) {
      const authorization = toBasicAuthorization(
        await resolveAccountOption('clientId', clientId, context),
        await resolveForTenant('clientSecret', clientSecret, context),
      );
      const tokenRequest = {
        url: buildUrl(baseUrl, '/v1/oauth2/token'),
        headers: { authorization, 'content-type': 'application/x-www-form-urlencoded' },
        body: 'grant_type=client_credentials',
      };
      const token = await requestJson<{ access_token: string }>(tokenRequest, context);
      const headers = { authorization: `Bearer ${token.body.access_token}` };
      const query = { page_size: 100, start_time: formatTime(startMs), end_time: formatTime(endMs) };
      return async (cursor) => {
        const url = buildUrl(baseUrl, '/v1/notifications/webhooks-events', query);
        if (cursor) url.search = cursor;
        const { body } = await requestJson<EventList>({ url, headers }, context);
        const events = (body.events ?? []).map((payload) => ({
          id: payload.id,
          type: payload.event_type,
          listedAt: Date.parse(payload.create_time),
          payload,
        }));
        return { events, nextCursor: getLinkQuery(body.links?.find(({ rel }) => rel === 'next')?.href) };
      };
    },
  });
}
