import { asText, asTime, getValueAt } from './fields.js';
import type { EventFields, EventRank } from './types.js';

const CREATION_SUFFIX = /[./_]creat(e|ed|ion)$/i;
const DELETION_SUFFIX = /[./_](delet(e|ed|ion)|removed?)$/i;

/** A `rank` for types that end in their action, such as `customer.created`, `orders/delete` or `Issue.remove`. */
export function getRankFromType({ type }: Pick<EventFields, 'type'>): EventRank | undefined {
  if (CREATION_SUFFIX.test(type)) return 'created';
  return DELETION_SUFFIX.test(type) ? 'deleted' : undefined;
}

/** Creates a `searchKeys` that returns the distinct strings and numbers at these dotted paths of the payload. */
export function createSearchKeys(...paths: string[]): (fields: Pick<EventFields, 'payload'>) => string[] {
  return ({ payload }) => [...new Set(paths.flatMap((path) => asText(getValueAt(payload, path)) ?? []))];
}

/** Returns the latest of the `values` that are times, for objects that have a timestamp for each state. */
export function getLatestTime(values: readonly unknown[]): Date | undefined {
  return values.map(asTime).reduce((latest, time) => (time && (!latest || time > latest) ? time : latest), undefined);
}

/** Returns the first non-empty string or number at one of the dotted `paths` of `root`. */
export function getFirstText(root: unknown, paths: readonly string[]): string | undefined {
  return paths.map((path) => asText(getValueAt(root, path))).find(Boolean);
}
