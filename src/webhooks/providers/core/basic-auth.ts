import type { Scheme } from './body-hmac.js';
import { plainToken } from './plain-token.js';
import type { ProviderDefinition } from './types.js';

const encodeCredentials = (secret: string): string => Buffer.from(secret).toString('base64');

/** HTTP Basic authentication. The secret is `username:password`. Nothing is signed. */
export function basicAuth(): Scheme & Pick<ProviderDefinition, 'checkCredential'> {
  const token = plainToken('authorization', 'Basic');
  return {
    signatureHeaders: token.signatureHeaders,
    staticCredential: token.staticCredential,
    checkCredential(secret) {
      // `${username}:${password}` is not empty even when the password's environment variable is unset.
      if (!/^[^:]*:(?!undefined$)./s.test(secret)) {
        throw new Error('secret must be "username:password", and the password must not be empty or "undefined".');
      }
    },
    verify: (request, secret) => token.verify(request, encodeCredentials(secret)),
    sign: (request, secret, sentAt) => token.sign(request, encodeCredentials(secret), sentAt),
  };
}
