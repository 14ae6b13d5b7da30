import { OnWebhook, OnWebhookBatch } from '../../src/webhooks/index.js';

function createFactory(decorate) {
  return (name: string, type: string | string[], run: (event, ctx) => unknown, options = {}) => {
    class Processor {
      handle(event, ctx) {
        return run(event, ctx);
      }
    }
    const { prototype } = Processor;
    decorate(type, { name, ...options })(prototype, 'handle', Object.getOwnPropertyDescriptor(prototype, 'handle'));
    return Processor;
  };
}

/** Creates a provider class with one handler. `options.name` overrides `name`. */
export const createHandler = createFactory(OnWebhook);
export const createBatchHandler = createFactory(OnWebhookBatch);
