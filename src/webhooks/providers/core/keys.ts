import {
  createPrivateKey,
  createPublicKey,
  generateKeyPairSync,
  sign,
  verify,
  type DSAEncoding,
  type KeyObject,
} from 'node:crypto';
import { withHeaders } from './outgoing.js';
import { malformed, createMismatchFailure, missing, parseTimestamp, toUnixSeconds } from './signatures.js';
import type { ProviderDefinition, SecretSource } from './types.js';

export interface PublicKeyOptions {
  publicKey?: SecretSource;
}

type Encoding = 'hex' | 'base64' | 'base64url';

/** A provider's key encoding and hash algorithm. `readPublic` and `readPrivate` throw for an invalid key. */
export interface KeyFormat {
  hash: 'sha256' | null;
  readPublic: (text: string) => KeyObject;
  readPrivate: (text: string) => KeyObject;
  generate: () => { publicKey: string; privateKey: string };
}

const MAX_CACHED_KEYS = 1000;
const ED25519_PKCS8_PREFIX = Buffer.from('302e020100300506032b657004220420', 'hex');

export const KEY_MISMATCH = createMismatchFailure(
  "check that publicKey is this endpoint's, and that no proxy rewrites the request",
);

/** Memoizes `read`, because parsing a key is slower than verifying with it. Evicts the oldest key at `MAX_CACHED_KEYS`. */
export function cacheKeys(read: (text: string) => KeyObject): (text: string) => KeyObject {
  const keys = new Map<string, KeyObject>();
  return (text) => {
    let key = keys.get(text);
    if (key) return key;
    keys.set(text, (key = read(text)));
    if (keys.size > MAX_CACHED_KEYS) keys.delete(keys.keys().next().value as string);
    return key;
  };
}

/** Returns `undefined` unless `text` is canonically encoded, because Node's decoders skip invalid characters. */
export function decodeExactly(text: string, encoding: Encoding): Buffer | undefined {
  const bytes = Buffer.from(text, encoding);
  return bytes.toString(encoding) === (encoding === 'hex' ? text.toLowerCase() : text) ? bytes : undefined;
}

/** Elliptic-curve signatures are verified on the thread pool. An RSA verification costs less than the transfer to it. */
export async function verifySignature(
  hash: string | null,
  signed: Buffer,
  key: KeyObject,
  signature: Buffer,
  dsaEncoding?: DSAEncoding,
): Promise<boolean> {
  if (key.asymmetricKeyType === 'rsa') return verify(hash, signed, key, signature);
  return new Promise((resolve) =>
    verify(hash, signed, { key, dsaEncoding }, signature, (error, isValid) => resolve(!error && isValid)),
  );
}

/** Creates the format of Ed25519 keys that are encoded as a prefix and the raw 32 bytes. */
export function createEd25519Format(encoding: Encoding, publicPrefix = '', privatePrefix = ''): KeyFormat {
  const decodeKey = (name: string, text: string, prefix: string): Buffer => {
    const bytes = text.startsWith(prefix) ? decodeExactly(text.slice(prefix.length).trim(), encoding) : undefined;
    if (bytes?.length === 32) return bytes;
    throw new Error(`${name} must be ${prefix && `"${prefix}" and `}32 bytes in ${encoding}.`);
  };
  return {
    hash: null,
    readPublic: cacheKeys((text) => {
      const x = decodeKey('publicKey', text, publicPrefix).toString('base64url');
      return createPublicKey({ format: 'jwk', key: { kty: 'OKP', crv: 'Ed25519', x } });
    }),
    readPrivate(text) {
      const key = Buffer.concat([ED25519_PKCS8_PREFIX, decodeKey('The private key', text, privatePrefix)]);
      return createPrivateKey({ key, format: 'der', type: 'pkcs8' });
    },
    generate() {
      const { publicKey, privateKey } = generateKeyPairSync('ed25519', {
        publicKeyEncoding: { format: 'der', type: 'spki' },
        privateKeyEncoding: { format: 'der', type: 'pkcs8' },
      });
      return {
        publicKey: publicPrefix + publicKey.subarray(-32).toString(encoding),
        privateKey: privatePrefix + privateKey.subarray(-32).toString(encoding),
      };
    },
  };
}

export interface PublicKeySchemeOptions {
  keys: KeyFormat;
  header: string;
  encoding: Encoding;
  timeHeader: string;
}

/** Creates a scheme with a public-key signature over the timestamp followed by the body. */
export function createPublicKeyScheme(
  { publicKey }: PublicKeyOptions,
  { keys, header, encoding, timeHeader }: PublicKeySchemeOptions,
): Omit<ProviderDefinition, 'name'> {
  const buildSignedContent = (time: string, body: Buffer): Buffer => Buffer.concat([Buffer.from(time), body]);
  return {
    credential: { option: 'publicKey', value: publicKey },
    checkCredential: (key) => void keys.readPublic(key),
    signatureHeaders: [header],
    async verify({ headers, body }, key) {
      const { [header]: encodedSignature, [timeHeader]: time } = headers;
      if (!encodedSignature || !time) return missing(`the ${encodedSignature ? timeHeader : header} header`);
      const signature = decodeExactly(encodedSignature, encoding);
      const signedAt = parseTimestamp(time);
      if (!signature || signedAt === undefined) return malformed(`the ${signature ? timeHeader : header} header`);
      const isValid = await verifySignature(keys.hash, buildSignedContent(time, body), keys.readPublic(key), signature);
      return isValid ? { valid: true, signedAt } : KEY_MISMATCH;
    },
    sign(request, privateKey, sentAt) {
      const time = toUnixSeconds(sentAt);
      const signature = sign(keys.hash, buildSignedContent(time, request.body), keys.readPrivate(privateKey));
      return withHeaders(request, { [timeHeader]: time, [header]: signature.toString(encoding) });
    },
    generateKeys: keys.generate,
  };
}
