import { hash } from 'node:crypto';
import { createSearchKeys, getLatestTime } from '../core/describers.js';
import { asText, asTime, getFormFields, isRecord, joinKeyParts, createFieldOmitter } from '../core/fields.js';
import { fill, createFormRequest, generateId, jsonRequest, toForm } from '../core/outgoing.js';
import { hashContent, splitUrl, type WebhookRequest } from '../core/request.js';
import { getSampleTime } from '../core/samples.js';
import type {
  EventDraft,
  EventFields,
  EventRank,
  OutgoingRequest,
  ProviderDefinition,
  SampleEvent,
} from '../core/types.js';

type Fields = Pick<EventFields, 'payload'>;
type IdentifiedDraft = EventDraft & { id: string };

const FORM_TYPE = /^(message\.|call\.|callback$|on[A-Z])/;
/** Conversations events, such as `onMessageAdded`. Other products use `EventType` with other spellings. */
const CONVERSATION_TYPE = /^on[A-Z]/;
const RETRY_COUNT = /(?<=(?:^|&)RetryCount=)\d+(?=&|$)/;
const RFC_2822_TIME = /^\w{3}, \d\d? \w{3} \d{4} [\d:]{8} [+-]\d{4}$/;

const getMessageStatus = ({ payload }: Fields): string | undefined =>
  asText(payload?.MessageSid) && asText(payload.MessageStatus ?? payload.SmsStatus);

/** One message has a callback for each status. */
export const getMessageId = ({ payload }: Fields): string | undefined =>
  joinKeyParts(getMessageStatus({ payload }), [payload?.MessageSid, getMessageStatus({ payload })]);

function getFormType({ payload }: Fields): string {
  const status = getMessageStatus({ payload });
  if (status) return `message.${status}`;
  if (CONVERSATION_TYPE.test(asText(payload?.EventType) ?? '')) return payload.EventType;
  return asText(payload?.CallStatus) ? `call.${payload.CallStatus}` : 'callback';
}

/** Returns the hash of the first attempt's bytes, from which a retry differs only in `RetryCount`. */
const hashFirstAttempt = ({ content }: WebhookRequest): string =>
  hashContent(Buffer.from(content.toString('latin1').replace(RETRY_COUNT, '0'), 'latin1'));

/** In a GET, the fields include the user's own query, so fields named `id` and `type` are ordinary fields. */
function readForm(request: WebhookRequest): IdentifiedDraft {
  const payload = getFormFields(request.form());
  const messageId = getMessageId({ payload });
  if (messageId !== undefined) return { payload, id: messageId };
  const id = hashFirstAttempt(request);
  return { payload, id, formerIdentity: id === request.bodyHash ? undefined : { id: request.bodyHash } };
}

function readJson(request: WebhookRequest): IdentifiedDraft[] {
  return request.batch().map((draft: EventDraft & Fields) => ({
    ...draft,
    id: asText(draft.payload?.id) ?? getMessageId(draft) ?? [request.bodyHash, draft.position ?? []].flat().join(':'),
    type: asText(draft.payload?.type),
  }));
}

/** TwiML posts equal fields to URLs that differ only in their query, so the query is part of the event's identity. */
function addQuery(draft: IdentifiedDraft, query: URLSearchParams, queryHash: string): EventDraft {
  const payload = isRecord(draft.payload) ? { query: getFormFields(query), ...draft.payload } : draft.payload;
  if (draft.id.startsWith('sha256:'))
    return { ...draft, payload, id: `${draft.id}:${queryHash}`, formerIdentity: { id: draft.id } };
  // The id of a stream event is unique, and `MessageSid:status` is unique for each URL.
  if (draft.id !== getMessageId(draft)) return { ...draft, payload };
  return { ...draft, payload, idScope: queryHash, formerIdentity: { idScope: undefined } };
}

