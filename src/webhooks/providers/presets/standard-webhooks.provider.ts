import { createHmac } from 'node:crypto';
import type { PublicKeyOptions } from '../core/keys.js';
import { defineProvider } from '../core/provider.js';
import { hmacOf } from '../core/signatures.js';
import {
  decodeSecret,
  isPublicKey,
  createStandardDescribers,
  standardKeys,
  createStandardScheme,
} from '../core/standard-scheme.js';
import type { HttpResponse, ProviderDefinition, SecretSource } from '../core/types.js';

export interface StandardWebhooksOptions extends PublicKeyOptions {
  /** The id that the sender assigned to this endpoint, for `v2a` signatures. */
  endpointId?: string;
}

/** Proves that this endpoint has the key. It signs with a derived key, so the response is never a valid event signature. */
function createChallengeResponse(challenge: string, key: string, endpointId: string | undefined): HttpResponse {
  const endpointKey = isPublicKey(key)
    ? Buffer.concat([Buffer.from(key.slice('whpk_'.length), 'base64'), Buffer.from(`.${endpointId ?? ''}`)])
    : decodeSecret(key);
  const proof = hmacOf(createHmac('sha256', endpointKey).update('wev-v1').digest(), [challenge], {
    encoding: 'base64',
  });
  return { status: 204, headers: { 'webhook-challenge-response': `${isPublicKey(key) ? 'v2a' : 'v1'},${proof}` } };
}

/** A public key must have its prefix, or it would be treated as an HMAC secret that everyone knows. */
function withPublicKey(publicKey: SecretSource, secret: SecretSource): Partial<ProviderDefinition> {
  const checkKey = (key: string | undefined): void => void standardKeys.readPublic(key ?? '');
  const generateKeys = standardKeys.generate;
  if (secret === undefined) {
    return { credential: { option: 'publicKey', value: publicKey }, checkCredential: checkKey, generateKeys };
  }
  const allKeys = [secret, publicKey].flatMap((keys) => (typeof keys === 'function' ? [] : keys));
  return {
    credential: { option: 'secret or publicKey', value: allKeys },
    generateKeys,
    checkOptions() {
      if (typeof secret === 'function' || typeof publicKey === 'function') {
        throw new Error('with tenants, set only secret: its lookup function can also return public keys.');
      }
      [publicKey].flat().forEach(checkKey);
    },
  };
}

export const standardWebhooks = defineProvider<StandardWebhooksOptions>(({ secret, publicKey, endpointId }) => ({
  name: 'standard-webhooks',
  ...createStandardScheme({ endpointId }),
  ...createStandardDescribers('invoice.paid'),
  ...(publicKey !== undefined && withPublicKey(publicKey, secret)),
  unsignedHandshake({ headers: { 'webhook-challenge': challenge } }, [key]) {
    return challenge === undefined || key === undefined
      ? undefined
      : createChallengeResponse(challenge, key, endpointId);
  },
}));
