/** Scans left to right rather than with a regular expression, in which a sender's `type` could cause catastrophic backtracking. */
function matchesPattern(parts: readonly string[], type: string): boolean {
  const first = parts[0] ?? '';
  if (parts.length === 1) return type === first;
  if (!type.startsWith(first)) return false;
  let position = first.length;
  for (const part of parts.slice(1, -1)) {
    const partIndex = type.indexOf(part, position);
    if (partIndex < 0) return false;
    position = partIndex + part.length;
  }
  const last = parts.at(-1) ?? '';
  return type.length - last.length >= position && type.endsWith(last);
}

/** Creates a predicate for event types. In `patterns`, `*` matches any substring, dots included. */
export function createTypeMatcher(patterns: readonly string[]): (type: string) => boolean {
  const splitPatterns = patterns.map((pattern) => pattern.split('*'));
  return (type) => splitPatterns.some((parts) => matchesPattern(parts, type));
}
