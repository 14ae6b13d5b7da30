import { z } from 'zod';
import { getErrorGroup } from '../common/error-groups.js';
import { toIndexKey } from '../common/index-keys.js';
import { MAX_PAGE_SIZE } from '../common/limits.js';
import {
  createIntegerSchema,
  createOneOrManySchema,
  createOptionsSchema,
  parseValue,
  textSchema,
  timeSchema,
} from '../common/schema.js';
import type { Settings } from '../config/settings.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type { EventFilter } from '../interfaces/management.interface.js';
import type { Source } from '../interfaces/source.interface.js';
import { STATUSES, type WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { createTypeMatcher } from '../providers/core/type-patterns.js';
import type { Criteria, Position, SummaryRow } from '../repositories/access-paths.js';

const MAX_ID_COUNT = 1000;
const CURSOR_MESSAGE = 'must be the "next" of an earlier response';
const STATUS_MESSAGE = `must be one or more of: ${STATUSES.join(', ')}`;

const isStatusArray = (values: unknown): boolean =>
  (values as WebhookStatus[]).length > 0 && (values as WebhookStatus[]).every((value) => STATUSES.includes(value));

export const idSchema = z
  .int({ error: ({ input }) => `must be a row id, which is a positive integer, not ${JSON.stringify(input)}` })
  .min(1);
export const limitSchema = createIntegerSchema(1, MAX_PAGE_SIZE);
/** The cursor of a list that is ordered by id. */
export const idCursorSchema = z
  .string({ error: CURSOR_MESSAGE })
  .regex(/^\d{1,15}$/)
  .transform(Number);

export const FILTER_SHAPE = {
  id: createOneOrManySchema(
    z
      .array(idSchema, { error: `must have 1 to ${MAX_ID_COUNT} ids` })
      .min(1)
      .max(MAX_ID_COUNT),
  ),
  status: createOneOrManySchema(z.custom<WebhookStatus[]>(isStatusArray, STATUS_MESSAGE)),
  from: timeSchema,
  to: timeSchema,
  eventId: textSchema,
  orderingKey: textSchema,
  search: textSchema,
  payload: textSchema,
  source: textSchema,
  tenant: textSchema,
  type: textSchema,
  error: textSchema,
};
export const STEP_SHAPE = { cursor: z.string({ error: CURSOR_MESSAGE }), budgetMs: createIntegerSchema(0) };
const filterSchema = createOptionsSchema(FILTER_SHAPE);

/** A validated filter: the criteria that the indexes find, and a predicate for the rest. */
export interface Selection extends Criteria {
  accepts: (row: SummaryRow) => boolean;
}

/** Throws a `WebhookInputError` unless `value` matches `schema`. */
export function parseInput<Output>(schema: z.ZodType<Output>, value: unknown, name: string): Output {
  return parseValue(schema, value, name, WebhookInputError);
}

export function checkId(id: unknown): void {
  parseInput(idSchema, id, 'id');
}

export function toSelection(filter: EventFilter): Selection {
  const { id: ids, status, type, error, ...criteria } = parseInput(filterSchema, filter, 'The filter');
  const matchesType = type?.includes('*') ? createTypeMatcher([type]) : undefined;
  // The second form matches a long message in a row of format 1.
  const groups = error && [error, toIndexKey(error)].map(getErrorGroup);
  return {
    ...criteria,
    ids,
    statuses: status && [...new Set(status)],
    type: matchesType ? undefined : type,
    accepts: (row) =>
      (matchesType?.(row.type) ?? true) && (!groups || groups.includes(getErrorGroup(row.last_error ?? ''))),
  };
}

/** `until` excludes the events that arrive during an operation of several calls. */
export function toCursor({ at, id }: Position, until?: Date): string {
  return [at, id, ...(until ? [until.getTime()] : [])].join('_');
}

export function parseCursor(cursor: string | undefined): { after?: Position; until?: Date } {
  if (cursor === undefined) return {};
  const [, at, id, until] = /^(\d{1,14})_(\d{1,15})(?:_(\d{1,14}))?$/.exec(cursor) ?? [];
  if (!at) throw new WebhookInputError(`cursor ${CURSOR_MESSAGE}.`);
  return { after: { at: Number(at), id: Number(id) }, until: until ? new Date(Number(until)) : undefined };
}

export function requireSource({ sources }: Pick<Settings, 'sources'>, name: string): Source {
  const source = sources.get(name);
  if (source) return source;
  const sourceNames = [...sources.keys()].join(', ');
  throw new WebhookInputError(`There is no source ${JSON.stringify(name)}. The sources are: ${sourceNames}.`);
}
