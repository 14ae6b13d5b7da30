import { getValueAt } from './fields.js';
import type { WebhookRequest } from './request.js';
import type { EventDraft, SampleEvent } from './types.js';

/** Returns one event for each element of the body's array `name`. Throws without that array, so the request is stored unparsed. */
export function splitBatch(request: WebhookRequest, name: string): EventDraft[] {
  const elements = getValueAt(request.json(), name);
  if (!Array.isArray(elements)) throw new Error(`the body has no "${name}" array`);
  return elements.map((payload: unknown, position) => ({ payload, position }));
}

/** Returns the body of a sample request: the event's payload if it is a whole batch, else a batch of one element. */
export function composeBatch({ payload }: SampleEvent, name: string, createElement: () => unknown): unknown {
  return Array.isArray(getValueAt(payload, name)) ? payload : { [name]: [createElement()] };
}
