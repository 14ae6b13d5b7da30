import { randomUUID, sign } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { withErrorPrefix } from '../../common/text.js';
import { parseCertificates } from '../core/certificates.js';
import { createSearchKeys, getRankFromType } from '../core/describers.js';
import { asText, asTime, createFieldOmitter } from '../core/fields.js';
import { decodeExactly, verifySignature } from '../core/keys.js';
import { fill, jsonRequest, withHeaders } from '../core/outgoing.js';
import { generatePemKeys, readPemKey } from '../core/pem-keys.js';
import { defineProvider } from '../core/provider.js';
import { getFirstSecret, getSampleObjectId, getSampleTime } from '../core/samples.js';
import { malformed, createMismatchFailure, missing } from '../core/signatures.js';
import type { SecretSource } from '../core/types.js';
import { PaypalCertificates, type PaypalCertificateOptions } from '../clients/paypal-certificates.js';
import { createPaypalList, type PaypalCredentials } from '../clients/paypal-events.js';

export interface PaypalOptions extends PaypalCertificateOptions {
  /** The id that PayPal assigned to the webhook. It replaces `secret`. */
  webhookId?: SecretSource;
}

const ID_HEADER = 'paypal-transmission-id';
const TIME_HEADER = 'paypal-transmission-time';
const SIGNATURE_HEADER = 'paypal-transmission-sig';
const CERTIFICATE_HEADER = 'paypal-cert-url';
const ALGORITHM_HEADER = 'paypal-auth-algo';

/** The certificate URL of sample requests. It is never downloaded, so it is valid only if `certificates` has it. */
export const TEST_CERTIFICATE_URL = 'https://api.sandbox.paypal.com/test';

const buildSignedBytes = (id: string, time: string, webhookId: string, body: Buffer): Buffer =>
  Buffer.from(`${id}|${time}|${webhookId}|${crc32(body)}`);

export const paypal = defineProvider<PaypalOptions, PaypalCredentials>((options) => {
  const certificates = new PaypalCertificates(options);
  const signingWebhookId = getFirstSecret(options.webhookId) ?? '';
  return {
    name: 'paypal',
    credential: { option: 'webhookId', value: options.webhookId },
    checkCredential(webhookId) {
      if (!/^[\w-]+$/.test(webhookId)) throw new Error("webhookId must be the webhook's id, as PayPal shows it.");
    },
    checkOptions() {
      withErrorPrefix('caCertificates must be an array of PEM', () => options.caCertificates?.map(parseCertificates));
      for (const [url, pem] of Object.entries(options.certificates ?? {})) {
        withErrorPrefix(`certificates["${url}"] must be PEM`, () => readPemKey(pem));
      }
    },
    signatureHeaders: [SIGNATURE_HEADER],
    async verify({ headers, body, receivedAt }, webhookId) {
      const missingHeader = [SIGNATURE_HEADER, ID_HEADER, TIME_HEADER, CERTIFICATE_HEADER, ALGORITHM_HEADER].find(
        (name) => !headers[name],
      );
      if (missingHeader) return missing(`the ${missingHeader} header`);
      const {
        [ID_HEADER]: id = '',
        [TIME_HEADER]: time = '',
        [SIGNATURE_HEADER]: encodedSignature = '',
        [CERTIFICATE_HEADER]: url = '',
      } = headers;
      if (headers[ALGORITHM_HEADER] !== 'SHA256withRSA')
        return malformed(`the ${ALGORITHM_HEADER} header, which must be SHA256withRSA,`);
      const signature = decodeExactly(encodedSignature, 'base64');
      const signedAt = asTime(time)?.getTime();
      if (!signature || !signedAt) return malformed(`the ${signature ? TIME_HEADER : SIGNATURE_HEADER} header`);

      const key = await certificates.getKey(url, receivedAt);
      if ('valid' in key) return key;
      if (!(await verifySignature('sha256', buildSignedBytes(id, time, webhookId, body), key, signature))) {
        return createMismatchFailure("check that webhookId is this webhook's, and that no proxy rewrites the request");
      }
      // Only a CRC-32 of the body is signed, and a collision is easy to construct.
      return { valid: true, signedAt, singleUse: { token: `${webhookId}|${id}` } };
    },
    id: ({ payload }) => payload?.id,
    type: ({ payload }) => payload?.event_type,
    orderingKey: ({ payload }) => asText(payload?.resource?.id),
    occurredAt: ({ payload }) => asTime(payload?.create_time),
    rank: getRankFromType,
    searchKeys: createSearchKeys(
      ...['id', 'custom_id', 'invoice_id', 'billing_agreement_id', 'supplementary_data.related_ids.order_id'].map(
        (name) => `resource.${name}`,
      ),
    ),
    // These describe the delivery, not the event.
    stableContent: createFieldOmitter('links', 'status', 'transmissions'),
    poll: createPaypalList(options.reconcile),
    compose(event, url) {
      const resource = {
        id: getSampleObjectId(event),
        status: 'COMPLETED',
        amount: { value: '20.00', currency_code: 'USD' },
      };
      const sample = {
        event_type: 'PAYMENT.CAPTURE.COMPLETED',
        create_time: getSampleTime(event).toISOString(),
        resource,
      };
      return jsonRequest(url, fill(event, sample, { id: 'id', type: 'event_type' }));
    },
    sign(request, privateKey, sentAt) {
      const [id, time] = [randomUUID(), sentAt.toISOString().replace(/\.\d+/, '')];
      return withHeaders(request, {
        [ID_HEADER]: id,
        [TIME_HEADER]: time,
        [SIGNATURE_HEADER]: sign(
          'sha256',
          buildSignedBytes(id, time, signingWebhookId, request.body),
          privateKey,
        ).toString('base64'),
        [CERTIFICATE_HEADER]: TEST_CERTIFICATE_URL,
        [ALGORITHM_HEADER]: 'SHA256withRSA',
      });
    },
    generateKeys: () => generatePemKeys('rsa'),
  };
});
