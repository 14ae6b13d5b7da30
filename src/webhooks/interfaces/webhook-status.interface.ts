export const STATUSES = ['pending', 'processing', 'succeeded', 'unhandled', 'dead', 'discarded'] as const;

export type WebhookStatus = (typeof STATUSES)[number];

/** `parked` waits for the end of a deploy. `superseded` was replaced by a newer event or by another version's handler. */
export type HandlerState =
  'waiting' | 'deferred' | 'running' | 'parked' | 'succeeded' | 'skipped' | 'superseded' | 'dead';

export function isUnfinishedStatus(status: WebhookStatus): boolean {
  return status === 'pending' || status === 'processing';
}
