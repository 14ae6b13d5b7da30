import { z } from 'zod';
import { MAX_TIMER_MS } from './time.js';

// Each schema's message is a predicate, such as "must be a function". `parseValue` adds the subject.

const MAX_TIME = Date.UTC(9999, 11, 31);

export const textSchema = z.string({ error: 'must be a string, and not empty' }).min(1);
export const booleanSchema = z.boolean({ error: 'must be true or false' });
export const timeSchema = z.custom<Date>((value) => {
  const time = (value as Partial<Date> | null)?.getTime?.() ?? NaN;
  return time >= 0 && time <= MAX_TIME;
}, 'must be a date between the years 1970 and 9999');
export const functionSchema = z.custom<(...args: never[]) => unknown>(
  (value) => typeof value === 'function',
  'must be a function',
);

const toArray = (value: unknown): unknown[] => [value].flat();

/** Accepts a single item in place of an array. */
export function createOneOrManySchema<Output>(arraySchema: z.ZodType<Output>): z.ZodType<Output> {
  return z.preprocess(toArray, arraySchema);
}

export function createIntegerSchema(min = 1, max = MAX_TIMER_MS): z.ZodInt {
  return z
    .int({ error: ({ input }) => `must be an integer from ${min} to ${max}, not ${JSON.stringify(input)}` })
    .min(min)
    .max(max);
}

export function createEnumSchema<const Value extends string>(values: readonly Value[]): z.ZodType<Value> {
  return z.enum(values, { error: `must be one of: ${values.join(', ')}` });
}

/** Every key is optional. An unknown key is an error, because a misspelt option would otherwise be ignored. */
export function createOptionsSchema<Shape extends z.ZodRawShape>(
  shape: Shape,
  keyNoun = 'option',
): z.ZodObject<{ -readonly [Key in keyof Shape]: z.ZodOptional<Shape[Key]> }, z.core.$strict> {
  const knownKeys = Object.keys(shape).join(', ') || 'none';
  const error = (issue: z.core.$ZodRawIssue): string =>
    issue.code === 'unrecognized_keys'
      ? `has no ${keyNoun} "${issue.keys[0]}". It accepts: ${knownKeys}`
      : 'must be an object';
  return z.strictObject(shape, { error }).partial();
}

/** Like `createOptionsSchema`, for options whose values are validated where they are used. */
export function createKeysSchema(keys: readonly string[]): z.ZodType {
  return createOptionsSchema(Object.fromEntries(keys.map((key) => [key, z.unknown()])));
}

/** Throws for the first issue. Its subject is the path of the invalid property, or `name` for the value itself. */
export function parseValue<Output>(
  schema: z.ZodType<Output>,
  value: unknown,
  name: string,
  ErrorClass: new (message: string) => Error = Error,
): Output {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0] as z.core.$ZodIssue;
  throw new ErrorClass(`${z.core.toDotPath(path) || name} ${message}.`);
}
