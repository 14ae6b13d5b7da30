import { DAY } from '../../common/time.js';
import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys } from '../core/describers.js';
import { asText, asTime, getValueAt, joinKeyParts, createFieldOmitter } from '../core/fields.js';
import { fill, generateId, jsonRequest, SAMPLE_TIME } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import type { WebhookRequest } from '../core/request.js';
import { malformed, missing, safeEqual, toUnixSeconds } from '../core/signatures.js';
import type { HttpResponse, EventDraft, EventFields, VerificationFailure, SampleEvent } from '../core/types.js';

export interface MetaOptions {
  /** The token that Meta sends in its URL verification request. */
  verifyToken?: string;
}

type BodyPart = EventFields['payload'];

const toArray = (value: unknown): BodyPart[] => (Array.isArray(value) ? value : []);

/** A group message has one status of each kind for each participant. */
const getParticipantId = (status: BodyPart): string | undefined =>
  asText(status?.recipient_participant_id) ??
  asText(status?.participant_recipient_id) ??
  asText(status?.recipient_participant_user_id);

function appendParticipantId(key: string | undefined, status: BodyPart): string | undefined {
  const participantId = getParticipantId(status);
  return key && participantId ? `${key}:${participantId}` : key;
}

const getBaseStatusId = (status: BodyPart): string | undefined =>
  joinKeyParts(status?.id, [status?.id, status?.status]);

const getStatusId = ({ payload }: Pick<EventFields, 'payload'>): string | undefined =>
  appendParticipantId(getBaseStatusId(payload), payload);

/** A sender who hides the phone number has only a `user_id`, so an empty value must match nothing. */
function createContactLookup(contacts: BodyPart[]): (message: BodyPart) => BodyPart {
  const indexBy = (field: string): Map<unknown, BodyPart> =>
    new Map(contacts.filter((contact) => asText(contact?.[field])).map((contact) => [contact[field], contact]));
  const [byUserId, byPhoneNumber] = [indexBy('user_id'), indexBy('wa_id')];
  return (message) => byUserId.get(message?.from_user_id) ?? byPhoneNumber.get(message?.from);
}

/** A `history` change repeats old messages, which must neither reach `message.*` handlers nor take a live message's id. */
function createMessageDraft(payload: BodyPart, isHistory: boolean): EventDraft {
  const [id, messageType] = [asText(payload.id), asText(payload.type) ?? 'unknown'];
  if (!isHistory) return { payload, id, type: `message.${messageType}` };
  const draft = { payload, type: `history.${messageType}` };
  return id === undefined ? draft : { ...draft, id: `history:${id}`, formerIdentity: { id } };
}

function createStatusDraft(payload: BodyPart): EventDraft {
  const [id, formerId] = [getStatusId({ payload }), getBaseStatusId(payload)];
  const type = `status.${asText(payload.status) ?? 'unknown'}`;
  return { payload, id, type, formerIdentity: id === formerId ? undefined : { id: formerId } };
}

/** Copies the change's `metadata` into each message and status, and the sender's contact into each message. */
function readChange(entry: BodyPart, change: BodyPart, position: string): EventDraft[] {
  const { metadata, contacts, messages, statuses } = change?.value ?? {};
  const findContact = createContactLookup(toArray(contacts));
  const drafts = [
    ...toArray(messages).map((message) =>
      createMessageDraft({ ...message, metadata, contact: findContact(message) }, change.field === 'history'),
    ),
    ...toArray(statuses).map((status) => createStatusDraft({ ...status, metadata })),
  ].map((draft, index) => ({ ...draft, position: `${position}:${index}` }));
  if (drafts.length > 0) return drafts;
  return [{ payload: { ...change, entry: { id: entry.id, time: entry.time } }, type: asText(change?.field), position }];
}

/** An entry without changes, such as a Messenger entry, is one event whose type is the body's `object`. */
function readEvents(request: WebhookRequest): EventDraft[] {
  const body: BodyPart = request.json();
  const type = asText(body?.object);
  const drafts = toArray(body?.entry).flatMap((entry, index): EventDraft[] =>
    toArray(entry?.changes).length === 0
      ? [{ payload: entry, type, position: index }]
      : toArray(entry.changes).flatMap((change, changeIndex) => readChange(entry, change, `${index}:${changeIndex}`)),
  );
  return drafts.length > 0 ? drafts : [{ payload: body, type }];
}

