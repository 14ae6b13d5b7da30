import { parseJson } from './json.js';

/** Parses a message that a transport carries as text. Returns `undefined` if it is not JSON. */
export function parseEmbeddedJson(text: string | undefined): unknown {
  try {
    return parseJson(text ?? '');
  } catch {
    return undefined;
  }
}