function readEvents(request: WebhookRequest): EventDraft[] {
  if (request.method !== 'POST') return [readForm(request)];
  const drafts = request.looksLikeJson ? readJson(request) : [readForm(request)];
  const query = new URLSearchParams(request.query);
  query.delete('bodySHA256');
  if (query.size === 0) return drafts;
  // Hashed in one encoding, because a signature is valid for several encodings of its query.
  query.sort();
  const queryHash = hash('sha256', query.toString()).slice(0, 32);
  return drafts.map((draft) => addQuery(draft, query, queryHash));
}

function getEventTime({ payload }: Fields): Date | undefined {
  if (RFC_2822_TIME.test(asText(payload?.Timestamp) ?? '')) return new Date(payload.Timestamp);
  return asTime(payload?.time) ?? getLatestTime([payload?.DateCreated, payload?.DateUpdated, payload?.DateRemoved]);
}

function getRank({ type }: EventFields): EventRank | undefined {
  if (/^on\w+Added$|^(message\.queued|call\.(queued|initiated))$/.test(type)) return 'created';
  return /^on\w+Removed$|^call\.(completed|busy|failed|no-answer|canceled)$/.test(type) ? 'deleted' : undefined;
}

/** Moves a stored payload's `query` back into the URL. */
function composeWithQuery(event: SampleEvent & Partial<Fields>, url: string): OutgoingRequest {
  if (!isRecord(event.payload?.query)) return composeRequest(event, url);
  const { query, ...payload } = event.payload;
  return composeRequest({ ...event, payload }, `${splitUrl(url).base}?${toForm(query).toString()}`);
}

function composeRequest(event: SampleEvent & Partial<Fields>, url: string): OutgoingRequest {
  const { id, payload } = event;
  if (Array.isArray(payload)) return jsonRequest(url, payload);
  const type: string = event.type ?? payload?.type ?? (payload ? getFormType({ payload }) : 'message.received');
  if (!FORM_TYPE.test(type)) {
    const sample = { specversion: '1.0', time: getSampleTime(event).toISOString(), data: {} };
    return jsonRequest(url, [fill(event, sample, { id: 'id', type: 'type' })]);
  }
  const [kind, status] = type.split('.');
  const fields: object = payload ?? { From: '+15005550001', To: '+15005550006' };
  if (kind === 'message') {
    const message = getFormType({ payload }) === type ? fields : { ...fields, MessageStatus: status };
    return createFormRequest(url, fill({ id }, message, { id: 'MessageSid', getCompositeId: getMessageId }));
  }
  if (CONVERSATION_TYPE.test(type)) {
    const conversation = payload ?? { ConversationSid: id ?? generateId('CH'), RetryCount: '0' };
    return createFormRequest(url, { ...conversation, EventType: type });
  }
  const call = { ...(!payload && { CallSid: id ?? generateId('CA') }), ...(status && { CallStatus: status }) };
  return createFormRequest(url, { ...fields, ...call });
}

/** Twilio's form callbacks, and the JSON batches of its Event Streams. */
export const twilioEvents: Partial<ProviderDefinition> = {
  events: readEvents,
  id: getMessageId,
  type: (fields) => (fields.payload?.specversion ? fields.payload.type : getFormType(fields)),
  orderingKey: ({ payload }) =>
    asText(payload?.MessageSid ?? payload?.CallSid ?? payload?.data?.messageSid ?? payload?.data?.callSid),
  occurredAt: getEventTime,
  rank: getRank,
  searchKeys: createSearchKeys('MessageSid', 'CallSid', 'ConversationSid', 'From', 'To'),
  // The query is part of the unique key, and events stored in format 1 do not have it.
  stableContent: createFieldOmitter('RetryCount', 'query'),
  // `CallToken` is Twilio's. The others are common names for a credential in the user's own query.
  secretFields: ['CallToken', 'token', 'access_token', 'secret', 'key', 'api_key', 'apiKey', 'auth', 'password'],
  compose: composeWithQuery,
};
