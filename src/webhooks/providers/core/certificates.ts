import { X509Certificate, type KeyObject } from 'node:crypto';
import { createSignatureFailure } from './signatures.js';
import type { VerificationFailure } from './types.js';

/** A public key, and the period in which every certificate in its chain is valid. */
export interface CertifiedKey {
  key: KeyObject;
  validFrom: number;
  validTo: number;
}

const MAX_INTERMEDIATES = 3;

/** Parses every certificate in a PEM text. Throws if it has none. */
export function parseCertificates(pem: string): [X509Certificate, ...X509Certificate[]] {
  // The constructor reads the first certificate of its input.
  const [first = '', ...others] = pem
    .split(/(?=-----BEGIN CERTIFICATE-----)/)
    .filter((part) => part.startsWith('-----'));
  return [new X509Certificate(first), ...others.map((part) => new X509Certificate(part))];
}

/** `@types/node` does not declare `extensions` yet. */
export function hasExtension(certificate: X509Certificate | undefined, oid: string): boolean {
  const extensions = (certificate as { extensions?: { oid: string }[] } | undefined)?.extensions;
  return extensions?.some((extension) => extension.oid === oid) ?? false;
}

/** Returns the chain from `leaf` to one of `roots`, or `undefined` if there is none. Revocation is not checked. */
export function buildChain(
  leaf: X509Certificate,
  intermediates: readonly X509Certificate[],
  roots: readonly X509Certificate[],
): X509Certificate[] | undefined {
  const chain = [leaf];
  for (let subject = leaf; chain.length <= MAX_INTERMEDIATES + 1; chain.push(subject)) {
    const isIssuer = (issuer: X509Certificate): boolean =>
      issuer.ca && subject.checkIssued(issuer) && subject.verify(issuer.publicKey);
    const root = roots.find(isIssuer);
    if (root) return [...chain, root];
    const intermediate = intermediates.find((candidate) => !chain.includes(candidate) && isIssuer(candidate));
    if (!intermediate) break;
    subject = intermediate;
  }
  return undefined;
}

export function toCertifiedKey(leaf: X509Certificate, chain: readonly X509Certificate[] = [leaf]): CertifiedKey {
  return {
    key: leaf.publicKey,
    validFrom: Math.max(...chain.map(({ validFromDate }) => validFromDate.getTime())),
    validTo: Math.min(...chain.map(({ validToDate }) => validToDate.getTime())),
  };
}

/** Returns the key if it is valid at `time`, in milliseconds. */
export function getKeyValidAt(
  certified: CertifiedKey | VerificationFailure,
  time: number,
): KeyObject | VerificationFailure {
  if ('valid' in certified) return certified;
  const isValid = time >= certified.validFrom && time <= certified.validTo;
  return isValid ? certified.key : createSignatureFailure('its certificate is out of date');
}
