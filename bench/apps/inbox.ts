// This module, with default options.
import type { ModuleMetadata } from '@nestjs/common';
import type * as Inbox from '../../src/webhooks/index.js';
import type * as Providers from '../../src/webhooks/providers/index.js';
import { ADMIN_TOKEN, BATCH_SIZE, CONCURRENCY, SECRET, type AppSettings, type Payload, type Work } from './work.js';

type Event = Inbox.Webhook<Payload>;

const EVENT_TYPE = 'payment.succeeded';

/** No limit is reached, so these measure the cost of enforcing each option. */
const FLOW_CONTROL: Record<NonNullable<AppSettings['flowControl']>, Inbox.HandlerOptions> = {
  concurrency: { concurrency: CONCURRENCY },
  'keyed concurrency': { concurrency: { limit: 2, key: ({ payload }: Event) => payload.key } },
  throttle: { throttle: { limit: 100, periodMs: 10 } },
  debounce: { debounce: { periodMs: 10, key: ({ payload }: Event) => payload.id } },
  strictOrder: { strictOrder: true },
  priority: { priority: 1 },
};

function createHandlers(inbox: typeof Inbox, settings: AppSettings, work: Work): ModuleMetadata['providers'] {
  const { OnWebhook, OnWebhookBatch } = inbox;
  const { handler, handlerCount = 1, flowControl, hasPausedHandler } = settings;
  if (handler === 'batch') {
    class BatchHandler {
      @OnWebhookBatch(EVENT_TYPE, { source: '*', maxSize: BATCH_SIZE })
      async handle(events: Event[], ctx: Inbox.WebhookBatchContext): Promise<void> {
        const payloads = events.map(({ payload }) => payload);
        await ctx.transaction((manager) => work.handleEvents(payloads, (statement) => manager.query(statement)));
      }
    }
    return [BatchHandler];
  }

  class PausedHandler {
    @OnWebhook('payment.paused', { source: '*', name: 'paused' })
    handle(): void {}
  }
  const eventHandlers = Array.from({ length: handlerCount }, (_, index) => {
    class EventHandler {
      @OnWebhook(EVENT_TYPE, { source: '*', name: `handler-${index}`, ...(flowControl && FLOW_CONTROL[flowControl]) })
      async handle({ payload }: Event, ctx: Inbox.WebhookContext): Promise<void> {
        await (handler === 'transaction'
          ? ctx.transaction((manager) => work.handleEvents([payload], (statement) => manager.query(statement), index))
          : work.handleEvents([payload], undefined, index));
      }
    }
    return EventHandler;
  });
  return hasPausedHandler ? [...eventHandlers, PausedHandler] : eventHandlers;
}

async function importInbox(): Promise<typeof Inbox & typeof Providers> {
  return {
    ...(await import('../../src/webhooks/index.js')),
    ...(await import('../../src/webhooks/providers/index.js')),
  };
}

/** The parent has built the bundle, so that the compiler does not count towards this process's memory. */
function importRelease(bundlePath: string): ReturnType<typeof importInbox> {
  return import(bundlePath);
}

export async function createInboxApp(settings: AppSettings, work: Work): Promise<ModuleMetadata> {
  const { releaseBundlePath, redisUrl, hasOrderingKeys, hasTenants, hasEncryption, hasSearchKeys, hasQuarantine } =
    settings;
  const inbox = await (releaseBundlePath ? importRelease(releaseBundlePath) : importInbox());
  const { defineProvider, hmac } = inbox;

  const options: Providers.ProviderOptions & { secret: string } = { secret: SECRET };
  if (hasOrderingKeys) {
    options.orderingKey = ({ payload }) => payload.key;
    options.occurredAt = ({ payload }) => new Date(payload.created * 1000);
  }
  if (hasTenants) options.tenant = ({ payload }) => payload.key;
  if (hasSearchKeys) options.searchKeys = ({ payload }) => [payload.key, payload.serial];
  const createBatchSource = defineProvider(() => ({
    ...hmac({ secret: SECRET }).definition,
    events: (request) => (request.json() as Payload[]).map((payload) => ({ payload })),
  }));
  return {
    imports: [
      inbox.WebhooksModule.forRoot({
        redis: redisUrl,
        sources: { payments: hmac(options), batches: createBatchSource(options) },
        worker: settings.isReceiveOnly ? false : {},
        admin: { token: ADMIN_TOKEN },
        ...(hasEncryption && { encryption: { keys: [Buffer.alloc(32, SECRET).toString('base64')] } }),
        ...(hasQuarantine && { quarantine: {} }),
        ...(settings.hasRetention && { retention: { rowsMs: 4 * 86_400_000 } }),
      }),
    ],
    providers: createHandlers(inbox, settings, work),
  };
}
