import { sign, type KeyObject } from 'node:crypto';
import { decodeText } from './charset.js';
import { isRecord } from './fields.js';
import { parseJson } from './json.js';
import { decodeExactly, verifySignature } from './keys.js';
import { TEST_KEY_ID } from './pem-keys.js';
import { createSignatureFailure, UnverifiableRequestError } from './signatures.js';
import type { EventFields, VerificationFailure } from './types.js';

export type JwtAlgorithm = 'ES256' | 'RS256';

export interface Jwt {
  header: Record<string, unknown>;
  claims: EventFields['payload'];
  /** The encoded header and claims. */
  signedText: string;
  signature: Buffer;
}

const KEY_TYPES = { ES256: 'ec', RS256: 'rsa' };

const encodePart = (value: unknown): string => Buffer.from(JSON.stringify(value)).toString('base64url');
const decodePart = (part: string): unknown => parseJson(decodeText(Buffer.from(part, 'base64url')));

/** Decodes only the claims of a verified token, whose header can be several times their size. */
export function decodeClaims(token: string): Jwt['claims'] {
  return decodePart(token.split('.', 2)[1] ?? '');
}

/** Decodes a compact JWS without verifying it. Throws unless it has JSON objects and names `algorithm`. */
export function decodeJwt(token: unknown, algorithm: JwtAlgorithm): Jwt {
  try {
    const [headerPart = '', claimsPart = '', signaturePart = '', extraPart] = (token as string).split('.', 4);
    const [header, claims] = [decodePart(headerPart), decodePart(claimsPart)];
    const signature = decodeExactly(signaturePart, 'base64url');
    if (extraPart === undefined && signature && isRecord(header) && isRecord(claims) && header.alg === algorithm) {
      return { header, claims, signedText: `${headerPart}.${claimsPart}`, signature };
    }
  } catch {
    // A parser's message would quote the token.
  }
  throw new UnverifiableRequestError(`its token is not a JWT with the algorithm ${algorithm}`);
}

/** Returns a failure unless the signature of `jwt` is valid. `key` can be the failure of the key's lookup. */
export async function verifyJwt(
  { header, signedText, signature }: Jwt,
  key: KeyObject | VerificationFailure,
): Promise<VerificationFailure | undefined> {
  if ('valid' in key) return key;
  const isValid =
    key.asymmetricKeyType === KEY_TYPES[header.alg as JwtAlgorithm] &&
    (await verifySignature('sha256', Buffer.from(signedText), key, signature, 'ieee-p1363'));
  return isValid ? undefined : createSignatureFailure("its token's signature does not match the key");
}

/** Signs `claims` with a private key in PEM. */
export function signJwt(claims: unknown, algorithm: JwtAlgorithm, privateKey: string, keyId = TEST_KEY_ID): string {
  const signedText = `${encodePart({ alg: algorithm, kid: keyId, typ: 'JWT' })}.${encodePart(claims)}`;
  const signature = sign('sha256', Buffer.from(signedText), { key: privateKey, dsaEncoding: 'ieee-p1363' });
  return `${signedText}.${signature.toString('base64url')}`;
}
