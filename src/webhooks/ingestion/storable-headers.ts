import type { Provider } from '../providers/core/provider.js';
import type { WebhookHeaders } from '../providers/core/types.js';

const SECRET =
  /authoriz|authenticat|cookie|token|secret|signature|passw|credential|session|hmac|jwt|oidc|assertion|api_?key|(^|[-_])(sig|sign|auth|(?<!idempotency-)key)($|[-_])/;
/** Proxies copy the URL into these, and a query can hold a signature. */
const CONTAINS_URL = /^:|^referer$|-(url|uri|path|query)$/;
/** They describe only the HTTP transfer. */
const TRANSPORT = /^(connection|keep-alive|expect|accept(-.*)?|(content|transfer)-encoding|content-length)$/;

const EXCLUDED = new RegExp([SECRET, CONTAINS_URL, TRANSPORT].map(({ source }) => source).join('|'));

/** The headers that may be stored and shown. */
export function getStorableHeaders({ definition }: Provider, headers: WebhookHeaders): Record<string, string> {
  const storedHeaders: Record<string, string> = {};
  for (const [originalName, value] of Object.entries(headers)) {
    const name = originalName.toLowerCase();
    if (typeof value === 'string' && !EXCLUDED.test(name) && !definition.signatureHeaders.includes(name))
      storedHeaders[name] = value;
  }
  return storedHeaders;
}
