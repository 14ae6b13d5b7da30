import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getFirstText, getRankFromType } from '../core/describers.js';
import { asText, asTime, masking } from '../core/fields.js';
import { fill, generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleNumericId, getSampleTime } from '../core/samples.js';
import { toUnixSeconds } from '../core/signatures.js';

/** `secret` is the integration's client secret. */
export const sentry = defineProvider(() => ({
  name: 'sentry',
  ...bodyHmac({ header: 'sentry-hook-signature' }),
  id: ({ headers }) => headers['request-id'],
  type: ({ payload, headers }) => [headers['sentry-hook-resource'], asText(payload?.action)].filter(Boolean).join('.'),
  tenant: ({ payload }) => payload?.installation?.uuid,
  orderingKey: ({ payload }) =>
    getFirstText(payload?.data, ['issue.id', 'issue_id', 'event.issue_id', 'metric_alert.id']),
  occurredAt: ({ headers }) => asTime(headers['sentry-hook-timestamp']),
  rank: getRankFromType,
  searchKeys: createSearchKeys('data.issue.id', 'data.issue_id', 'data.event.issue_id', 'data.error.issue_id'),
  // The grant code of a new installation can be exchanged for an API token.
  mask: masking('data.installation.code'),
  compose(event, url) {
    const [resource = 'issue', action] = event.type?.split('.') ?? [];
    const issue = { id: String(getSampleNumericId(event)), title: 'TypeError' };
    const sample = { action: 'created', installation: { uuid: 'sample' }, data: { issue } };
    return jsonRequest(url, fill({ ...event, type: action }, sample, { type: 'action' }), {
      'request-id': event.id ?? generateId(),
      'sentry-hook-resource': resource,
      'sentry-hook-timestamp': toUnixSeconds(getSampleTime(event)),
    });
  },
}));
