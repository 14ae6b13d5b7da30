import { InvalidArgumentError, type Command } from 'commander';
import type { FilterQuery } from '../admin/api-types.js';
import { parseTimeOrAge } from './arguments.js';

const TEXT_FILTERS = {
  status: 'pending, processing, succeeded, unhandled, dead or discarded; several with commas',
  source: "a source's name",
  type: 'a type, or a pattern such as invoice.*',
  tenant: 'a tenant',
  eventId: "the provider's id",
  orderingKey: 'an ordering key',
  search: "the provider's id, the ordering key or a search key",
  payload: 'text that the payload contains',
  error: 'the last error, as "events" shows it; ids in it may differ',
} satisfies Partial<Record<keyof FilterQuery, string>>;

/** Commander would keep only the last of two, and a change would then apply to unintended events. */
function rejectRepeat(text: string, previous?: string): string {
  if (previous !== undefined) throw new InvalidArgumentError('It is given twice.');
  return text;
}

export function addFilterOptions(command: Command, { times = true } = {}): Command {
  for (const [name, description] of Object.entries(TEXT_FILTERS)) {
    command.option(
      `--${name.replace(/[A-Z]/, (capital) => `-${capital.toLowerCase()}`)} <text>`,
      description,
      rejectRepeat,
    );
  }
  if (!times) return command;
  return command
    .option('--from <time>', 'received since: 2027-01-31T09:00:00Z, a date (UTC), or an age such as 2h', parseTimeOrAge)
    .option('--to <time>', 'received before', parseTimeOrAge);
}

/** Returns the filter fields of a command's options. */
export function getFilter(options: object): FilterQuery {
  const isFilter = ([name]: [string, unknown]): boolean => name in TEXT_FILTERS || name === 'from' || name === 'to';
  return Object.fromEntries(Object.entries(options).filter(isFilter));
}
