import { MASKED } from './fields.js';

/** A shorter value would match unrelated text. */
const MIN_REPEATED_SECRET_LENGTH = 6;
/** Each one costs a pass over the payload. */
const MAX_REPEATED_SECRETS = 100;

/** Returns a copy of the JSON value `root` with each non-empty string mapped. `undefined` removes the field. */
function mapStrings(root: unknown, map: (value: string, name: string) => string | undefined): unknown {
  const replacer = (name: string, value: unknown): unknown =>
    typeof value === 'string' && value !== '' ? map(value, name) : value;
  return JSON.parse(JSON.stringify(root ?? null, replacer));
}

/** Returns a copy of `root` without the strings under one of `names`, at any depth. */
export function omitSecretFields(root: unknown, names: readonly string[]): unknown {
  return mapStrings(root, (value, name) => (names.includes(name) ? undefined : value));
}

/** Masks the strings under one of `names`, at any depth, and their repetitions, such as a one-time code in an email body. */
export function maskSecretFields(root: unknown, names: readonly string[]): unknown {
  const secrets = new Set<string>();
  const masked = mapStrings(root, (value, name) => {
    if (!names.includes(name)) return value;
    if (value.length >= MIN_REPEATED_SECRET_LENGTH && secrets.size < MAX_REPEATED_SECRETS) secrets.add(value);
    return MASKED;
  });
  return mapStrings(masked, (value) =>
    secrets.values().reduce((text, secret) => text.replaceAll(secret, MASKED), value),
  );
}
