import { DAY } from '../../common/time.js';
import { asText, isRecord } from '../core/fields.js';
import { createTypeMatcher } from '../core/type-patterns.js';
import type { PollContext, PolledEvent, ProviderDefinition, EventReference } from '../core/types.js';
import {
  ApiRequestError,
  buildUrl,
  getLinkQuery,
  requestJson,
  resolveForTenant,
  type ApiResponse,
  type PerTenant,
} from './api-client.js';
import { getPollWindow } from './poll-window.js';

export interface GithubCredentials {
  /** A function is called before each request, since an app's JWT lasts ten minutes at most. */
  token: PerTenant<string | undefined>;
  /** `repos/OWNER/REPO/hooks/ID`, `orgs/ORG/hooks/ID` or `app/hook`. */
  hook: PerTenant<string>;
  baseUrl: string;
}

/** One attempt to deliver an event. The attempts of one event share `guid`. */
interface Delivery {
  id: number | string;
  guid: string;
  delivered_at: string;
  event: string;
  action: string | null;
}

interface DeliveryDetail {
  request?: { headers: Record<string, string> | null; payload: unknown };
}

export function getGithubEventType(event: string | undefined, action: unknown): string | undefined {
  const name = asText(action);
  return event && name ? `${event}.${name}` : event;
}

type HookRequest = <Body>(suffix: string) => Promise<ApiResponse<Body>>;

/** Returns the deliveries in the poll window that are not stored, oldest first. The list is newest first and has no time filter. */
async function listUnknownDeliveries(requestHook: HookRequest, context: PollContext): Promise<EventReference[]> {
  const { startMs, endMs } = getPollWindow(context);
  const matchesType = createTypeMatcher(context.types ?? ['*']);
  const unknownByGuid = new Map<string, EventReference>();
  for (let query = '?per_page=100'; ;) {
    const page = await requestHook<Delivery[]>(query);
    const recent = page.body.filter((delivery) => Date.parse(delivery.delivered_at) >= startMs);
    const storedGuids = await context.stored(recent.map((delivery) => delivery.guid));
    for (const { id, guid, event, action, delivered_at: deliveredAt } of recent) {
      const type = getGithubEventType(event, action) ?? event;
      const listedAt = Date.parse(deliveredAt);
      if (listedAt >= endMs || storedGuids.has(guid) || !matchesType(type)) continue;
      // An event has the position of its oldest attempt. Its payload is read from the newest, which may be a redelivery.
      const reference = unknownByGuid.get(guid)?.reference ?? String(id);
      unknownByGuid.delete(guid);
      unknownByGuid.set(guid, { id: guid, type, listedAt, reference });
    }
    const nextQuery = getLinkQuery(/<([^>]+)>;\s*rel="next"/.exec(page.headers.get('link') ?? '')?.[1]);
    if (!nextQuery || recent.length === 0) return [...unknownByGuid.values()].reverse();
    query = nextQuery;
  }
}

/** Returns nothing, and reports the delivery as skipped, if its payload is unavailable. */
async function fetchDelivery(
  requestHook: HookRequest,
  delivery: EventReference,
  context: PollContext,
): Promise<PolledEvent | void> {
  try {
    const { request } = (await requestHook<DeliveryDetail>(`/${delivery.reference}`)).body;
    if (!isRecord(request?.payload)) return context.skip(delivery, 'GitHub has no payload for it', { retry: false });
    const headers = Object.entries(request.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value]);
    return { id: delivery.id, type: delivery.type, payload: request.payload, headers: Object.fromEntries(headers) };
  } catch (error) {
    if (!(error instanceof ApiRequestError) || error.affectsAllRequests) throw error;
    context.skip(delivery, error.message, { retry: true });
  }
}

/** The deliveries of one hook. Each payload costs one more request. */
export function createGithubList(credentials: Partial<GithubCredentials> | undefined): ProviderDefinition['poll'] {
  const { token, hook, baseUrl = 'https://api.github.com' } = credentials ?? {};
  if (!token || !hook) return undefined;

  async function* fetch(context: PollContext): AsyncIterable<PolledEvent> {
    const hookPath = await resolveForTenant('hook', hook, context);
    const listPath = `/${hookPath.replace(/^\//, '')}/deliveries`;
    const requestHook: HookRequest = async (suffix) => {
      const headers = {
        accept: 'application/vnd.github+json',
        authorization: `Bearer ${await resolveForTenant('token', token, context)}`,
        'user-agent': 'nestjs-webhook-inbox',
      };
      return requestJson({ url: buildUrl(baseUrl, listPath + suffix), headers }, context);
    };

    const listed = await listUnknownDeliveries(requestHook, context);
    const listedGuids = new Set(listed.map(({ id }) => id));
    const storedGuids = await context.stored(context.skipped.map(({ id }) => id));
    const retries = context.skipped.filter(({ id }) => !listedGuids.has(id) && !storedGuids.has(id));
    for (const delivery of [...listed, ...retries]) {
      const event = await fetchDelivery(requestHook, delivery, context);
      if (event) yield event;
    }
  }

  return { fetch, retentionMs: 3 * DAY, deliveryIdHeader: 'x-github-delivery' };
}
