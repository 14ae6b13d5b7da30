import type { Scheme } from './body-hmac.js';
import { withHeaders } from './outgoing.js';
import { malformed, matchToken, missing } from './signatures.js';

/** Creates a scheme whose header contains the secret, after an optional `authScheme` such as `Bearer`. Nothing is signed. */
export function plainToken(header: string, authScheme?: string): Scheme {
  const prefix = authScheme === undefined ? '' : `${authScheme} `;
  return {
    signatureHeaders: [header],
    staticCredential: { headers: { [header]: prefix } },
    verify({ headers }, secret) {
      const headerValue = headers[header];
      if (!headerValue) return missing(`the ${header} header`);
      if (headerValue.slice(0, prefix.length).toLowerCase() !== prefix.toLowerCase()) {
        return malformed(`the ${header} header, which must start with "${authScheme}",`);
      }
      // Node reads a header's bytes as Latin-1.
      return matchToken(Buffer.from(headerValue.slice(prefix.length), 'latin1'), secret);
    },
    sign: (request, secret) => withHeaders(request, { [header]: prefix + Buffer.from(secret).toString('latin1') }),
  };
}
