import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime } from '../core/fields.js';
import { fill, generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleNumericId, getSampleTime } from '../core/samples.js';

const ID_HEADER = 'x-atlassian-webhook-identifier';

/** For Jira Cloud. Ids are unique per site, so each site needs its own source or tenant. */
export const jira = defineProvider(() => ({
  name: 'jira',
  ...bodyHmac({ header: 'x-hub-signature', prefix: 'sha256=' }),
  id: ({ headers }) => headers[ID_HEADER],
  type: ({ payload }) => payload?.webhookEvent,
  orderingKey: ({ payload }) => payload?.issue?.id ?? payload?.worklog?.issueId,
  occurredAt: ({ payload }) => asTime(payload?.timestamp),
  rank: getRankFromType,
  searchKeys: createSearchKeys('issue.id', 'issue.key', 'user.accountId'),
  compose(event, url) {
    const issue = { id: String(getSampleNumericId(event)), key: 'PROJECT-1' };
    const sample = { webhookEvent: 'jira:issue_created', timestamp: getSampleTime(event).getTime(), issue };
    return jsonRequest(url, fill(event, sample, { type: 'webhookEvent' }), { [ID_HEADER]: event.id ?? generateId() });
  },
}));
