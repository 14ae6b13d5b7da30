import { createSearchKeys, getFirstText } from '../core/describers.js';
import { asTime, getValueAt, isRecord } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { plainToken } from '../core/plain-token.js';
import { defineProvider } from '../core/provider.js';
import { getSampleNumericId, getSampleUnixTime } from '../core/samples.js';
import type { EventFields } from '../core/types.js';

/** An update has `update_id` and one other field, whose name is the type. */
const getUpdateType = (payload: unknown): string | undefined =>
  isRecord(payload) ? Object.keys(payload).find((name) => name !== 'update_id') : undefined;

const getContent = ({ payload }: Pick<EventFields, 'payload'>): EventFields['payload'] =>
  getValueAt(payload, getUpdateType(payload) ?? '');

const getSearchKeys = createSearchKeys('chat.id', 'from.id', 'successful_payment.telegram_payment_charge_id');

/** `secret` is the `secret_token` of `setWebhook`. Update ids are per bot, so each bot needs its own source or tenant. */
export const telegram = defineProvider(() => ({
  name: 'telegram',
  ...plainToken('x-telegram-bot-api-secret-token'),
  checkCredential(secret) {
    if (!/^[\w-]{1,256}$/.test(secret)) {
      throw new Error('secret must be the secret_token of setWebhook: 1 to 256 letters, digits, "_" or "-".');
    }
  },
  id: ({ payload }) => payload?.update_id,
  type: ({ payload }) => getUpdateType(payload),
  // A user's id is also the id of their private chat with the bot.
  orderingKey: (fields) => getFirstText(getContent(fields), ['chat.id', 'message.chat.id', 'from.id']),
  occurredAt: (fields) => asTime(getFirstText(getContent(fields), ['edit_date', 'date'])),
  searchKeys: (fields) => getSearchKeys({ payload: getContent(fields) }),
  // Telegram reads a JSON response as a call of a Bot API method.
  answers: { accepted: { status: 200 } },
  compose(event, url) {
    const date = getSampleUnixTime(event);
    const content = { message_id: 1, date, chat: { id: 1, type: 'private' }, text: 'Hello' };
    const sample = { update_id: getSampleNumericId(event), [event.type ?? 'message']: content };
    return jsonRequest(url, fill(event, sample, { id: 'update_id' }));
  },
}));
