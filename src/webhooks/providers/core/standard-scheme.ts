import { createHash, sign } from 'node:crypto';
import { asText, asTime, omitAttemptCounters } from './fields.js';
import { createSearchKeys, getRankFromType } from './describers.js';
import { getSampleObjectId, getSampleTime } from './samples.js';
import { decodeExactly, createEd25519Format, KEY_MISMATCH, verifySignature } from './keys.js';
import { fill, generateId, jsonRequest, withHeaders } from './outgoing.js';
import { hmacOf, getListedValues, malformed, matchAny, missing, parseTimestamp, toUnixSeconds } from './signatures.js';
import type { EventFields, ProviderDefinition, VerificationResult } from './types.js';

export interface StandardScheme {
  /** The prefix of the three header names. Default: `webhook`. */
  prefix?: string;
  /** Returns the candidate HMAC keys for a secret. `sign` uses the first. */
  deriveKeys?: (secret: string) => (string | Buffer)[];
  /** With it, public keys check `v2a` signatures in place of `v1a`. */
  endpointId?: string;
}

/** Each one costs a pass over the body, and a rotation needs two. */
const MAX_ASYMMETRIC_SIGNATURES = 8;

export const standardKeys = createEd25519Format('base64', 'whpk_', 'whsk_');

export const isPublicKey = (key: string): boolean => key.startsWith('whpk_');
export const isBase64Secret = (secret: string): boolean => /^(whsec_)?[A-Za-z0-9+/]{2,}={0,2}$/.test(secret.trim());
export const decodeSecret = (secret: string): Buffer => Buffer.from(secret.trim().replace(/^whsec_/, ''), 'base64');

/** Creates the Standard Webhooks signature scheme, whose signature also covers the event id. */
export function createStandardScheme({
  prefix = 'webhook',
  deriveKeys = (secret) => [decodeSecret(secret)],
  endpointId,
}: StandardScheme = {}): Omit<ProviderDefinition, 'name'> {
  const [idHeader, timeHeader, header] = [`${prefix}-id`, `${prefix}-timestamp`, `${prefix}-signature`];
  const asymmetricVersion = endpointId === undefined ? 'v1a' : 'v2a';
  // Node reads a header's bytes as Latin-1.
  const buildPreamble = (id: string, time: string): Buffer => Buffer.from(`${id}.${time}.`, 'latin1');
  const computeDigest = (key: string | Buffer, parts: Buffer[]): string => hmacOf(key, parts, { encoding: 'base64' });
  const buildAsymmetricContent = (parts: Buffer[]): Buffer =>
    endpointId === undefined
      ? Buffer.concat(parts)
      : parts.reduce((sha, part) => sha.update(part), createHash('sha256').update(`${endpointId}.`)).digest();

  async function verifyAsymmetric(
    signatures: string[],
    parts: Buffer[],
    key: string,
    signedAt: number,
  ): Promise<VerificationResult> {
    const content = buildAsymmetricContent(parts);
    for (const text of signatures.slice(0, MAX_ASYMMETRIC_SIGNATURES)) {
      const signature = decodeExactly(text, 'base64');
      const isValid = signature && (await verifySignature(null, content, standardKeys.readPublic(key), signature));
      if (isValid) return { valid: true, signedAt };
    }
    return KEY_MISMATCH;
  }

  return {
    signatureHeaders: [header],
    toleranceSeconds: 300,
    checkCredential(key) {
      if (isPublicKey(key)) standardKeys.readPublic(key);
      else if (!isBase64Secret(key)) throw new Error('the secret must be "whsec_" and base64.');
    },
    verify({ headers, body }, key) {
      const { [idHeader]: id, [timeHeader]: time, [header]: headerValue } = headers;
      if (!headerValue || !id || !time)
        return missing(`the ${headerValue ? (id ? timeHeader : idHeader) : header} header`);
      const signedAt = parseTimestamp(time);
      if (signedAt === undefined) return malformed(`the ${timeHeader} header`);
      const version = isPublicKey(key) ? asymmetricVersion : 'v1';
      const signatures = getListedValues(headerValue, version, ' ', ',');
      if (signatures.length === 0) return missing(`a ${version} signature in the ${header} header`);

      const parts = [buildPreamble(id, time), body];
      if (isPublicKey(key)) return verifyAsymmetric(signatures, parts, key, signedAt);
      return deriveKeys(key)
        .map((bytes) => matchAny(signatures, computeDigest(bytes, parts), signedAt))
        .reduce((previous, result) => (previous.valid ? previous : result));
    },
    id: ({ headers }) => headers[idHeader],
    sign(request, key, sentAt) {
      const id = request.headers[idHeader] ?? generateId('msg_');
      const time = toUnixSeconds(sentAt);
      const parts = [buildPreamble(id, time), request.body];
      const signature = key.startsWith('whsk_')
        ? `${asymmetricVersion},${sign(null, buildAsymmetricContent(parts), standardKeys.readPrivate(key)).toString('base64')}`
        : `v1,${computeDigest(deriveKeys(key)[0] ?? key, parts)}`;
      return withHeaders(request, { [idHeader]: id, [timeHeader]: time, [header]: signature });
    },
  };
}

/** Describes the payload that the specification recommends, with Resend's field names as fallbacks. */
export function createStandardDescribers(sampleType: string, prefix = 'webhook'): Partial<ProviderDefinition> {
  return {
    type: ({ payload }: Pick<EventFields, 'payload'>) => payload?.type,
    orderingKey: ({ payload }) => asText(payload?.data?.id ?? payload?.data?.email_id),
    occurredAt: ({ payload }) => asTime(payload?.timestamp ?? payload?.created_at),
    rank: getRankFromType,
    stableContent: omitAttemptCounters,
    searchKeys: createSearchKeys('data.id', 'data.email_id', 'data.customer_id', 'data.subscription_id'),
    compose(event, url) {
      const sample = {
        type: sampleType,
        timestamp: getSampleTime(event).toISOString(),
        data: { id: getSampleObjectId(event) },
      };
      return jsonRequest(url, fill(event, sample, { type: 'type' }), {
        [`${prefix}-id`]: event.id ?? generateId('msg_'),
      });
    },
  };
}
