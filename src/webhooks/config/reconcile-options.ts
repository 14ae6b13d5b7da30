import { z } from 'zod';
import { createIntegerSchema, functionSchema, parseValue } from '../common/schema.js';
import { MINUTE } from '../common/time.js';
import type { ReconcileOptions } from '../providers/core/types.js';

export const DEFAULT_EVERY_MS = 5 * MINUTE;
export const DEFAULT_OVERLAP_MS = 10 * MINUTE;

const TYPES_MESSAGE = "must be an array of event types, such as ['invoice.*']";

// Not strict, because each provider adds options such as its API key.
const reconcileSchema = z
  .object(
    {
      everyMs: createIntegerSchema(),
      overlapMs: createIntegerSchema(0),
      fetch: functionSchema,
      tenants: z.custom(
        (tenants) => typeof tenants === 'function' || Array.isArray(tenants),
        'must be an array, or a function that returns one',
      ),
      types: z.array(z.string({ error: TYPES_MESSAGE }), { error: TYPES_MESSAGE }).min(1),
      startAt: z.custom((time) => Number.isFinite((time as Partial<Date> | null)?.getTime?.()), 'must be a valid Date'),
    },
    { error: 'must be an object' },
  )
  .partial();

export function checkReconcileOptions(reconcile: ReconcileOptions): void {
  parseValue(z.object({ reconcile: reconcileSchema }), { reconcile }, 'reconcile');
}
