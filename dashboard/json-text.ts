const JSON_TOKEN = /"(?:[^"\\]|\\.?)*"?|[{[]\s*[}\]]|[{}[\],:]|[^\s"{}[\],:]+/gs;
/** Bounds the output for deeply nested input. */
const MAX_INDENT_DEPTH = 16;

/**
 * Indents JSON text or a prefix of it. It does not parse the values, so large numbers, escapes and duplicate keys
 * appear exactly as they were sent.
 */
export function indentJson(text: string): string {
  let depth = 0;
  const startLine = (): string => `\n${'  '.repeat(Math.max(0, Math.min(depth, MAX_INDENT_DEPTH)))}`;
  let output = '';
  for (const [token] of text.matchAll(JSON_TOKEN)) {
    if (token === '{' || token === '[') {
      depth++;
      output += token + startLine();
    } else if (token === '}' || token === ']') {
      depth--;
      output += startLine() + token;
    } else if (token === ',') output += token + startLine();
    else output += token === ':' ? ': ' : token;
  }
  return output;
}

export interface JsonDifference {
  path: string;
  /** `undefined` if the path does not exist in that value. */
  left: unknown;
  right: unknown;
}

const isContainer = (value: unknown): value is Record<string, unknown> => typeof value === 'object' && value !== null;
const getOwnValue = (container: Record<string, unknown>, key: string): unknown =>
  Object.hasOwn(container, key) ? container[key] : undefined;

/** Yields the paths at which two parsed JSON values differ. */
export function* findDifferences(left: unknown, right: unknown, path = '$'): Generator<JsonDifference> {
  if (isContainer(left) && isContainer(right) && Array.isArray(left) === Array.isArray(right)) {
    for (const key of new Set([...Object.keys(left), ...Object.keys(right)])) {
      const childPath = Array.isArray(left) ? `${path}[${key}]` : `${path}.${key}`;
      yield* findDifferences(getOwnValue(left, key), getOwnValue(right, key), childPath);
    }
  } else if (left !== right) yield { path, left, right };
}
