import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getLatestTime, getRankFromType } from '../core/describers.js';
import { joinKeyParts } from '../core/fields.js';
import { generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

/** For Bitbucket Cloud. */
export const bitbucket = defineProvider(() => ({
  name: 'bitbucket',
  ...bodyHmac({ header: 'x-hub-signature', prefix: 'sha256=' }),
  id: ({ headers }) => headers['x-request-uuid'],
  type: ({ headers }) => headers['x-event-key'],
  // A pull request's id is unique only within its repository.
  orderingKey: ({ payload }) =>
    joinKeyParts(payload?.pullrequest?.id, [payload?.repository?.uuid, payload?.pullrequest?.id]) ??
    payload?.repository?.uuid,
  occurredAt: ({ payload }) =>
    getLatestTime([payload?.pullrequest?.updated_on, payload?.comment?.updated_on, payload?.approval?.date]),
  rank: ({ type }) => getRankFromType({ type: type.replace(':', '.') }),
  searchKeys: createSearchKeys('repository.full_name', 'actor.account_id'),
  compose(event, url) {
    const sample = {
      repository: { uuid: `{${getSampleObjectId(event)}}`, full_name: 'team/repository' },
      pullrequest: { id: 1, state: 'OPEN', updated_on: getSampleTime(event).toISOString() },
    };
    const headers = { 'x-request-uuid': event.id ?? generateId(), 'x-event-key': event.type ?? 'pullrequest:created' };
    return jsonRequest(url, event.payload ?? sample, headers);
  },
}));
