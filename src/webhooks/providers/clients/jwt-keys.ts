import { createPublicKey, type KeyObject } from 'node:crypto';
import { SECOND } from '../../common/time.js';
import { malformed, createSignatureFailure } from '../core/signatures.js';
import type { VerificationFailure } from '../core/types.js';
import { downloadText, type DownloadOptions } from './download.js';
import { KeyCache } from './key-cache.js';

type KeyResult = Promise<KeyObject | VerificationFailure>;

const GOOGLE_KEYS_URL = 'https://www.googleapis.com/oauth2/v3/certs';
/** The minimum time between two downloads of the key set that an unknown key id causes. */
const KEY_SET_MIN_AGE_MS = 10 * SECOND;

/** Creates the lookup of Google's signing keys. It rejects if Google is unavailable. */
export function createGoogleKeyLookup(options: DownloadOptions): (keyId: string) => KeyResult {
  const cache = new KeyCache<{ keys: Map<string, KeyObject>; downloadedAt: number }>();
  const downloadKeySet = async (): Promise<{ keys: Map<string, KeyObject>; downloadedAt: number }> => {
    const { keys } = JSON.parse((await downloadText(options, 'Google', GOOGLE_KEYS_URL)) ?? '') as {
      keys: { kid: string; kty: string }[];
    };
    const entries = keys.map((key) => [key.kid, createPublicKey({ format: 'jwk', key })] as const);
    return { keys: new Map(entries), downloadedAt: performance.now() };
  };
  return async (keyId) => {
    const keySet = await cache.getKey(
      GOOGLE_KEYS_URL,
      downloadKeySet,
      ({ keys, downloadedAt }) => !keys.has(keyId) && performance.now() - downloadedAt >= KEY_SET_MIN_AGE_MS,
    );
    return 'valid' in keySet
      ? keySet
      : (keySet.keys.get(keyId) ?? createSignatureFailure('its key id is unknown to Google'));
  };
}

export interface PlaidKeyOptions extends DownloadOptions {
  /** Required. With `secret`, it authenticates the download of Plaid's signing keys. */
  clientId?: string;
  /** Default: `production`. */
  environment?: 'production' | 'sandbox';
}

/** Creates the lookup of Plaid's signing keys. It rejects if Plaid is unavailable. */
export function createPlaidKeyLookup(options: PlaidKeyOptions): (keyId: string, secret: string) => KeyResult {
  const cache = new KeyCache<KeyObject>();
  const url = `https://${options.environment === 'sandbox' ? 'sandbox' : 'production'}.plaid.com/webhook_verification_key/get`;
  return async (keyId, secret) => {
    if (!/^[\w-]{1,100}$/.test(keyId)) return malformed("its token's key id");
    return cache.getKey(keyId, async () => {
      const response = await downloadText(options, 'Plaid', url, {
        method: 'POST',
        headers: { 'content-type': 'application/json' },
        body: JSON.stringify({ client_id: options.clientId, secret, key_id: keyId }),
        notFoundStatuses: [400],
      });
      if (response === undefined)
        return createSignatureFailure('Plaid returned no key: check clientId, secret and environment');
      const { key } = JSON.parse(response);
      return key.expired_at ? createSignatureFailure('its key has expired') : createPublicKey({ format: 'jwk', key });
    });
  };
}
