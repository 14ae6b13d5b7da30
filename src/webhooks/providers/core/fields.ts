const TIME_WITH_ZONE = /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d:?\d\d)$/i;

export const MASKED = '[masked]';

export const VIETNAM_UTC_OFFSET = '+07:00';

/** Converts a string or a number to a non-empty string. Returns `undefined` for any other value. */
export function asText(value: unknown): string | undefined {
  if (typeof value === 'string') return value === '' ? undefined : value;
  return typeof value === 'number' || typeof value === 'bigint' ? String(value) : undefined;
}

/**
 * Parses a Unix timestamp in seconds or milliseconds, or a date string with a time zone.
 * Returns `undefined` for a string without a time zone, whose value would depend on the host.
 */
export function asTime(value: unknown): Date | undefined {
  const text = asText(value) ?? '';
  if (TIME_WITH_ZONE.test(text)) return new Date(text);
  if (!/^\d+(\.\d+)?$/.test(text)) return undefined;
  // As seconds, 1e11 is in the year 5138; as milliseconds, in 1973.
  return new Date(Number(text) < 1e11 ? Math.round(Number(text) * 1000) : Number(text));
}

/** Parses a local time, such as `2026-01-31 23:59:59` or `20260131235959`, at the UTC offset `zone`. */
export function parseLocalTime(zone: string, value: unknown): Date | undefined {
  const text = asText(value)?.replace(/^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)$/, '$1-$2-$3T$4:$5:$6');
  return text === undefined ? undefined : (asTime(text + zone) ?? asTime(text));
}

/** Joins `parts` into an id or ordering key. Returns `undefined` if `requiredPart` is empty. */
export function joinKeyParts(requiredPart: unknown, parts: readonly unknown[]): string | undefined {
  return asText(requiredPart) === undefined ? undefined : parts.map((part) => asText(part) ?? '').join(':');
}

/** Serializes a field for a signed string. Throws for an object or array, whose contents would be unsigned. */
export function toSignedText(value: unknown): string {
  if (typeof value === 'object' && value !== null) throw new TypeError('a signed field is an object or array');
  return typeof value === 'boolean' ? String(value) : (asText(value) ?? '');
}

/** Converts `form` to an object. A repeated name maps to an array of its values. */
export function getFormFields(form: URLSearchParams): Record<string, string | string[]> {
  const fields = new Map<string, string | string[]>();
  for (const [name, value] of form) {
    const existingValue = fields.get(name);
    if (Array.isArray(existingValue)) existingValue.push(value);
    else fields.set(name, existingValue === undefined ? value : [existingValue, value]);
  }
  return Object.fromEntries(fields);
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Returns the value at a dotted path such as `data.id`. */
export function getValueAt(root: unknown, path: string): unknown {
  if (!isRecord(root)) return undefined;
  const dot = path.indexOf('.');
  return dot < 0 ? root[path] : getValueAt(root[path.slice(0, dot)], path.slice(dot + 1));
}

/** Returns a copy of `root` with `value` at the dotted path. An undefined value changes nothing. */
export function withValueAt(root: unknown, path: string, value: unknown): unknown {
  if (value === undefined) return root;
  const [name = '', ...rest] = path.split('.');
  const fields = isRecord(root) ? root : {};
  return { ...fields, [name]: rest.length > 0 ? withValueAt(fields[name], rest.join('.'), value) : value };
}

/** Creates a `mask` function that masks the values at these dotted paths. */
export function masking(...paths: string[]): (payload: unknown) => unknown {
  return (payload) =>
    paths.reduce((masked, path) => (getValueAt(masked, path) ? withValueAt(masked, path, MASKED) : masked), payload);
}

/** Creates a `stableContent` function that removes the values at these dotted paths. */
export function createFieldOmitter(...paths: string[]): (payload: unknown) => unknown {
  const omit = (root: unknown, [name = '', ...rest]: string[]): unknown => {
    if (!isRecord(root) || !Object.hasOwn(root, name)) return root;
    const { [name]: value, ...others } = root;
    return rest.length === 0 ? others : { ...others, [name]: omit(value, rest) };
  };
  const segmentLists = paths.map((path) => path.split('.'));
  return (payload) => segmentLists.reduce(omit, payload);
}

/** The default `stableContent` for senders whose payloads are unknown. */
export const omitAttemptCounters = createFieldOmitter(
  'attempt',
  'attempts',
  'attempt_number',
  'attemptNumber',
  'delivery_attempt',
  'deliveryAttempt',
  'retry_count',
  'retryCount',
  'delivery_attempts',
  'deliveryAttempts',
  'attempt_count',
  'attemptCount',
  'retry',
  'retries',
  'retry_attempt',
  'retryAttempt',
);

/** Joins the non-empty `parts` with dots, as in `payments.confirmed`. */
export function joinTypeParts(...parts: unknown[]): string {
  return parts.map(asText).filter(Boolean).join('.');
}
