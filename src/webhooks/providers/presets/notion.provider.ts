import { randomBytes } from 'node:crypto';
import { MINUTE } from '../../common/time.js';
import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { createRateLimiter } from '../core/rate-limiter.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';
import { malformed, createMismatchFailure } from '../core/signatures.js';
import type { Awaitable } from '../core/types.js';

export interface NotionOptions {
  /** Receives each verification token instead of the log, also while `secret` is set. Anyone can send a token. */
  onVerificationToken?: (token: string) => Awaitable<void>;
}

const VERIFICATION_TOKEN = /^[\w-]{8,200}$/;
const MAX_TOKENS_PER_MINUTE = 10;

const signatureScheme = bodyHmac({ header: 'x-notion-signature', prefix: 'sha256=' });

async function logVerificationToken(token: string): Promise<void> {
  // Imported on demand, because the CLI loads every preset and does not need Nest.
  const { Logger } = await import('@nestjs/common');
  new Logger('WebhookInbox').warn(
    `A Notion source without a secret received the verification token ${token}. Anyone can send one, so paste it ` +
      "into Notion first, and set it as the source's secret only if Notion accepts it.",
  );
}

/** `secret` is the verification token. Notion sends it to the running endpoint, so the source starts without one. */
export const notion = defineProvider<NotionOptions>(({ secret, onVerificationToken }) => {
  const hasSecret = Boolean(secret);
  const reportToken = onVerificationToken ?? (hasSecret ? undefined : logVerificationToken);
  const tryAcquire = createRateLimiter(MAX_TOKENS_PER_MINUTE, MINUTE);
  return {
    name: 'notion',
    ...signatureScheme,
    // Until then, a random key rejects every event. A received token never replaces it, since its sender is unknown.
    credential: { option: 'secret', value: hasSecret ? secret : [randomBytes(32).toString('hex')] },
    checkOptions: () => {
      if (onVerificationToken !== undefined && typeof onVerificationToken !== 'function') {
        throw new Error('onVerificationToken must be a function.');
      }
    },
    unsignedHandshake(request) {
      // The size check avoids parsing every event before it is verified.
      const token: unknown = request.body.length <= 512 ? request.json().verification_token : undefined;
      if (token === undefined) return undefined;
      if (typeof token !== 'string' || !VERIFICATION_TOKEN.test(token))
        return malformed('the verification_token field');
      if (!reportToken) {
        return createMismatchFailure('to see a new verification token, remove the secret or set onVerificationToken');
      }
      if (!tryAcquire()) return { status: 429 };
      return Promise.try(reportToken, token).then(() => ({ status: 200 }));
    },
    verify(request, key) {
      const result = signatureScheme.verify(request, key);
      return result.valid || hasSecret ? result : createMismatchFailure('set secret to the verification token');
    },
    id: ({ payload }) => payload?.id,
    type: ({ payload }) => payload?.type,
    tenant: ({ payload }) => payload?.workspace_id,
    orderingKey: ({ payload }) => payload?.entity?.id,
    occurredAt: ({ payload }) => asTime(payload?.timestamp),
    rank: getRankFromType,
    searchKeys: createSearchKeys('entity.id', 'data.page_id'),
    stableContent: createFieldOmitter('attempt_number', 'accessible_by', 'workspace_name'),
    staticCredential: { fields: ['verification_token'] },
    secretFields: ['verification_token'],
    compose(event, url) {
      const entity = { id: getSampleObjectId(event), type: 'page' };
      const sample = { type: 'page.created', timestamp: getSampleTime(event).toISOString(), attempt_number: 1, entity };
      return jsonRequest(url, fill(event, sample, { id: 'id', type: 'type' }));
    },
  };
});
