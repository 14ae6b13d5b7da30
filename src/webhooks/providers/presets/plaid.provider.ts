import { hash } from 'node:crypto';
import { createPlaidKeyLookup, type PlaidKeyOptions } from '../clients/jwt-keys.js';
import { createSearchKeys } from '../core/describers.js';
import { generateDeliveryId } from '../core/event-ids.js';
import { asText, asTime, joinTypeParts, masking } from '../core/fields.js';
import { decodeJwt, signJwt, verifyJwt, type Jwt } from '../core/jwt.js';
import { fill, jsonRequest, withHeaders } from '../core/outgoing.js';
import { checkTestKey, generatePemKeys, getTestKey, TEST_KEY_ID, type TestKeyOptions } from '../core/pem-keys.js';
import { defineProvider } from '../core/provider.js';
import { hashContent } from '../core/request.js';
import { getSampleObjectId } from '../core/samples.js';
import { malformed, missing, toUnixSeconds, createSignatureFailure } from '../core/signatures.js';
import type { VerificationResult } from '../core/types.js';

export interface PlaidOptions extends PlaidKeyOptions, TestKeyOptions {}

const HEADER = 'plaid-verification';

/**
 * Distinct notifications have equal bodies, so each token is an event. Only the first half of an ECDSA signature is
 * used, because anyone can replace the second half with another valid one.
 */
function getTokenId(token: string | undefined): string {
  if (token === undefined) return generateDeliveryId();
  const { signedText, signature } = decodeJwt(token, 'ES256');
  return hashContent(signedText + signature.toString('hex', 0, 32));
}

/** `secret` is the API secret. */
export const plaid = defineProvider<PlaidOptions>((options) => {
  const lookUpKey = createPlaidKeyLookup(options);

  async function verifyToken(jwt: Jwt, secret: string): Promise<VerificationResult> {
    const keyId = asText(jwt.header.kid) ?? '';
    const failure = await verifyJwt(jwt, keyId === TEST_KEY_ID ? getTestKey(options) : await lookUpKey(keyId, secret));
    return failure ?? { valid: true, signedAt: jwt.claims.iat * 1000 };
  }

  return {
    name: 'plaid',
    checkOptions() {
      if (!asText(options.clientId))
        throw new Error('clientId is empty or undefined. Is its environment variable set?');
      if (!['production', 'sandbox', undefined].includes(options.environment)) {
        throw new Error('environment must be "production" or "sandbox".');
      }
      checkTestKey(options);
    },
    signatureHeaders: [HEADER],
    toleranceSeconds: 300,
    verify({ headers, body }, secret) {
      if (!headers[HEADER]) return missing(`the ${HEADER} header`);
      const jwt = decodeJwt(headers[HEADER], 'ES256');
      if (!Number.isFinite(jwt.claims.iat)) return malformed("its token's iat claim");
      if (jwt.claims.request_body_sha256 !== hash('sha256', body)) {
        return createSignatureFailure('its token is not for this body: check that no proxy rewrites the request');
      }
      return verifyToken(jwt, secret);
    },
    idsFromBodyHash: true,
    events: (request) => [{ payload: request.json(), id: getTokenId(request.headers[HEADER]) }],
    type: ({ payload }) => joinTypeParts(payload?.webhook_type, payload?.webhook_code),
    orderingKey: ({ payload }) => payload?.item_id,
    occurredAt: ({ payload }) => asTime(payload?.timestamp),
    searchKeys: createSearchKeys('item_id', 'account_id', 'user_id'),
    mask: masking('public_token', 'public_tokens', 'link_token'),
    compose(event, url) {
      const sample = {
        webhook_type: 'TRANSACTIONS',
        webhook_code: 'SYNC_UPDATES_AVAILABLE',
        item_id: getSampleObjectId(event),
      };
      const [type, code] = event.type?.split('.') ?? [];
      const payload: unknown = fill({ ...event, type }, sample, { type: 'webhook_type' });
      return jsonRequest(url, fill({ payload, type: code }, sample, { type: 'webhook_code' }));
    },
    sign(request, privateKey, sentAt) {
      const claims = { iat: Number(toUnixSeconds(sentAt)), request_body_sha256: hash('sha256', request.body) };
      return withHeaders(request, { [HEADER]: signJwt(claims, 'ES256', privateKey) });
    },
    generateKeys: () => generatePemKeys('ec'),
  };
});
