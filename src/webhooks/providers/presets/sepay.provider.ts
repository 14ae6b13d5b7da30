import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys } from '../core/describers.js';
import { asText, parseLocalTime, VIETNAM_UTC_OFFSET } from '../core/fields.js';
import { fill, generateNumericId, jsonRequest } from '../core/outgoing.js';
import { plainToken } from '../core/plain-token.js';
import { defineProvider } from '../core/provider.js';
import type { SecretSource } from '../core/types.js';

export interface SepayOptions {
  /** For a webhook that sends an API key and signs nothing. It is ignored if `secret` is set. */
  apiKey?: SecretSource;
}

export const sepay = defineProvider<SepayOptions>((options) => ({
  name: 'sepay',
  ...(options.secret === undefined && 'apiKey' in options
    ? { ...plainToken('authorization', 'Apikey'), credential: { option: 'apiKey', value: options.apiKey } }
    : bodyHmac({ header: 'x-sepay-signature', prefix: 'sha256=', timestamp: { header: 'x-sepay-timestamp' } })),
  toleranceSeconds: 300,
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => asText(payload?.transferType) && `transfer.${payload.transferType}`,
  orderingKey: ({ payload }) => asText(payload?.code) ?? asText(payload?.subAccount),
  occurredAt: ({ payload }) => parseLocalTime(VIETNAM_UTC_OFFSET, payload?.transactionDate),
  answers: { accepted: { status: 200, json: { success: true } } },
  searchKeys: createSearchKeys('code', 'referenceCode'),

  compose(event, url) {
    const sample = {
      id: generateNumericId(),
      transferType: 'in',
      transferAmount: 45000,
      transactionDate: '2026-01-01 07:00:00',
      code: 'ORDER1',
    };
    const type = event.type?.replace(/^transfer\./, '');
    return jsonRequest(url, fill({ ...event, type }, sample, { id: 'id', type: 'transferType' }));
  },
}));
