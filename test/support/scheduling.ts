import { defineProvider, WebhooksService, type WebhooksOptions } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { Effect, SECRET, startApp, waitUntil } from './app.js';
import { createHandler } from './handler.js';

/** The request body is an array of events, each with an optional `key`, `tenant` and `time`. */
const listProvider = defineProvider(() => ({
  ...hmac({ secret: SECRET }).definition,
  events: (request) => [request.json()].flat().map((payload) => ({ payload: { type: 'update', ...payload } })),
  orderingKey: ({ payload }) => payload.key,
  tenant: ({ payload }) => payload.tenant,
  occurredAt: ({ payload }) => (payload.time === undefined ? undefined : new Date(payload.time * 1000)),
}));

export const createEvents = (count: number, getFields: (index: number) => object = () => ({}), prefix = 'e') =>
  Array.from({ length: count }, (_, index) => ({ id: `${prefix}${index}`, ...getFields(index) }));

/** A handler that commits the effect `<name> <event id>`. */
export const createWriter = (name: string, options = {}, type = '*') =>
  createHandler(
    name,
    type,
    ({ id }, ctx) => ctx.transaction((manager) => manager.insert(Effect, { name: `${name} ${id}` })),
    options,
  );

export async function startWorker(
  providers,
  { database, ...options }: Partial<WebhooksOptions> & { database?: string } = {},
) {
  const sources = { payments: listProvider({ secret: SECRET }) };
  const app = await startApp({ database, providers, options: { sources, retry: { backoff: () => 5 }, ...options } });
  const service = app.app.get(WebhooksService);
  const getEvent = async (eventId: string) => service.get((await service.list({ eventId })).events[0].id);
  return {
    ...app,
    service,
    getEvent,
    sendAll: async (events: object[], path?: string) =>
      expect((await app.send(JSON.stringify(events), path)).status).toBe(200),
    waitForEvent: (eventId: string, expected: object) =>
      waitUntil(async () => expect(await getEvent(eventId)).toMatchObject(expected)),
    waitForCount: (status: string, count: number) =>
      waitUntil(async () => expect((await service.stats()).counts[status]).toBe(count)),
  };
}
