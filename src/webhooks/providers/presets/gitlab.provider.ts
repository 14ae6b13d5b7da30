import { createSearchKeys, getLatestTime } from '../core/describers.js';
import { asTime, joinKeyParts } from '../core/fields.js';
import { fill, generateId, jsonRequest } from '../core/outgoing.js';
import { plainToken } from '../core/plain-token.js';
import { defineProvider } from '../core/provider.js';
import { getSampleNumericId } from '../core/samples.js';
import { createStandardScheme } from '../core/standard-scheme.js';
import type { EventFields, EventRank, SecretSource } from '../core/types.js';

export interface GitlabOptions {
  /** With it, a request must be signed, and the plain token in `secret` is ignored. */
  signingToken?: SecretSource;
}

/** The id field of the kinds that have no `object_attributes`. */
const ID_FIELDS = new Map([
  ['build', 'build_id'],
  ['deployment', 'deployment_id'],
  ['release', 'id'],
]);

const FINAL_STATUSES = ['success', 'failed', 'canceled', 'skipped'];

function getOrderingKey({ payload, type }: EventFields): string | undefined {
  const idField = ID_FIELDS.get(type);
  const id: unknown = idField ? payload?.[idField] : payload?.object_attributes?.id;
  return joinKeyParts(id, [type, id]);
}

function getEventTime({ payload, type }: EventFields): Date | undefined {
  if (type === 'build')
    return getLatestTime([payload?.build_created_at, payload?.build_started_at, payload?.build_finished_at]);
  if (type === 'deployment') return asTime(payload?.status_changed_at);
  if (type !== 'pipeline') return asTime(payload?.object_attributes?.updated_at);
  // A retried pipeline loses its `finished_at`, so only its new job shows that the event is later.
  const objects = [payload?.object_attributes, payload?.builds].flat();
  return getLatestTime(objects.flatMap((object) => [object?.created_at, object?.started_at, object?.finished_at]));
}

function getRank({ payload }: EventFields): EventRank | undefined {
  const object = payload?.object_attributes ?? payload;
  const status = object?.build_status ?? object?.status;
  if (status === 'created' || ['open', 'create'].includes(object?.action)) return 'created';
  return FINAL_STATUSES.includes(status) || object?.action === 'delete' ? 'deleted' : undefined;
}

export const gitlab = defineProvider<GitlabOptions>((options) => ({
  name: 'gitlab',
  // Even when it is undefined: an unset variable must fail at startup, not select the weaker scheme.
  ...('signingToken' in options
    ? { ...createStandardScheme(), credential: { option: 'signingToken', value: options.signingToken } }
    : { ...plainToken('x-gitlab-token'), id: ({ headers }: EventFields) => headers['idempotency-key'] }),
  maxBodyBytes: 25 * 1024 * 1024,
  type: ({ payload }) => payload?.object_kind ?? payload?.event_name,
  orderingKey: getOrderingKey,
  occurredAt: getEventTime,
  rank: getRank,
  searchKeys: createSearchKeys('project.path_with_namespace', 'user.username', 'user_username'),

  compose(event, url) {
    const sample = { object_kind: 'issue', object_attributes: { id: getSampleNumericId(event), action: 'open' } };
    const id = event.id ?? generateId();
    return jsonRequest(url, fill(event, sample, { type: 'object_kind' }), { 'idempotency-key': id, 'webhook-id': id });
  },
}));
