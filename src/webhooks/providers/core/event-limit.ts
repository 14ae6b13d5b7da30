/** Bounds the memory that one request can use, however small its events are. */
export const MAX_EVENTS_PER_REQUEST = 50_000;

export class TooManyEventsError extends Error {
  override name = 'TooManyEventsError';
}

export function checkEventCount(eventCount: number): void {
  if (eventCount <= MAX_EVENTS_PER_REQUEST) return;
  throw new TooManyEventsError(
    `the request has ${eventCount} events, and the limit is ${MAX_EVENTS_PER_REQUEST} events per request`,
  );
}
