import type { EventPage } from '../src/webhooks/admin/api-types.js';

export interface AdminTiming {
  name: string;
  /** The path and query under `/webhook-admin/api/`. */
  call: string;
  /** Over every request that was made for it, the first included. */
  medianMs: number;
  slowestMs: number;
  /** How many requests it took to fill a list's page or to reach its end; 1 for any other call. */
  requestCount: number;
  /** How long those requests took together, in the last round. */
  completeMs: number;
}

const DAY_MS = 24 * 3_600_000;
const PAGE_SIZE = 50;

/** Times what each view of the dashboard requests. The filters suit the rows of `seedEvents`. Changes nothing. */
export async function timeAdminCalls(baseUrl: string, token: string, roundCount = 5): Promise<AdminTiming[]> {
  async function sendRequest(call: string): Promise<{ ms: number; page: Partial<EventPage> }> {
    const method = call.includes('dryRun=true') ? 'POST' : 'GET';
    const startedAt = performance.now();
    const response = await fetch(`${baseUrl}/webhook-admin/api/${call}`, {
      method,
      headers: { authorization: `Bearer ${token}` },
    });
    const text = await response.text();
    const ms = performance.now() - startedAt;
    if (!response.ok) throw new Error(`${call} returned ${response.status}: ${text}`);
    return { ms, page: JSON.parse(text) as Partial<EventPage> };
  }

  const getDaysAgo = (days: number): string => new Date(Date.now() - days * DAY_MS).toISOString();
  const { page: middle } = await sendRequest(`events?to=${getDaysAgo(15)}`);
  const sample = middle.events?.[0];
  if (!sample) throw new Error('There are no events from 15 days ago. Run seedEvents first.');
  const { id, eventId, orderingKey, source } = sample;
  const calls = {
    'counts and backlog': 'stats',
    'chart, 1 hour': 'activity?range=1h',
    'chart, 7 days': 'activity?range=7d',
    'newest events': 'events',
    'a page 15 days deep': `events?cursor=${middle.next}`,
    'a page 15 days deep, by status': `events?status=succeeded&cursor=${middle.next}`,
    'a page 15 days deep, by source': `events?source=${source}&cursor=${middle.next}`,
    'by id': `events?eventId=${eventId}`,
    'by an id that was never received': 'events?search=evt_never',
    'by ordering key': `events?orderingKey=${orderingKey}`,
    'by source': `events?source=${source}`,
    'by a small tenant': 'events?tenant=tenant_7',
    'by a rare type': 'events?type=payment.disputed',
    'by time': `events?from=${getDaysAgo(21)}&to=${getDaysAgo(20)}`,
    dead: 'events?status=dead',
    waiting: 'events?status=pending,processing',
    unhandled: 'events?status=unhandled',
    'dead, by source and type': `events?status=dead&source=${source}&type=payment.failed`,
    'waiting, by tenant': 'events?status=pending&tenant=tenant_7',
    'tenant, type, status and time': `events?tenant=tenant_0&type=payment.failed&status=succeeded&to=${getDaysAgo(1)}`,
    'a small tenant and a rare type': 'events?tenant=tenant_7&type=payment.disputed',
    'two common values that never occur together': 'events?type=order.created&source=payments',
    'one event': `events/${id}`,
    'the events of its key': `events/${id}/related`,
    'dead events by error': 'errors',
    'counting for a bulk retry': 'retry?status=dead&dryRun=true',
    refusals: 'refusals',
    reconciliations: 'reconciliations',
  };

  const timings: AdminTiming[] = [];
  for (const [name, call] of Object.entries(calls)) {
    const durationsMs: number[] = [];
    let round: number[] = [];
    for (let roundIndex = 0; roundIndex < roundCount; roundIndex++) {
      round = [];
      for (let cursor = '', eventCount = 0; ;) {
        const { ms, page } = await sendRequest(cursor ? `${call.replace(/&?cursor=.*/, '')}&cursor=${cursor}` : call);
        round.push(ms);
        eventCount += page.events?.length ?? 0;
        if (!page.searchedTo || eventCount >= PAGE_SIZE) break;
        cursor = page.next ?? '';
      }
      durationsMs.push(...round);
    }
    durationsMs.sort((left, right) => left - right);
    const completeMs = round.reduce((sum, ms) => sum + ms);
    const [medianMs, slowestMs] = [durationsMs.at(durationsMs.length >> 1) ?? 0, durationsMs.at(-1) ?? 0];
    timings.push({ name, call, medianMs, slowestMs, requestCount: round.length, completeMs });
  }
  return timings;
}
