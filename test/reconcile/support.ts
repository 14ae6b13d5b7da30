import { WebhooksService } from '../../src/webhooks/index.js';
import { createHandler, startApp, waitUntil } from '../support/app.js';

export const createIds = (count) => Array.from({ length: count }, (_, index) => `evt_${index}`);

/** Starts an app and waits for its first scheduled poll, so that the test decides when the others happen. */
export async function startPollingApp(source, handlerTypes = ['*'], setup = {}) {
  const handledEvents = [];
  const inbox = await startApp({
    options: { sources: { source } },
    providers: handlerTypes.map((type, index) =>
      createHandler(`record${index}`, type, (event) => handledEvents.push(event)),
    ),
    ...setup,
  });
  await waitUntil(async () =>
    expect(await inbox.query("SELECT 1 FROM webhook_state WHERE name LIKE 'listed:%'")).toHaveLength(1),
  );
  return {
    ...inbox,
    getHandledEvents: () => inbox.waitUntilProcessed().then(() => handledEvents),
    reconcile: (options = {}) => inbox.app.get(WebhooksService).reconcile(options),
  };
}
