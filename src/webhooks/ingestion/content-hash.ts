import { hash } from 'node:crypto';
import type { Content } from '../events/content.js';
import { parsePayload } from '../events/stored-event.js';
import type { Provider } from '../providers/core/provider.js';

/** The `content_hash` of a polled, ingested or unparsed event, against which no delivery is a conflict. */
export const NOT_COMPARABLE = '';

const computeHash = (content: string | Buffer): string => hash('sha256', content, 'base64url').slice(0, 22);
const hashVerbatim = ({ payload, body }: Content): string => computeHash(payload ?? body ?? '');

function getStableContent({ options, definition }: Provider, payload: unknown): unknown {
  return (options.stableContent ?? definition.stableContent)?.(payload) ?? payload;
}

function sortKeys(_key: string, value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1)));
}

/** Cheap enough for every event. Equal hashes prove equal stable content; unequal hashes prove nothing. */
export function computeQuickHash(provider: Provider, content: Content, payload: unknown): string {
  try {
    const stableContent = getStableContent(provider, payload);
    return stableContent === payload ? hashVerbatim(content) : computeHash(JSON.stringify(stableContent));
  } catch {
    return hashVerbatim(content);
  }
}

/** Hashes the stable content, independently of whitespace and key order. */
export function computeCanonicalHash(provider: Provider, content: Content): string {
  try {
    return computeHash(JSON.stringify(getStableContent(provider, parsePayload(content)), sortKeys));
  } catch {
    // `stableContent` threw, or the payload is nested too deeply. A false conflict loses nothing.
    return hashVerbatim(content);
  }
}
