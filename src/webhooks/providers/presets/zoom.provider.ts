import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, asTime, masking } from '../core/fields.js';
import { fill, generateId, jsonRequest, SAMPLE_TIME } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { hashContent } from '../core/request.js';
import { omitSecretFields } from '../core/secret-fields.js';
import { hmacOf } from '../core/signatures.js';

/** Zoom generates these for each delivery of an event that has files. */
const DOWNLOAD_FIELDS = [
  'download_token',
  'download_access_token',
  'download_url',
  'play_url',
  'share_url',
  'recording_play_passcode',
];

const omitDownloadFields = (payload: unknown): unknown => omitSecretFields(payload, DOWNLOAD_FIELDS);

export const zoom = defineProvider(() => ({
  name: 'zoom',
  ...bodyHmac({
    header: 'x-zm-signature',
    prefix: 'v0=',
    timestamp: { header: 'x-zm-request-timestamp', preamble: (time) => `v0:${time}:` },
  }),
  // Runs after verification: the same key signs events, so an unauthenticated handshake would be a signing oracle.
  handshake(request, secret) {
    const { event, payload } = request.json();
    if (event !== 'endpoint.url_validation') return undefined;
    const { plainToken } = payload;
    return { status: 200, json: { plainToken, encryptedToken: hmacOf(secret, [plainToken]) } };
  },
  events(request) {
    const payload = request.json();
    if (!request.body.includes('"download_')) return [{ payload }];
    const id = hashContent(JSON.stringify(omitDownloadFields(payload)));
    return [{ payload, id, formerIdentity: { id: request.bodyHash } }];
  },
  idsFromBodyHash: true,
  type: ({ payload }) => payload?.event,
  orderingKey: ({ payload }) => asText(payload?.payload?.object?.uuid ?? payload?.payload?.object?.id),
  occurredAt: ({ payload }) => asTime(payload?.event_ts),
  mask: masking('download_token'),
  rank: getRankFromType,
  searchKeys: createSearchKeys('payload.object.id', 'payload.object.uuid', 'payload.object.host_id'),
  stableContent: omitDownloadFields,
  secretFields: [
    ...DOWNLOAD_FIELDS,
    'password',
    'h323_password',
    'pstn_password',
    'encrypted_password',
    'start_url',
    'join_url',
  ],
  compose(event, url) {
    const payload = { account_id: 'account1', object: { uuid: event.id ?? generateId(), topic: 'Planning' } };
    const sample = { event: 'meeting.started', event_ts: SAMPLE_TIME.getTime(), payload };
    return jsonRequest(url, fill(event, sample, { type: 'event' }));
  },
}));
