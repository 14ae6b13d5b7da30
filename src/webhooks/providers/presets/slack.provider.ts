import { bodyHmac } from '../core/body-hmac.js';
import { createSearchKeys } from '../core/describers.js';
import { asText, asTime, getFormFields, getValueAt, masking, createFieldOmitter } from '../core/fields.js';
import { parseJson } from '../core/json.js';
import { fill, createFormRequest, generateId, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import type { WebhookRequest } from '../core/request.js';
import { getSampleUnixTime } from '../core/samples.js';
import type { AcceptDecision, HttpResponse, EventFields, OutgoingRequest, SampleEvent } from '../core/types.js';

/** Slack would show a body to the user. */
const EMPTY_RESPONSE: HttpResponse = { status: 200 };

const INTERACTION_TYPE =
  /^(block_(actions|suggestion)|view_(submission|closed)|shortcut|message_action|interactive_message)$/;

/** Responses for `beforeAccept`. */
export const slackAnswers = {
  /** Replies to a command. Only the user sees it, unless the message has `response_type: 'in_channel'`. */
  message: (message: string | object): AcceptDecision => ({
    accept: { status: 200, json: typeof message === 'string' ? { text: message } : message },
  }),
  /** Keeps a modal open with an error under each block named. The submission is not stored. */
  errors: (errors: Record<string, string>): AcceptDecision => ({
    reject: { status: 200, json: { response_action: 'errors', errors } },
  }),
  /** Replaces a submitted modal, or puts another on top of it. */
  view: (action: 'update' | 'push', view: object): AcceptDecision => ({
    accept: { status: 200, json: { response_action: action, view } },
  }),
  /** Fills a menu. The request is not stored. */
  options: (options: readonly object[]): AcceptDecision => ({ reject: { status: 200, json: { options } } }),
};

function parsePayload(request: WebhookRequest): unknown {
  if (request.looksLikeJson) return request.json();
  const interaction = request.form().get('payload');
  return interaction === null ? getFormFields(request.form()) : parseJson(interaction);
}

function getEventType({ payload }: Pick<EventFields, 'payload'>): string | undefined {
  if (payload?.type === 'event_callback') return payload.event?.type;
  return payload?.command === undefined ? payload?.type : 'slash_command';
}

function composeRequest(event: SampleEvent, url: string): OutgoingRequest {
  const type = event.type ?? getEventType({ payload: event.payload }) ?? 'app_mention';
  if (type === 'slash_command') {
    const sample = { command: '/order', text: 'coffee', team_id: 'T1', user_id: 'U1' };
    return createFormRequest(url, fill(event, sample, { id: 'trigger_id' }));
  }
  if (INTERACTION_TYPE.test(type)) {
    const interaction: unknown = fill(event, { type, user: { id: 'U1' } }, { id: 'trigger_id', type: 'type' });
    return createFormRequest(url, { payload: JSON.stringify(interaction) });
  }
  // Any other body that Slack sends, such as a notice of rate limiting, is not a callback.
  if (getValueAt(event.payload, 'type') === type) return jsonRequest(url, event.payload);
  const sample = {
    team_id: 'T1',
    event_id: generateId('Ev'),
    event_time: getSampleUnixTime(event),
    event: { type, channel: 'C1', user: 'U1', text: 'Hello' },
  };
  return jsonRequest(url, { ...fill(event, sample, { id: 'event_id', type: 'event.type' }), type: 'event_callback' });
}

export const slack = defineProvider(() => ({
  name: 'slack',
  ...bodyHmac({
    header: 'x-slack-signature',
    prefix: 'v0=',
    timestamp: { header: 'x-slack-request-timestamp', preamble: (time) => `v0:${time}:` },
  }),
  toleranceSeconds: 300,
  unsignedHandshake(request) {
    const mayBeSslCheck = !request.looksLikeJson && request.body.includes('ssl_check=1');
    return mayBeSslCheck && request.form().get('ssl_check') === '1' ? EMPTY_RESPONSE : undefined;
  },
  handshake(request) {
    const body = request.looksLikeJson ? request.json() : undefined;
    return body?.type === 'url_verification' ? { status: 200, json: { challenge: body.challenge } } : undefined;
  },
  events: (request) => [{ payload: parsePayload(request) }],
  id: ({ payload }) => payload?.event_id ?? payload?.trigger_id,
  type: getEventType,
  orderingKey: ({ payload }) => asText(payload?.event?.channel),
  // A message's `ts` has sub-second precision.
  occurredAt: ({ payload, type }) => asTime((type === 'message' && payload?.event?.ts) || payload?.event_time),
  answers: { accepted: EMPTY_RESPONSE },
  mask: masking('token', 'response_url', 'response_urls'),
  searchKeys: createSearchKeys('event.user', 'event.channel', 'user.id', 'user_id'),
  // These describe the installations that the delivery is for, which Slack looks up for each attempt.
  stableContent: createFieldOmitter('token', 'authorizations', 'authed_users', 'authed_teams', 'event_context'),
  // Workflow steps receive a bot token and an interactivity secret.
  secretFields: ['bot_access_token', 'interactivity_pointer', 'secret'],
  compose: composeRequest,
}));
