import { z } from 'zod';
import { createIntegerSchema, createOptionsSchema } from '../common/schema.js';

const KEYS_MESSAGE = 'must be an array of at least one key';

const sizeSchema = createIntegerSchema(1, Number.MAX_SAFE_INTEGER);
export const quarantineSchema = createOptionsSchema({ maxBytes: sizeSchema, maxAgeMs: sizeSchema });

// No message includes a key.
const keySchema = z
  .string({
    error: 'must be 32 bytes in base64. Is its environment variable set? Generate a key with "openssl rand -base64 32"',
  })
  .regex(/^\s*[\w+/-]{43}=?\s*$/);
export const encryptionSchema = createOptionsSchema({
  keys: z.array(keySchema, { error: KEYS_MESSAGE }).min(1),
}).refine(({ keys }) => keys !== undefined, { error: KEYS_MESSAGE, path: ['keys'] });
