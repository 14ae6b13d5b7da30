import { createPrivateKey, createPublicKey, generateKeyPairSync } from 'node:crypto';
import { createSearchKeys } from '../core/describers.js';
import { asText, asTime } from '../core/fields.js';
import { cacheKeys, createPublicKeyScheme, type KeyFormat, type PublicKeyOptions } from '../core/keys.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleUnixTime } from '../core/samples.js';

/** SendGrid shows its key as bare base64, which is PEM without the first and last lines. */
const decodeDer = (text: string): Buffer => Buffer.from(text.replace(/-----[A-Z ]+-----/g, ''), 'base64');

const keys: KeyFormat = {
  hash: 'sha256',
  readPublic: cacheKeys((text) => {
    try {
      return createPublicKey({ key: decodeDer(text), format: 'der', type: 'spki' });
    } catch {
      throw new Error('publicKey must be the verification key as SendGrid shows it, or PEM.');
    }
  }),
  readPrivate: (text) =>
    createPrivateKey(text.includes('-----') ? text : { key: decodeDer(text), format: 'der', type: 'pkcs8' }),
  generate() {
    const { publicKey, privateKey } = generateKeyPairSync('ec', {
      namedCurve: 'P-256',
      publicKeyEncoding: { format: 'der', type: 'spki' },
      privateKeyEncoding: { format: 'der', type: 'pkcs8' },
    });
    return { publicKey: publicKey.toString('base64'), privateKey: privateKey.toString('base64') };
  },
};

export const sendgrid = defineProvider<PublicKeyOptions>((options) => ({
  name: 'sendgrid',
  ...createPublicKeyScheme(options, {
    keys,
    header: 'x-twilio-email-event-webhook-signature',
    encoding: 'base64',
    timeHeader: 'x-twilio-email-event-webhook-timestamp',
  }),
  events: (request) => request.batch(),
  id: ({ payload }) => payload?.sg_event_id,
  type: ({ payload }) => payload?.event,
  orderingKey: ({ payload }) => asText(payload?.sg_message_id),
  occurredAt: ({ payload }) => asTime(payload?.timestamp),
  searchKeys: createSearchKeys('email', 'sg_message_id'),

  compose(event, url) {
    if (Array.isArray(event.payload)) return jsonRequest(url, event.payload);
    const timestamp = getSampleUnixTime(event);
    const sample = {
      event: 'delivered',
      email: 'user@example.com',
      sg_message_id: getSampleObjectId(event),
      timestamp,
    };
    return jsonRequest(url, [fill(event, sample, { id: 'sg_event_id', type: 'event' })]);
  },
}));
