import { withHeaders } from './outgoing.js';
import type { WebhookRequest } from './request.js';
import {
  formatTimestamp,
  hmacOf,
  malformed,
  matchAny,
  missing,
  parseTimestamp,
  type DigestOptions,
  type TimestampUnit,
} from './signatures.js';
import type { ProviderDefinition, VerificationResult } from './types.js';

export interface SignedTimestamp {
  header: string;
  /** Unix time in seconds or milliseconds, or ISO 8601. Default: seconds. */
  unit?: TimestampUnit;
  /** Returns the signed prefix of the body. Default: the timestamp and a dot. */
  preamble?: (timestamp: string) => string;
}

type Signable = Pick<WebhookRequest, 'method' | 'url' | 'body'>;

export interface BodyHmac extends DigestOptions {
  header: string;
  /** The string that precedes the digest in the header, such as `sha256=`. */
  prefix?: string;
  timestamp?: SignedTimestamp;
  /** Decodes an encoded secret to the HMAC key. Default: the secret is the key. */
  key?: (secret: string) => string | Buffer;
  /** Returns the signed parts in order, for a scheme that signs more than the timestamp and the body. */
  signed?: (request: Signable, timestamp: string) => (string | Buffer)[];
}

export type Scheme = Required<Pick<ProviderDefinition, 'signatureHeaders' | 'sign'>> &
  Pick<ProviderDefinition, 'staticCredential'> & {
    verify: (request: WebhookRequest, secret: string) => VerificationResult;
  };

/** Creates a scheme with one header that contains an HMAC of the body, optionally prefixed with a timestamp. */
export function bodyHmac({ prefix = '', timestamp, key, signed, ...scheme }: BodyHmac): Scheme {
  const header = scheme.header.toLowerCase();
  const timeHeader = timestamp?.header.toLowerCase();
  const buildPreamble = timestamp?.preamble ?? ((time: string): string => `${time}.`);
  const isHex = (scheme.encoding ?? 'hex') === 'hex';
  const getSignedParts =
    signed ?? (({ body }: Signable, time: string) => (timestamp ? [buildPreamble(time), body] : [body]));
  const computeDigest = (secret: string, request: Signable, time = ''): string =>
    hmacOf(key ? key(secret) : secret, getSignedParts(request, time), scheme);

  return {
    signatureHeaders: [header],
    verify(request, secret) {
      const { headers } = request;
      const headerValue = headers[header];
      if (!headerValue) return missing(`the ${header} header`);
      if (!headerValue.startsWith(prefix)) return malformed(`the ${header} header, which must start with "${prefix}",`);
      // Senders differ in the case of hex digits.
      const signatures = [isHex ? headerValue.slice(prefix.length).toLowerCase() : headerValue.slice(prefix.length)];
      if (timeHeader === undefined) return matchAny(signatures, computeDigest(secret, request));

      const time = headers[timeHeader];
      const signedAt = parseTimestamp(time, timestamp?.unit);
      if (signedAt === undefined) return (time ? malformed : missing)(`the ${timeHeader} header`);
      return matchAny(signatures, computeDigest(secret, request, time), signedAt);
    },
    sign(request, secret, sentAt) {
      if (timeHeader === undefined) return withHeaders(request, { [header]: prefix + computeDigest(secret, request) });
      const time = formatTimestamp(sentAt, timestamp?.unit);
      return withHeaders(request, { [timeHeader]: time, [header]: prefix + computeDigest(secret, request, time) });
    },
  };
}
