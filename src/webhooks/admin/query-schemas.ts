import { z } from 'zod';
import { createOptionsSchema } from '../common/schema.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import { FILTER_SHAPE, parseInput } from '../management/event-filter.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import type { AdminRequest } from './caller.js';

// These schemas convert query strings to the service's types. The service validates the ranges.

/** After this long, a call starts no further step and responds with a cursor. */
export const READ_BUDGET_MS = 60;
export const CHANGE_BUDGET_MS = 100;

const LIST_PARAMETERS = new Set(['id', 'status']);

export const textParameter = z.string();
export const integerParameter = z
  .string()
  .regex(/^\d{1,15}$/, 'must be an integer')
  .transform(Number);
export const booleanParameter = z.stringbool({ truthy: ['true'], falsy: ['false'], error: 'must be true or false' });
const isoTimeSchema = z.union([z.iso.datetime({ offset: true }), z.iso.date()]);
export const timeParameter = z
  .string()
  // An unescaped plus sign arrives as a space.
  .transform((text) => text.replace(/ (?=\d\d:\d\d$)/, '+').replace(/(T\d\d:\d\d)(?=[Z+-])/, '$1:00'))
  .refine(
    (text) => isoTimeSchema.safeParse(text).success,
    'must be a time with its zone, such as 2027-01-31T09:00:00Z, or a date',
  )
  .transform((text) => new Date(text));
const listParameter = z.string().transform((text) => text.split(','));

type TextFilterField = Exclude<keyof typeof FILTER_SHAPE, 'id' | 'status' | 'from' | 'to'>;

export const FILTER_PARAMETERS = {
  ...(Object.fromEntries(Object.keys(FILTER_SHAPE).map((name) => [name, textParameter])) as Record<
    TextFilterField,
    z.ZodString
  >),
  id: listParameter.pipe(z.array(integerParameter)),
  status: listParameter.transform((statuses) => statuses as WebhookStatus[]),
  from: timeParameter,
  to: timeParameter,
};
export const PAGE_PARAMETERS = { limit: integerParameter, cursor: textParameter };
export const SCOPE_PARAMETERS = { source: textParameter, tenant: textParameter };

export const createQuerySchema = <Shape extends z.ZodRawShape>(
  shape: Shape,
): ReturnType<typeof createOptionsSchema<Shape>> => createOptionsSchema(shape, 'parameter');

export const emptyQuery = createQuerySchema({});
export const idempotentQuery = createQuerySchema({ idempotencyKey: textParameter });

/** Reads the URL itself, so that the app's query parser and pipes have no effect. */
export function parseQuery<Query>({ url, headers }: AdminRequest, schema: z.ZodType<Query>): Query {
  // A filter in a body would be ignored, and the change would be wider than intended.
  if (Number(headers['content-length']) > 0 || headers['transfer-encoding']) {
    throw new WebhookInputError('The admin API accepts parameters in the query, and no body.');
  }
  const parameters = Map.groupBy(new URLSearchParams(/\?.*/s.exec(url)?.[0]), ([name]) => name);
  const entries = [...parameters].map(([name, pairs]) => {
    if (pairs.length > 1 && !LIST_PARAMETERS.has(name)) throw new WebhookInputError(`${name} is given twice.`);
    return [name, pairs.map(([, value]) => value).join(',')];
  });
  return parseInput(schema, Object.fromEntries(entries), 'This route');
}

export function parseId(text: string): number {
  return parseInput(integerParameter, text, 'The id in the path');
}
