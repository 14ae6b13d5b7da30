import type { KeyObject } from 'node:crypto';
import { getKeyValidAt, parseCertificates, toCertifiedKey, type CertifiedKey } from '../core/certificates.js';
import { malformed, createSignatureFailure, UnverifiableRequestError } from '../core/signatures.js';
import type { EventFields, VerificationFailure } from '../core/types.js';
import { downloadText, type DownloadOptions } from './download.js';
import { KeyCache } from './key-cache.js';

/** Requires a region's name, because `sns.s3-us-west-2.amazonaws.com` is an S3 bucket. */
const SNS_ORIGIN = String.raw`^https://sns\.[a-z]{2}(-[a-z]+){1,2}-\d{1,2}\.amazonaws\.com(\.cn)?`;
const CERTIFICATE_URL = new RegExp(String.raw`${SNS_ORIGIN}/[\w-]{1,100}\.pem$`);
const SUBSCRIBE_URL = new RegExp(String.raw`${SNS_ORIGIN}/\?Action=ConfirmSubscription&`);

const CONFIRMATION_FIELDS = ['Message', 'MessageId', 'SubscribeURL', 'Timestamp', 'Token', 'TopicArn', 'Type'];
const SIGNED_FIELDS = new Map([
  ['Notification', ['Message', 'MessageId', 'Subject', 'Timestamp', 'TopicArn', 'Type']],
  ['SubscriptionConfirmation', CONFIRMATION_FIELDS],
  ['UnsubscribeConfirmation', CONFIRMATION_FIELDS],
]);

/** Returns the signed fields of `message`, in the order in which they are signed. Throws if one is missing or ambiguous. */
export function getSignedFields(message: EventFields['payload']): Record<string, string> {
  const names = SIGNED_FIELDS.get(message.Type);
  if (!names) throw new UnverifiableRequestError('it has no SNS Type: turn raw message delivery off');
  const presentNames = names.filter((name) => name !== 'Subject' || (message.Subject ?? null) !== null);
  for (const name of presentNames) {
    // Fields are joined with newlines, so a newline could move text from one field to the next.
    const isValid = typeof message[name] === 'string' && (name === 'Message' || !message[name].includes('\n'));
    if (!isValid) throw new UnverifiableRequestError(`the ${name} field is malformed`);
  }
  return Object.fromEntries(presentNames.map((name) => [name, message[name]]));
}

export function buildSignedMessage(message: unknown): Buffer {
  const lines = Object.entries(getSignedFields(message)).map(([name, value]) => `${name}\n${value}\n`);
  return Buffer.from(lines.join(''));
}

export class SnsClient {
  private readonly cache = new KeyCache<CertifiedKey>();

  constructor(private readonly options: DownloadOptions) {}

  /** The TLS connection to SNS authenticates the certificate. Rejects if SNS is unavailable. */
  async getKey(url: unknown, validAt: number): Promise<KeyObject | VerificationFailure> {
    if (typeof url !== 'string' || !CERTIFICATE_URL.test(url)) {
      return malformed('the SigningCertURL field, which must name a certificate of SNS,');
    }
    const certified = await this.cache.getKey(url, async () => {
      const pem = await downloadText(this.options, 'SNS', url, { notFoundStatuses: [400, 403, 404] });
      return pem === undefined
        ? createSignatureFailure('its certificate is unknown to SNS')
        : toCertifiedKey(parseCertificates(pem)[0]);
    });
    return getKeyValidAt(certified, validAt);
  }

  async confirmSubscription(subscribeUrl: string): Promise<void> {
    if (!SUBSCRIBE_URL.test(subscribeUrl)) throw new Error('the SubscribeURL field is not a URL of SNS');
    await downloadText(this.options, 'SNS', subscribeUrl);
  }
}
