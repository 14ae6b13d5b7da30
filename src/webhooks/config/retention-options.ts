import { booleanSchema, createIntegerSchema, createOptionsSchema } from '../common/schema.js';
import { DAY, SECOND } from '../common/time.js';
import type { Source } from '../interfaces/source.interface.js';
import type { RetentionOptions } from '../interfaces/webhooks-options.interface.js';
import type { Provider } from '../providers/core/provider.js';
import { DEFAULT_EVERY_MS, DEFAULT_OVERLAP_MS } from './reconcile-options.js';

const DEFAULT_RETRY_WINDOW_MS = 3 * DAY;
const MAX_RETENTION_MS = 100 * 365 * DAY;

export const retentionSchema = createOptionsSchema({
  payloadsMs: createIntegerSchema(0, MAX_RETENTION_MS),
  rowsMs: createIntegerSchema(1, MAX_RETENTION_MS),
  unhandled: booleanSchema,
})
  .refine(({ payloadsMs, rowsMs }) => (payloadsMs ?? rowsMs) !== undefined, 'needs payloadsMs, rowsMs or both')
  .refine(({ payloadsMs = 0, rowsMs = Infinity }) => payloadsMs <= rowsMs, {
    error: 'is above rowsMs, but a payload is deleted with its row',
    path: ['payloadsMs'],
  });

export function getToleranceMs({ definition, options }: Provider): number | undefined {
  const seconds = options.toleranceSeconds ?? definition.toleranceSeconds;
  return seconds === undefined || seconds === Infinity ? undefined : seconds * SECOND;
}

/** Returns the name and length of each period in which a duplicate delivery can still arrive. */
function listDuplicateWindows(provider: Provider): [string, number][] {
  const { reconcile } = provider.options;
  const pollMs = reconcile ? (reconcile.everyMs ?? DEFAULT_EVERY_MS) + (reconcile.overlapMs ?? DEFAULT_OVERLAP_MS) : 0;
  return [
    ['retry window', provider.definition.retryWindowMs ?? DEFAULT_RETRY_WINDOW_MS],
    ['reconciliation window (everyMs and overlapMs)', pollMs],
    // A timestamp can be ahead by the tolerance on the first delivery, and behind by it on a duplicate.
    ['tolerance for timestamps, either way,', 2 * (getToleranceMs(provider) ?? 0)],
  ];
}

export function checkRetentionCoversDuplicates(
  retention: RetentionOptions | undefined,
  sources: Iterable<Source>,
): void {
  const rowsMs = retention?.rowsMs;
  if (rowsMs === undefined) return;
  for (const { name, provider } of sources) {
    const [windowName, windowMs] = listDuplicateWindows(provider).reduce((longest, other) =>
      other[1] > longest[1] ? other : longest,
    );
    if (rowsMs >= windowMs) continue;
    throw new Error(
      `retention.rowsMs is ${rowsMs}, but the ${windowName} of the source "${name}" is ${windowMs} ms. A duplicate delivered after its ` +
        'row was deleted would run again. Raise rowsMs, and use payloadsMs to free space sooner.',
    );
  }
}
