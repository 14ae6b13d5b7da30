import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getFirstText, getRankFromType } from '../core/describers.js';
import { asTime } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

export const vercel = defineProvider(() => ({
  name: 'vercel',
  ...bodyHmac({ header: 'x-vercel-signature', algorithm: 'sha1' }),
  id: ({ payload }) => payload?.id,
  type: ({ payload }) => payload?.type,
  orderingKey: ({ payload }) => getFirstText(payload?.payload, ['deployment.id', 'project.id', 'configuration.id']),
  occurredAt: ({ payload }) => asTime(payload?.createdAt),
  rank: getRankFromType,
  searchKeys: createSearchKeys('payload.deployment.id', 'payload.project.id', 'payload.team.id'),
  compose(event, url) {
    const payload = { deployment: { id: getSampleObjectId(event, 'dpl_') } };
    const sample = { type: 'deployment.succeeded', createdAt: getSampleTime(event).getTime(), payload };
    return jsonRequest(url, fill(event, sample, { id: 'id', type: 'type' }));
  },
}));
