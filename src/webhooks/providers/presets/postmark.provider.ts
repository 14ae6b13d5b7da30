import { basicAuth } from '../core/basic-auth.js';
import { createSearchKeys, getFirstText } from '../core/describers.js';
import { asTime } from '../core/fields.js';
import { fill, jsonRequest } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { getSampleObjectId, getSampleTime } from '../core/samples.js';

/** `secret` is the `username:password` in the webhook's URL. `MessageID` names the email, so the id is the body's hash. */
export const postmark = defineProvider(() => ({
  name: 'postmark',
  ...basicAuth(),
  // An inbound email includes its attachments.
  maxBodyBytes: 50 * 1024 * 1024,
  idsFromBodyHash: true,
  type: ({ payload }) => payload?.RecordType ?? 'Inbound',
  orderingKey: ({ payload }) => payload?.MessageID,
  occurredAt: ({ payload }) => asTime(getFirstText(payload, ['DeliveredAt', 'BouncedAt', 'ReceivedAt', 'ChangedAt'])),
  searchKeys: createSearchKeys('MessageID', 'Recipient', 'Email', 'From'),
  compose(event, url) {
    const sample = {
      RecordType: 'Delivery',
      MessageID: getSampleObjectId(event),
      Recipient: 'user@example.com',
      DeliveredAt: getSampleTime(event).toISOString(),
    };
    return jsonRequest(
      url,
      fill(event, sample, event.type === 'Inbound' && event.payload ? {} : { type: 'RecordType' }),
    );
  },
}));
