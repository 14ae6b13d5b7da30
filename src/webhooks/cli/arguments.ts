import { InvalidArgumentError, type Command } from 'commander';
import { MAX_PAGE_SIZE } from '../common/limits.js';
import { DAY, HOUR, MINUTE, SECOND } from '../common/time.js';
import { withValueAt } from '../providers/core/fields.js';

const MS_BY_UNIT: Record<string, number> = { s: SECOND, m: MINUTE, h: HOUR, d: DAY };

export function createIntegerParser(min: number, max: number): (text: string) => number {
  return (text) => {
    if (/^-?\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    throw new InvalidArgumentError(`It must be an integer from ${min} to ${max}.`);
  };
}

export function parseHttpUrl(text: string): string {
  if (/^https?:\/\//i.test(text) && URL.canParse(text)) return new URL(text).href;
  throw new InvalidArgumentError('It must be a full URL that starts with http:// or https://.');
}

export function parseRowId(text: string): number {
  if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It must be the row id in the first column of "events". To find it: events --search.');
}

/** Converts an age such as `2h` to a time. The admin API validates any other value. */
export function parseTimeOrAge(text: string): string {
  const [, amount, unit = ''] = /^(\d{1,6})([smhd])$/.exec(text) ?? [];
  return amount ? new Date(Math.max(Date.now() - Number(amount) * (MS_BY_UNIT[unit] ?? 0), 0)).toISOString() : text;
}

export function addHeader(text: string, previous: Record<string, string> = {}): Record<string, string> {
  const [, name, value = ''] = /^([\w-]+):\s*(.*)$/.exec(text) ?? [];
  if (!name) throw new InvalidArgumentError('It must have the form "Name: value".');
  return { ...previous, [name.toLowerCase()]: value };
}

/** A name without a value means true, and a dotted name sets a nested property. */
export function addProviderOption(text: string, previous?: object): object {
  const [name = '', value = 'true'] = text.split(/=(.*)/s);
  return withValueAt(previous, name, value === 'true' || (value !== 'false' && value)) as object;
}

export const parsePositiveInteger = createIntegerParser(1, 1e15 - 1);

export function addPageOptions(command: Command): Command {
  return command
    .option('--limit <count>', 'page size', createIntegerParser(1, MAX_PAGE_SIZE), 20)
    .option('--cursor <cursor>', 'from the previous page');
}
