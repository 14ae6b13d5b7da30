import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, parseLocalTime, getValueAt, masking } from '../core/fields.js';
import { createEd25519Format, createPublicKeyScheme, type PublicKeyOptions } from '../core/keys.js';
import { fill, generateId, jsonRequest, SAMPLE_TIME } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId } from '../core/samples.js';
import type { AcceptDecision, HttpResponse, EventFields } from '../core/types.js';

const keys = createEd25519Format('hex');

const [COMPONENT, AUTOCOMPLETE] = [3, 4];
const EPHEMERAL_FLAG = 64;

/** Discord requires a content type even without a body. */
const EMPTY_RESPONSE: HttpResponse = { status: 204, headers: { 'content-type': 'application/json' } };

const createCallbackResponse = (type: number, data?: object): HttpResponse => ({ status: 200, json: { type, data } });

/** Responses to interactions, for `beforeAccept`. */
export const discordAnswers = {
  message: (message: string | object): AcceptDecision => ({
    accept: createCallbackResponse(4, typeof message === 'string' ? { content: message } : message),
  }),
  /** Shows "thinking" until a handler edits the response. */
  defer: ({ ephemeral = false } = {}): AcceptDecision => ({
    accept: createCallbackResponse(5, ephemeral ? { flags: EPHEMERAL_FLAG } : undefined),
  }),
  /** Edits the message that the component is on. */
  update: (message: object): AcceptDecision => ({ accept: createCallbackResponse(7, message) }),
  /** Suggests values. The request is not stored. */
  choices: (choices: readonly object[]): AcceptDecision => ({ reject: createCallbackResponse(8, { choices }) }),
  modal: (modal: object): AcceptDecision => ({ accept: createCallbackResponse(9, modal) }),
};

// Webhook events and interactions share the scheme, and `type` 1 means something else in each.
const isInteraction = (body: EventFields['payload']): boolean => typeof body?.type === 'number' && body.type >= 2;

export const discord = defineProvider<PublicKeyOptions>((options) => ({
  name: 'discord',
  ...createPublicKeyScheme(options, {
    keys,
    header: 'x-signature-ed25519',
    encoding: 'hex',
    timeHeader: 'x-signature-timestamp',
  }),
  handshake(request) {
    const { type, event } = request.json();
    if (type === 0) return EMPTY_RESPONSE;
    return type === 1 && !event ? createCallbackResponse(1) : undefined;
  },
  id: ({ payload }) => (isInteraction(payload) ? payload.id : undefined),
  type: ({ payload }) => (isInteraction(payload) ? `interaction.${payload.type}` : payload?.event?.type),
  orderingKey: ({ payload }) => asText(payload?.event?.data?.id ?? payload?.event?.data?.user?.id),
  occurredAt: ({ payload }) => parseLocalTime('Z', payload?.event?.timestamp),
  answers: {
    accepted(request) {
      const body = request.json();
      if (!isInteraction(body)) return EMPTY_RESPONSE;
      // Autocomplete has no deferred response.
      return body.type === AUTOCOMPLETE
        ? createCallbackResponse(8, { choices: [] })
        : createCallbackResponse(body.type === COMPONENT ? 6 : 5);
    },
  },
  mask: masking('token'),
  rank: getRankFromType,
  searchKeys: createSearchKeys('member.user.id', 'user.id', 'event.data.user_id', 'event.data.user.id'),

  compose(event, url) {
    const type = event.type ?? asText(getValueAt(event.payload, 'event.type'));
    if (type === undefined || type.startsWith('interaction.')) {
      const sample = { type: 2, application_id: '1', token: getSampleObjectId(event), data: { name: 'order' } };
      const interaction = fill({ ...event, type: undefined }, sample, { id: 'id', type: 'type' });
      return jsonRequest(url, type ? { ...interaction, type: Number(type.split('.')[1]) } : interaction);
    }
    const sample = {
      version: 1,
      event: { timestamp: SAMPLE_TIME.toISOString(), data: { id: event.id ?? generateId() } },
    };
    return jsonRequest(url, { ...fill(event, sample, { type: 'event.type' }), type: 1 });
  },
}));
