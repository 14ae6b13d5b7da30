import { DAY } from '../../common/time.js';
import { parseJson } from '../core/json.js';
import type { BuiltInList } from '../core/types.js';
import { buildUrl, requestJson, resolveAccountOption, resolveForTenant, type PerTenant } from './api-client.js';
import { createPagedList } from './paged-list.js';
import { formatTime } from './poll-window.js';

export interface PolarCredentials {
  /** It needs the scope `webhooks:read`. */
  accessToken: PerTenant<string | undefined>;
  /** The id of the webhook endpoint. Polar assigns a different event id for each endpoint. */
  endpointId: PerTenant<string | undefined>;
  /** For the sandbox: `https://sandbox-api.polar.sh`. */
  baseUrl: string;
}

interface DeliveryList {
  items: { created_at: string; webhook_event: { id: string; type: string; payload: string | null } }[];
  pagination: { max_page: number };
}

/** The delivery attempts of one endpoint. The id of an attempt's event is what Polar sends as `webhook-id`. */
export function createPolarList(credentials: Partial<PolarCredentials> | undefined): BuiltInList | undefined {
  const { accessToken, endpointId, baseUrl = 'https://api.polar.sh' } = credentials ?? {};
  if (!accessToken || !endpointId) return undefined;
  return createPagedList({
    retentionMs: 30 * DAY,
    order: 'newestFirst',
    async createReader(context, { startMs, endMs }) {
      const query = {
        endpoint_id: await resolveAccountOption('endpointId', endpointId, context),
        start_timestamp: formatTime(startMs),
        end_timestamp: formatTime(endMs),
        limit: 100,
      };
      const headers = { authorization: `Bearer ${await resolveForTenant('accessToken', accessToken, context)}` };
      return async (page = '1') => {
        const url = buildUrl(baseUrl, '/v1/webhooks/deliveries', { ...query, page });
        const { body } = await requestJson<DeliveryList>({ url, headers }, context);
        const events = body.items.flatMap(({ created_at: createdAt, webhook_event: { id, type, payload } }) => {
          const event = { id, type, listedAt: Date.parse(createdAt) };
          if (payload !== null) return { ...event, payload: parseJson(payload), headers: { 'webhook-id': id } };
          context.skip({ ...event, reference: id }, 'Polar has archived its payload', { retry: false });
          return [];
        });
        const nextPage = Number(page) + 1;
        return { events, nextCursor: nextPage > body.pagination.max_page ? undefined : String(nextPage) };
      };
    },
  });
}
