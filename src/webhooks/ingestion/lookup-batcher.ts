import { Batcher } from '../common/batcher.js';
import type { IdleDeadline } from '../common/idle-deadline.js';
import { throwIfExpired } from './event-writer.service.js';

interface Lookup<Key> {
  key: Key;
  deadline: IdleDeadline;
}

/** Combines concurrent lookups into one call of `read`, which returns one result per key. */
export function createLookupBatcher<Key, Result>(
  maxItems: number,
  read: (keys: Key[]) => Promise<Result[]>,
): Batcher<Lookup<Key>, Result> {
  return new Batcher({
    flush: (lookups) => read(lookups.map(({ key }) => key)),
    maxItems,
    check: ({ deadline }) => throwIfExpired(deadline),
  });
}
