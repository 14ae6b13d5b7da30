import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asTime, joinKeyParts, withValueAt } from '../core/fields.js';
import { parseJson } from '../core/json.js';
import { generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import type { EventFields, EventRank } from '../core/types.js';
import { createGithubList, getGithubEventType, type GithubCredentials } from '../clients/github-deliveries.js';

/** Events whose object is not in the field of the same name. */
const OBJECT_FIELDS: [RegExp, string][] = [
  [/^issues$/, 'issue'],
  [/_comment$/, 'comment'],
  [/_alert$/, 'alert'],
  [/^pull_request_review$/, 'review'],
  [/^pull_request_review_thread$/, 'thread'],
  [/^branch_protection_rule$/, 'rule'],
  [/^deploy_key$/, 'key'],
];

const FIRST_EVENT = /\.(opened|queued|requested)$/;
/** These have the time `completed_at`, and follow an `in_progress` event of the same second. */
const COMPLETED_JOB_EVENT =
  /^(check_run|workflow_job)\.(completed|rerequested|requested_action)$|^workflow_run\.completed$/;

function getEventObject({ payload, type }: EventFields): { event: string; object: EventFields['payload'] } {
  const [event = type] = type.split('.', 1);
  return { event, object: payload?.[OBJECT_FIELDS.find(([pattern]) => pattern.test(event))?.[1] ?? event] };
}

function getOrderingKey(fields: EventFields): string | undefined {
  const { event, object } = getEventObject(fields);
  const { repository, sha, context } = fields.payload ?? {};
  // Each commit status has a new id, and replaces the previous one of its commit and context.
  if (event === 'status') return joinKeyParts(sha, [event, repository?.id, sha, context]);
  // An alert has only a number within its repository.
  if (object?.id === undefined && object?.number !== undefined)
    return joinKeyParts(object.number, [event, repository?.id, object.number]);
  const id: unknown = object?.id ?? object?.ghsa_id ?? object?.node_id;
  return joinKeyParts(id, [event, id]);
}

function getEventTime(fields: EventFields): Date | undefined {
  const { event, object } = getEventObject(fields);
  if (event === 'status') return asTime(fields.payload?.updated_at);
  const time =
    object?.updated_at ?? object?.completed_at ?? object?.started_at ?? object?.published_at ?? object?.submitted_at;
  // On a later event, such as `release.unpublished`, `created_at` would make it older than the events before it.
  return asTime(time ?? (getRank(fields) === 'created' ? object?.created_at : undefined));
}

function getRank(fields: EventFields): EventRank | undefined {
  if (FIRST_EVENT.test(fields.type)) return 'created';
  return COMPLETED_JOB_EVENT.test(fields.type) ? 'deleted' : getRankFromType(fields);
}

export const github = defineProvider<unknown, GithubCredentials>(({ reconcile }) => ({
  name: 'github',
  ...bodyHmac({ header: 'x-hub-signature-256', prefix: 'sha256=' }),
  maxBodyBytes: 25 * 1024 * 1024,
  events: (request) => [
    { payload: request.looksLikeJson ? request.json() : parseJson(request.form().get('payload') ?? '') },
  ],
  id: ({ headers }) => headers['x-github-delivery'],
  type: ({ payload, headers }) => getGithubEventType(headers['x-github-event'], payload?.action),
  orderingKey: getOrderingKey,
  occurredAt: getEventTime,
  poll: createGithubList(reconcile),
  rank: getRank,
  searchKeys: createSearchKeys('repository.full_name', 'sender.login', 'installation.id'),
  secretFields: ['temp_clone_token'],
  compose({ id, type = 'ping', payload }, url) {
    const [event = type, ...action] = type.split('.');
    const body = withValueAt(payload ?? { repository: { id: 1 } }, 'action', action.join('.') || undefined);
    return jsonRequest(url, body, { 'x-github-delivery': id ?? generateId(), 'x-github-event': event });
  },
}));
