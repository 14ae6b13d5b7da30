import { computeDigest } from '../common/index-keys.js';

/**
 * A job that waits for anything but a time is in exactly one list. The first character of a list's key is its kind.
 * Only `ready` lists are read by claims, so blocked jobs cost a claim nothing.
 */
export const LIST_KIND = {
  /** Followed by a lane id. */
  ready: 'r',
  /** Followed by a lane id. The handler's key functions have yet to be called. */
  unresolved: 'n',
  /** Followed by a key hash. */
  orderingKey: 'k',
  strictOrder: 's',
  /** Followed by a queue id and a limit key. */
  concurrency: 'c',
  throttle: 't',
  debounce: 'd',
  /** Followed by a tenant id. */
  pausedTenant: 'p',
  /** Followed by `-`. */
  superseded: 'x',
  /** Holds no job. A notification with this key announces events that have no jobs yet. */
  unrouted: 'u',
} as const;

export const SUPERSEDED_LIST = `${LIST_KIND.superseded}-`;

export type ListKind = (typeof LIST_KIND)[keyof typeof LIST_KIND];

/** Sorts after every character of a digest. */
export const END_OF_PREFIX = '~';

export const SHORT_ID_LENGTH = 11;

export function computeShortId(...parts: string[]): string {
  return computeDigest(...parts).slice(0, SHORT_ID_LENGTH);
}

/** `tenant` is the index key, and is empty for an event without a tenant. */
export function getTenantId(source: string, tenant: string): string {
  return tenant === '' ? '-'.repeat(SHORT_ID_LENGTH) : computeShortId(source, tenant);
}

/** A queue is one handler on one source. A lane is one tenant of a queue. */
export function parseLaneId(laneId: string): { queueId: string; tenantId: string } {
  return { queueId: laneId.slice(0, SHORT_ID_LENGTH), tenantId: laneId.slice(SHORT_ID_LENGTH) };
}

/** For the lists of the kinds `concurrency`, `throttle` and `debounce`. */
export function parseLimitListKey(listKey: string): { queueId: string; limitKey: string } {
  return { queueId: listKey.slice(1, 1 + SHORT_ID_LENGTH), limitKey: listKey.slice(1 + SHORT_ID_LENGTH) };
}

/** The list that a job enters when it is due. */
export function getEntryListKey(laneId: string, hasKeyFunctions: boolean): string {
  return (hasKeyFunctions ? LIST_KIND.unresolved : LIST_KIND.ready) + laneId;
}
