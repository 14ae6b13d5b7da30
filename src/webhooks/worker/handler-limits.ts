import { z } from 'zod';
import {
  booleanSchema,
  createIntegerSchema,
  createOneOrManySchema,
  createOptionsSchema,
  functionSchema,
  parseValue,
  textSchema,
} from '../common/schema.js';
import { MINUTE } from '../common/time.js';
import { retrySchema } from '../config/retry-policy.js';
import type { Subscription } from '../decorators/on-webhook.decorator.js';
import type { HandlerLimits } from '../interfaces/handler-operations.interface.js';
import type { KeyFunction } from '../interfaces/handler-options.interface.js';
import type { Webhook } from '../interfaces/webhook.interface.js';

export type KeyFunctions = Partial<Record<'concurrency' | 'throttle' | 'debounce', KeyFunction>>;

export const MAX_BATCH_SIZE = 2000;
const MAX_LIMIT = 100_000;
const DEFAULT_BATCH = { maxSize: 100, maxWaitMs: 100 };
const MIN_DEFAULT_DEBOUNCE_WAIT_MS = 5 * MINUTE;

const limitSchema = createIntegerSchema(1, MAX_LIMIT);
const durationSchema = createIntegerSchema();

const nameSchema = textSchema.refine((name) => name.isWellFormed(), 'must not contain an unpaired surrogate');
const typesSchema = z.array(nameSchema).min(1);

const handlerOptionsSchema = createOptionsSchema({
  source: z.unknown(),
  name: nameSchema,
  formerNames: createOneOrManySchema(z.array(nameSchema)),
  schema: z.custom(
    (schema) => !schema || '~standard' in Object(schema),
    'must be a Standard Schema, such as one of zod',
  ),
  skipStale: z.string({ error: "must be a name, such as 'subscription'" }).min(1).pipe(nameSchema),
  retry: retrySchema,
  timeoutMs: durationSchema,
  concurrency: createOptionsSchema({ limit: limitSchema, key: functionSchema }).extend({ limit: limitSchema }),
  throttle: createOptionsSchema({ limit: limitSchema, periodMs: durationSchema, key: functionSchema }).extend({
    limit: limitSchema,
    periodMs: durationSchema,
  }),
  debounce: createOptionsSchema({ periodMs: durationSchema, maxWaitMs: durationSchema, key: functionSchema }).extend({
    periodMs: durationSchema,
  }),
  strictOrder: booleanSchema,
  priority: z.number({ error: 'must be a finite number' }),
});
const batchOptionsSchema = createOptionsSchema({
  ...handlerOptionsSchema.shape,
  maxSize: createIntegerSchema(1, MAX_BATCH_SIZE),
  maxWaitMs: createIntegerSchema(0),
});

function checkCombination({ concurrency, throttle, debounce, batch, strictOrder }: HandlerLimits): void {
  if (debounce && strictOrder) {
    throw new Error('debounce cannot be combined with strictOrder: one skips earlier events, the other requires them.');
  }
  if (debounce && debounce.maxWaitMs < debounce.periodMs) {
    throw new Error('debounce.maxWaitMs must be at least debounce.periodMs.');
  }
  if (!batch) return;
  if (debounce) throw new Error('a batch cannot have debounce, which runs one event of a key. Use @OnWebhook.');
  if (strictOrder) {
    throw new Error('a batch cannot have strictOrder, because a failed batch is split and retried. Use @OnWebhook.');
  }
  if (concurrency?.isKeyed || throttle?.isKeyed) {
    throw new Error('concurrency and throttle cannot have a key on a batch, whose events have different keys.');
  }
}

/** Validates the options. Returns the limits, which are stored, and their key functions, which stay in this process. */
export function parseSubscription({ types, options, isBatch }: Subscription): {
  limits: HandlerLimits;
  keys: KeyFunctions;
} {
  const { throttle, debounce, strictOrder, priority } = options;
  const { maxSize = DEFAULT_BATCH.maxSize, maxWaitMs = DEFAULT_BATCH.maxWaitMs } = options;
  const concurrency = typeof options.concurrency === 'number' ? { limit: options.concurrency } : options.concurrency;
  parseValue(isBatch ? batchOptionsSchema : handlerOptionsSchema, { ...options, concurrency }, 'it');
  if (!typesSchema.safeParse(types).success) throw new Error('the event type is empty or undefined.');

  const limits: HandlerLimits = {
    concurrency: concurrency && { limit: concurrency.limit, isKeyed: concurrency.key !== undefined },
    throttle: throttle && { limit: throttle.limit, periodMs: throttle.periodMs, isKeyed: throttle.key !== undefined },
    debounce: debounce && {
      periodMs: debounce.periodMs,
      maxWaitMs: debounce.maxWaitMs ?? Math.max(MIN_DEFAULT_DEBOUNCE_WAIT_MS, 10 * debounce.periodMs),
    },
    batch: isBatch ? { maxSize, maxWaitMs } : undefined,
    strictOrder: strictOrder || undefined,
    priority,
  };
  checkCombination(limits);
  const debounceKey = debounce && (debounce.key ?? ((event: Webhook): string | undefined => event.orderingKey));
  return { limits, keys: { concurrency: concurrency?.key, throttle: throttle?.key, debounce: debounceKey } };
}
