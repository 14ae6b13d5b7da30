import { createPublicKey, generateKeyPairSync, type KeyObject } from 'node:crypto';
import { withErrorPrefix } from '../../common/text.js';
import { cacheKeys } from './keys.js';
import { createSignatureFailure } from './signatures.js';
import type { VerificationFailure } from './types.js';

export interface TestKeyOptions {
  /** For development: the public key from `webhook-inbox keys`, so that requests from `webhook-inbox send` verify. */
  testPublicKey?: string;
}

/** Sample requests name this key in place of one of the provider's. It is never downloaded. */
export const TEST_KEY_ID = 'test';

export const readPemKey = cacheKeys((pem) => createPublicKey(pem));

export function generatePemKeys(type: 'rsa' | 'ec'): { publicKey: string; privateKey: string } {
  const { publicKey, privateKey } =
    type === 'rsa'
      ? generateKeyPairSync(type, { modulusLength: 2048 })
      : generateKeyPairSync(type, { namedCurve: 'P-256' });
  return {
    publicKey: publicKey.export({ format: 'pem', type: 'spki' }).toString(),
    privateKey: privateKey.export({ format: 'pem', type: 'pkcs8' }).toString(),
  };
}

export function checkTestKey({ testPublicKey }: TestKeyOptions): void {
  if (testPublicKey !== undefined) withErrorPrefix('testPublicKey must be PEM', () => readPemKey(testPublicKey));
}

export function getTestKey({ testPublicKey }: TestKeyOptions): KeyObject | VerificationFailure {
  return testPublicKey
    ? readPemKey(testPublicKey)
    : createSignatureFailure('it is signed with a test key, and testPublicKey is not set');
}
