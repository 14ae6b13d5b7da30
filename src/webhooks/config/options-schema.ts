import { z } from 'zod';
import { booleanSchema, createIntegerSchema, createOptionsSchema, functionSchema } from '../common/schema.js';
import type { TransactionAdapter } from '../interfaces/transaction-adapter.interface.js';
import type { InboxOptions } from '../interfaces/webhooks-options.interface.js';
import { adminSchema } from './admin-schema.js';
import { retentionSchema } from './retention-options.js';
import { encryptionSchema, quarantineSchema } from './storage-schemas.js';
import { retrySchema } from './retry-policy.js';

const positiveIntegerSchema = createIntegerSchema();

export const nameSchema = z
  .string({ error: 'must be up to 64 letters, digits, "_", "-" and "."' })
  .regex(/^\w[\w.-]{0,63}$/);

// The message omits the URL, which can contain a password.
const redisSchema = z.custom(
  (redis) =>
    !redis ||
    typeof redis === 'object' ||
    (typeof redis === 'string' && /^rediss?:\/\//.test(redis) && URL.canParse(redis)),
  'must be a URL such as redis://localhost:6379, or BullMQ connection options',
);

function isTransactionOption(option: unknown): boolean {
  if (typeof option !== 'object' || option === null) return typeof option === 'function';
  const { runTransaction, execute } = option as Partial<TransactionAdapter>;
  return (
    ('dialect' in option && 'connect' in option) ||
    (typeof runTransaction === 'function' && typeof execute === 'function')
  );
}

/** Only validates. Settings keep the app's own objects, since parsing would copy class instances. */
export const optionsSchema = createOptionsSchema({
  sources: z.unknown(),
  redis: redisSchema,
  dataSource: z.unknown(),
  migrate: booleanSchema,
  worker: z.preprocess(
    (worker) => worker || {},
    createOptionsSchema({
      group: nameSchema,
      concurrency: positiveIntegerSchema,
      leaseMs: positiveIntegerSchema,
      timeoutMs: positiveIntegerSchema,
      shutdownMs: positiveIntegerSchema,
    }),
  ),
  retry: retrySchema,
  transaction: z
    .custom(isTransactionOption, 'must be a function, or an adapter such as fromPrisma(client)')
    .transform((option): { poolSize?: number } => ({ poolSize: (option as Partial<TransactionAdapter>).poolSize }))
    .pipe(z.object({ poolSize: positiveIntegerSchema.optional() })),
  limits: createOptionsSchema({
    requests: positiveIntegerSchema,
    bytes: positiveIntegerSchema,
    bodyTimeoutMs: positiveIntegerSchema,
  }),
  retention: retentionSchema,
  quarantine: quarantineSchema,
  encryption: encryptionSchema,
  admin: adminSchema,
  onDead: functionSchema,
} satisfies Record<keyof InboxOptions, z.ZodType>);