function createHandshakeResponse(
  request: WebhookRequest,
  verifyToken: string | undefined,
): HttpResponse | VerificationFailure {
  const query = request.form();
  const [token, challenge] = [query.get('hub.verify_token'), query.get('hub.challenge')];
  if (query.get('hub.mode') !== 'subscribe' || !token || !challenge) return missing('a hub parameter of the URL check');
  if (!verifyToken) return missing('the verifyToken option, which the URL check needs,');
  if (safeEqual(token, verifyToken)) return { status: 200, body: challenge };
  return { valid: false, reason: 'signature', detail: "its hub.verify_token is not the source's verifyToken" };
}

function createSampleBody({ id, type = 'message.text', payload }: SampleEvent): unknown {
  if (Array.isArray(getValueAt(payload, 'entry'))) return payload;
  if (getValueAt(payload, 'messaging')) return { object: type, entry: [payload] };
  const [kind, name] = type.split('.');
  const timestamp = toUnixSeconds(SAMPLE_TIME);
  const wrapChange = (change: object, entry: object = { id: '1' }): object => ({
    object: 'whatsapp_business_account',
    entry: [{ ...entry, changes: [change] }],
  });
  const isHistory = kind === 'history' && name !== undefined;
  const isMessage = kind === 'message' || isHistory;
  if (!isMessage && kind !== 'status') {
    const { entry, ...change }: BodyPart = payload ?? { value: { id: id ?? generateId() } };
    return wrapChange({ ...change, field: type }, entry);
  }
  const event = { id: isHistory ? id?.replace(/^history:/, '') : id, type: name, payload };
  const {
    metadata = { phone_number_id: '1' },
    contact,
    ...item
  } = isMessage
    ? fill(event, { from: '15550000001', timestamp, text: { body: 'Hello' } }, { id: 'id', type: 'type' })
    : fill(
        event,
        { recipient_id: '15550000001', timestamp },
        { id: 'id', type: 'status', getCompositeId: getStatusId },
      );
  const items = isMessage ? { messages: [item], contacts: contact && [contact] } : { statuses: [item] };
  return wrapChange({
    field: isHistory ? 'history' : 'messages',
    value: { messaging_product: 'whatsapp', metadata, ...items },
  });
}

const scheme = bodyHmac({ header: 'x-hub-signature-256', prefix: 'sha256=' });

export const meta = defineProvider<MetaOptions>((options) => ({
  name: 'meta',
  methods: ['POST', 'GET'],
  ...scheme,
  checkOptions() {
    if ('verifyToken' in options && !(typeof options.verifyToken === 'string' && options.verifyToken !== '')) {
      throw new Error('verifyToken is empty or undefined. Is its environment variable set?');
    }
  },
  retryWindowMs: 7 * DAY,
  // A GET is valid only as the handshake below. Its query is unsigned, so it must not create an event.
  verify: (request, secret) => (request.method === 'POST' ? scheme.verify(request, secret) : malformed('the query')),
  unsignedHandshake(request, secrets) {
    return request.method === 'GET' && secrets.length > 0
      ? createHandshakeResponse(request, options.verifyToken)
      : undefined;
  },
  events: readEvents,
  orderingKey: ({ payload, type }) =>
    /^(message|status|history)\./.test(type) ? appendParticipantId(asText(payload?.id), payload) : undefined,
  occurredAt: ({ payload }) => asTime(payload?.timestamp ?? payload?.entry?.time ?? payload?.time),
  searchKeys: createSearchKeys('from', 'from_user_id', 'recipient_id', 'recipient_user_id'),
  // The contact is the sender's current profile, and a media URL expires.
  stableContent: createFieldOmitter(
    'contact',
    ...['audio', 'document', 'image', 'sticker', 'video'].map((type) => `${type}.url`),
  ),
  compose: (event, url) => jsonRequest(url, createSampleBody(event)),
}));
