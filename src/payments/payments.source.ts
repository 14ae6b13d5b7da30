import type { Config } from '../config.js';
import { asTime, hmac, type Poll, type Provider } from '../webhooks/providers/index.js';

interface EventPage {
  data: { id: string; type: string }[];
  nextCursor?: string | null;
}

/** Reads `GET <url>/events?since=&cursor=`, page by page. */
function createEventFetcher({ url, key }: NonNullable<Config['paymentsApi']>): Poll {
  return async function* ({ since, signal }) {
    const query = new URLSearchParams({ since: since.toISOString() });
    const headers: Record<string, string> = key ? { authorization: `Bearer ${key}` } : {};
    for (;;) {
      const response = await fetch(`${url}/events?${query.toString()}`, { headers, signal });
      if (!response.ok) throw new Error(`the list of events returned the status ${response.status}`);
      const { data, nextCursor } = (await response.json()) as EventPage;
      for (const event of data) yield { id: event.id, type: event.type, payload: event };
      if (!nextCursor) return;
      query.set('cursor', nextCursor);
    }
  };
}

export function createPaymentsSource({ webhookSecret, paymentsApi }: Config): Provider {
  return hmac({
    secret: webhookSecret.value,
    // The events of one order never run at once, on any host, so the processors need no locks.
    orderingKey: ({ payload }) => payload?.data?.orderId,
    occurredAt: ({ payload }) => asTime(payload?.createdAt),
    reconcile: paymentsApi && { fetch: createEventFetcher(paymentsApi) },
  });
}
