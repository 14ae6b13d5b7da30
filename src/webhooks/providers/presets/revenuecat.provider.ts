import { checkLivemode } from '../core/check-provider.js';
import { createSearchKeys } from '../core/describers.js';
import { asTime, createFieldOmitter } from '../core/fields.js';
import { listedHmac, V1_HEADER_FORMAT } from '../core/listed-hmac.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { plainToken } from '../core/plain-token.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';
import type { SecretSource } from '../core/types.js';

export interface RevenuecatOptions {
  /** For a webhook with HMAC signing. It replaces `secret`, so the `Authorization` header alone is rejected. */
  signingSecret?: SecretSource;
  /** `true`: sandbox events are stored as `discarded`. `false`: they run. Default: discarded after a production event. */
  livemode?: boolean;
}

const signatureScheme = listedHmac({ header: 'x-revenuecat-webhook-signature', ...V1_HEADER_FORMAT });

/** `secret` is the whole value of the `Authorization` header, including any `Bearer`. */
export const revenuecat = defineProvider<RevenuecatOptions>((options) => ({
  name: 'revenuecat',
  ...('signingSecret' in options
    ? { ...signatureScheme, credential: { option: 'signingSecret', value: options.signingSecret } }
    : plainToken('authorization')),
  checkOptions: () => checkLivemode(options.livemode),
  // Sandbox purchases are free, and one webhook can receive both environments.
  livemode: {
    isLiveEvent: (payload) => (payload?.event?.environment ? payload.event.environment === 'PRODUCTION' : undefined),
    required: options.livemode,
  },
  id: ({ payload }) => payload?.event?.id,
  type: ({ payload }) => payload?.event?.type,
  orderingKey: ({ payload }) => payload?.event?.app_user_id,
  occurredAt: ({ payload }) => asTime(payload?.event?.event_timestamp_ms),
  rank: ({ type }) => (type === 'INITIAL_PURCHASE' ? 'created' : type === 'EXPIRATION' ? 'deleted' : undefined),
  searchKeys: createSearchKeys('event.app_user_id', 'event.original_app_user_id', 'event.original_transaction_id'),
  // These describe the customer, who can change between retries.
  stableContent: createFieldOmitter('event.aliases', 'event.subscriber_attributes'),
  compose(event, url) {
    const purchase = {
      type: 'INITIAL_PURCHASE',
      app_user_id: getSampleObjectId(event),
      product_id: 'monthly',
      event_timestamp_ms: getSampleTime(event).getTime(),
    };
    const sample = { api_version: '1.0', event: purchase };
    return jsonRequest(url, fill(event, sample, { id: 'event.id', type: 'event.type' }));
  },
}));
