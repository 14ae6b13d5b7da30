import { tryRead } from '../common/text.js';
import type { Provider } from '../providers/core/provider.js';
import type { Content } from './content.js';
import { getBodyText, parseEnvelope, parsePayload } from './stored-event.js';

/**
 * Returns a test for whether `text` occurs in a payload's JSON, in one of its strings, or in its raw body. Masked
 * values never match, since repeated searches would reveal them.
 */
export function createPayloadMatcher(text: string): (content: Content, provider: Provider | undefined) => boolean {
  // NFKC equates composed and decomposed accents, and a non-breaking space with a space.
  const substrings = [...new Set([text, JSON.stringify(text).slice(1, -1)])].map((form) => form.normalize('NFKC'));
  const matchesText = (candidate: string): boolean => {
    const normalized = candidate.normalize('NFKC');
    return substrings.some((substring) => normalized.includes(substring));
  };
  const matchesJson = (payload: unknown): boolean => matchesText(JSON.stringify(payload) ?? '');
  return (content, provider) => {
    if (content.envelope === null) return false;
    const isUnparsed = tryRead(() => parseEnvelope(content).unread) !== undefined;
    // Masking copies the payload, so it is applied to matches only.
    const matchesPayload = (): boolean => {
      const payload = parsePayload(content);
      return matchesJson(payload) && (!provider || matchesJson(provider.maskPayload(payload)));
    };
    if (!isUnparsed && tryRead(matchesPayload)) return true;
    return matchesText(getBodyText(content)) && (provider?.canShowBody(content.body) ?? true);
  };
}
