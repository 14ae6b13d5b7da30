const DURATION_UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
] as const;
const BYTE_UNITS = [
  ['MB', 1_000_000],
  ['kB', 1000],
] as const;

export const formatNumber = (value: number): string => value.toLocaleString('en');

export const formatCount = (count: number, noun = 'event'): string =>
  `${formatNumber(count)} ${noun}${count === 1 ? '' : 's'}`;

/** Rounds down to the largest unit that fits twice. */
export function formatDuration(ms: number): string {
  const [unit, unitMs] = DURATION_UNITS.find(([, size]) => ms >= 2 * size) ?? ['s', 1000];
  return `${Math.max(0, Math.floor(ms / unitMs))} ${unit}`;
}

/** Exact, for configured values: the largest unit that divides `ms`. */
export function formatPeriod(ms: number): string {
  const [unit, unitMs] = [...DURATION_UNITS, ['s', 1000] as const].find(([, size]) => ms % size === 0) ?? ['ms', 1];
  return `${formatNumber(ms / unitMs)} ${unit}`;
}

export function formatBytes(byteCount: number): string {
  const unit = BYTE_UNITS.find(([, size]) => byteCount >= size);
  return unit ? `${(byteCount / unit[1]).toFixed(1)} ${unit[0]}` : formatCount(byteCount, 'byte');
}

/** In the browser's time zone, as `2027-01-31 09:00:00`. Empty if `time` is invalid. */
export function formatLocalTime(time: string | number): string {
  const date = new Date(time);
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return shifted.toJSON()?.slice(0, 19).replace('T', ' ') ?? '';
}

export const formatSource = ({ source, tenant }: { source: string; tenant?: string }): string =>
  tenant ? `${source} / ${tenant}` : source;

/** For example `status: dead, source: stripe`. */
export function formatFilter(filter: object): string {
  return Object.entries(filter)
    .filter(([, value]) => value !== undefined && value !== '')
    .map(
      ([name, value]) =>
        `${name}: ${typeof value === 'string' || Array.isArray(value) ? String(value) : JSON.stringify(value)}`,
    )
    .join(', ');
}
