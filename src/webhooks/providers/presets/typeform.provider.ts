import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys } from '../core/describers.js';
import { asTime, createFieldOmitter } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

export const typeform = defineProvider(() => ({
  name: 'typeform',
  ...bodyHmac({ header: 'typeform-signature', prefix: 'sha256=', encoding: 'base64' }),
  id: ({ payload }) => payload?.event_id,
  type: ({ payload }) => payload?.event_type,
  // `token` is the id of the response, not a credential.
  orderingKey: ({ payload }) => payload?.form_response?.token,
  occurredAt: ({ payload }) => asTime(payload?.form_response?.submitted_at),
  rank: ({ type }) => (type === 'form_response_partial' ? 'created' : undefined),
  searchKeys: createSearchKeys('form_response.token', 'form_response.form_id'),
  // The form can be edited between retries.
  stableContent: createFieldOmitter('form_response.definition'),
  compose(event, url) {
    const response = {
      form_id: 'sample',
      token: getSampleObjectId(event),
      submitted_at: getSampleTime(event).toISOString(),
      answers: [],
    };
    const sample = { event_type: 'form_response', form_response: response };
    return jsonRequest(url, fill(event, sample, { id: 'event_id', type: 'event_type' }));
  },
}));
