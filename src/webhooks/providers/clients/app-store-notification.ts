import { X509Certificate, type KeyObject } from 'node:crypto';
import { buildChain, getKeyValidAt, hasExtension, toCertifiedKey, type CertifiedKey } from '../core/certificates.js';
import { asText, asTime } from '../core/fields.js';
import { decodeClaims, type Jwt } from '../core/jwt.js';
import { malformed, createSignatureFailure } from '../core/signatures.js';
import type { EventFields, VerificationFailure } from '../core/types.js';

const LEAF_EXTENSION = '1.2.840.113635.100.6.11.1';
const INTERMEDIATE_EXTENSION = '1.2.840.113635.100.6.2.1';
const MAX_CACHED_CHAINS = 32;
const MAX_CERTIFICATE_LENGTH = 8192;

const UNTRUSTED_CHAIN = createSignatureFailure("its certificate chain is not the App Store's");

/** The names of the nested tokens, and of their decoded values in a handler's payload. */
const NESTED_TOKENS = { signedTransactionInfo: 'transactionInfo', signedRenewalInfo: 'renewalInfo' };

/** Converts `signedPayload` to a handler's payload, without verification. Its signature also covers the nested tokens. */
export function decodeNotification(signedPayload: string): EventFields['payload'] {
  const claims = decodeClaims(signedPayload);
  for (const [tokenName, valueName] of Object.entries(NESTED_TOKENS)) {
    if (!claims.data?.[tokenName]) continue;
    claims.data[valueName] = decodeClaims(claims.data[tokenName]);
    delete claims.data[tokenName];
  }
  return claims;
}

/** Returns the app that a notification is about. Each kind of notification names it in a different field. */
export function getNotifiedApp(claims: EventFields['payload']): Record<string, unknown> {
  const token = claims.externalPurchaseToken;
  if (!token) return claims.data ?? claims.summary ?? claims.appData ?? {};
  return { ...token, environment: asText(token.externalPurchaseId)?.startsWith('SANDBOX') ? 'Sandbox' : 'Production' };
}

/** Verifies the `x5c` chains of tokens against the given roots, and never against the chain's own third certificate. */
export class AppStoreCertificates {
  private readonly verifiedChains = new Map<string, CertifiedKey>();

  constructor(private readonly getRoots: () => readonly X509Certificate[]) {}

  /** Throws if a certificate cannot be parsed. As in Apple's library, the dates are checked at `signedDate`. */
  getKey({ header: { x5c }, claims }: Jwt): KeyObject | VerificationFailure {
    const isEncodedCertificate = (item: unknown): boolean =>
      typeof item === 'string' && item.length <= MAX_CERTIFICATE_LENGTH;
    if (!Array.isArray(x5c) || x5c.length !== 3 || !x5c.every(isEncodedCertificate)) return malformed('the x5c header');
    const cacheKey = `${x5c[0]}.${x5c[1]}`;
    const certified = this.verifiedChains.get(cacheKey) ?? this.verifyChain(x5c[0], x5c[1]);
    if (!certified) return UNTRUSTED_CHAIN;
    if (this.verifiedChains.size >= MAX_CACHED_CHAINS) this.verifiedChains.clear();
    this.verifiedChains.set(cacheKey, certified);
    return getKeyValidAt(certified, asTime(claims.signedDate)?.getTime() ?? Date.now());
  }

  private verifyChain(encodedLeaf: string, encodedIntermediate: string): CertifiedKey | undefined {
    const leaf = new X509Certificate(Buffer.from(encodedLeaf, 'base64'));
    const chain = buildChain(leaf, [new X509Certificate(Buffer.from(encodedIntermediate, 'base64'))], this.getRoots());
    // Apple's root also certifies developers' own keys, which lack these extensions.
    const isAppStoreChain = hasExtension(leaf, LEAF_EXTENSION) && hasExtension(chain?.[1], INTERMEDIATE_EXTENSION);
    return isAppStoreChain ? toCertifiedKey(leaf, chain) : undefined;
  }
}
