import { sign } from 'node:crypto';
import type { DownloadOptions } from '../clients/download.js';
import { buildSignedMessage, getSignedFields, SnsClient } from '../clients/sns-message.js';
import { createSearchKeys, getFirstText } from '../core/describers.js';
import { parseEmbeddedJson } from '../core/embedded-json.js';
import { asTime, getValueAt, masking, createFieldOmitter, withValueAt } from '../core/fields.js';
import { decodeExactly, verifySignature } from '../core/keys.js';
import { fill, jsonRequest, withJson } from '../core/outgoing.js';
import { checkTestKey, generatePemKeys, getTestKey, TEST_KEY_ID, type TestKeyOptions } from '../core/pem-keys.js';
import { defineProvider } from '../core/provider.js';
import { getFirstSecret, getSampleObjectId, getSampleTime } from '../core/samples.js';
import { malformed, createSignatureFailure } from '../core/signatures.js';
import type { EventFields, SecretSource, VerificationResult } from '../core/types.js';

export interface AwsSnsOptions extends DownloadOptions, TestKeyOptions {
  /** Required, because SNS signs the messages of every account with the same key. It replaces `secret`. */
  topicArn?: SecretSource;
}

const HASHES = new Map([
  ['1', 'sha1'],
  ['2', 'sha256'],
]);

/** The payload has the signed fields, `Message` parsed as `data` if it is JSON, and the attributes under `unverified`. */
export const awsSns = defineProvider<AwsSnsOptions>((options) => {
  const client = new SnsClient(options);

  async function verifyMessage(
    url: unknown,
    hash: string,
    signed: Buffer,
    signature: Buffer,
    receivedAt: number,
  ): Promise<VerificationResult> {
    const key = url === TEST_KEY_ID ? getTestKey(options) : await client.getKey(url, receivedAt);
    if ('valid' in key) return key;
    const isValid = await verifySignature(hash, signed, key, signature);
    return isValid ? { valid: true } : createSignatureFailure('its signature does not match the certificate');
  }

  return {
    name: 'awsSns',
    credential: { option: 'topicArn', value: options.topicArn },
    checkCredential(topicArn) {
      if (!/^arn:aws[\w-]*:sns:[\w-]+:\d+:[\w.-]+$/.test(topicArn)) {
        throw new Error('topicArn must be the ARN of a topic, such as arn:aws:sns:us-east-1:123456789012:orders.');
      }
    },
    checkOptions: () => checkTestKey(options),
    signatureHeaders: [],
    verify(request, _topicArn, topicArns) {
      const message = request.json();
      const signed = buildSignedMessage(message);
      if (!topicArns.includes(message.TopicArn)) return createSignatureFailure('its topic is not in topicArn');
      const hash = HASHES.get(message.SignatureVersion);
      const signature = decodeExactly(message.Signature, 'base64');
      if (!hash || !signature) return malformed(`the ${hash ? 'Signature' : 'SignatureVersion'} field`);
      const signedAt = asTime(message.Timestamp)?.getTime();
      return verifyMessage(message.SigningCertURL, hash, signed, signature, request.receivedAt).then((result) =>
        result.valid ? { ...result, signedAt } : result,
      );
    },
    async handshake(request) {
      if (request.json().Type !== 'SubscriptionConfirmation') return undefined;
      await client.confirmSubscription(request.json().SubscribeURL);
      return { status: 200 };
    },
    events(request) {
      const { SubscribeURL: _url, Token: _token, ...fields } = getSignedFields(request.json());
      const { MessageAttributes } = request.json();
      const unverified = MessageAttributes && { MessageAttributes };
      return [{ payload: { ...fields, data: parseEmbeddedJson(fields.Message), unverified } }];
    },
    id: ({ payload }) => payload?.MessageId,
    // The names that SES and EventBridge use.
    type: ({ payload }) =>
      getFirstText(payload?.data, ['eventType', 'notificationType', 'detail-type', 'type']) ?? payload?.Type,
    orderingKey: ({ payload }) => payload?.data?.mail?.messageId,
    occurredAt: ({ payload }) => asTime(payload?.Timestamp),
    searchKeys: createSearchKeys('data.mail.messageId'),
    stableContent: createFieldOmitter('unverified'),
    mask: masking('Signature', 'Token', 'SubscribeURL', 'UnsubscribeURL'),
    compose(event, url) {
      const isEnvelope = typeof getValueAt(event.payload, 'Message') === 'string';
      const type = event.type === 'Notification' ? undefined : event.type;
      const content = withValueAt(event.payload ?? { orderId: getSampleObjectId(event) }, 'type', type);
      const fields = isEnvelope ? (event.payload as object) : { Message: JSON.stringify(content) };
      const { data: _data, unverified, ...message } = fields as EventFields['payload'];
      const defaults = { Type: 'Notification', Timestamp: getSampleTime(event).toISOString(), ...unverified };
      return jsonRequest(url, fill({ id: event.id }, { ...defaults, ...message }, { id: 'MessageId' }));
    },
    sign: (request, privateKey) =>
      withJson(request, (body) => {
        const message = { TopicArn: getFirstSecret(options.topicArn), ...body };
        if (!message.TopicArn) throw new Error('the topicArn option is required.');
        const signature = sign('sha256', buildSignedMessage(message), privateKey).toString('base64');
        return { ...message, SignatureVersion: '2', SigningCertURL: TEST_KEY_ID, Signature: signature };
      }),
    generateKeys: () => generatePemKeys('rsa'),
  };
});
