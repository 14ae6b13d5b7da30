import type { z } from 'zod';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type { ChangeOptions, EventFilter } from '../interfaces/management.interface.js';
import { getAuditOptions, scopeFilter, type AdminRequest } from './caller.js';
import {
  booleanParameter,
  CHANGE_BUDGET_MS,
  createQuerySchema,
  FILTER_PARAMETERS,
  integerParameter,
  READ_BUDGET_MS,
  textParameter,
  timeParameter,
} from './query-schemas.js';

export const CHANGE_PARAMETERS = {
  ...FILTER_PARAMETERS,
  cursor: textParameter,
  dryRun: booleanParameter,
  maxCount: integerParameter,
  ifUnchangedSince: timeParameter,
  idempotencyKey: textParameter,
};
export const changeQuery = createQuerySchema(CHANGE_PARAMETERS);

/** Returns the target and the options of a service method that changes events. */
export function toChangeArguments(
  request: AdminRequest,
  query: z.output<typeof changeQuery>,
  { allowsEmptyFilter = false } = {},
): [EventFilter, ChangeOptions] {
  const { cursor, dryRun, maxCount, ifUnchangedSince, idempotencyKey, ...filter } = query;
  // The caller's tenant must not count as the condition that the service requires.
  if (!allowsEmptyFilter && Object.keys(filter).length === 0)
    throw new WebhookInputError('A change needs an id, or a filter with a condition.');
  const budgetMs = dryRun ? READ_BUDGET_MS : CHANGE_BUDGET_MS;
  const options = { cursor, dryRun, maxCount, ifUnchangedSince, budgetMs, ...getAuditOptions(request, idempotencyKey) };
  return [scopeFilter(request, filter), options];
}
