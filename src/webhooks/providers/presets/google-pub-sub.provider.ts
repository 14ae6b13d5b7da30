import { DAY } from '../../common/time.js';
import type { DownloadOptions } from '../clients/download.js';
import { createGoogleKeyLookup } from '../clients/jwt-keys.js';
import { createSearchKeys, getFirstText } from '../core/describers.js';
import { parseEmbeddedJson } from '../core/embedded-json.js';
import { asText, asTime, getValueAt, isRecord, createFieldOmitter } from '../core/fields.js';
import { decodeJwt, signJwt, verifyJwt, type Jwt } from '../core/jwt.js';
import { fill, jsonRequest, withHeaders } from '../core/outgoing.js';
import { checkTestKey, generatePemKeys, getTestKey, TEST_KEY_ID, type TestKeyOptions } from '../core/pem-keys.js';
import { defineProvider } from '../core/provider.js';
import { getFirstSecret, getSampleObjectId, getSampleTime } from '../core/samples.js';
import { missing, toUnixSeconds, createSignatureFailure } from '../core/signatures.js';
import type { EventFields, SecretSource, VerificationResult } from '../core/types.js';

export interface GooglePubSubOptions extends DownloadOptions, TestKeyOptions {
  /** Required, because Google signs the tokens of every account with the same keys. It replaces `secret`. */
  serviceAccountEmail?: SecretSource;
  /** The subscription's audience. Default: `publicUrl`, which is then required. */
  audience?: string;
}

const ISSUERS = ['https://accounts.google.com', 'accounts.google.com'];
const MAX_CLOCK_SKEW_SECONDS = 300;

/** Google Play has no type attribute. The name of a field, such as `subscriptionNotification`, is its type. */
function getEventType({ payload }: Pick<EventFields, 'payload'>): string {
  const playType =
    payload?.data?.packageName && Object.keys(payload.data).find((name) => name.endsWith('Notification'));
  return getFirstText(payload?.message?.attributes, ['eventType', 'type', 'ce-type']) ?? (playType || 'message');
}

/** For push subscriptions with authentication. The payload is the body, with `message.data` parsed as `data` if it is JSON. */
export const googlePubSub = defineProvider<GooglePubSubOptions>((options) => {
  const lookUpKey = createGoogleKeyLookup(options);

  async function verifyToken(jwt: Jwt): Promise<VerificationResult> {
    const keyId = asText(jwt.header.kid) ?? '';
    const failure = await verifyJwt(jwt, keyId === TEST_KEY_ID ? getTestKey(options) : await lookUpKey(keyId));
    return failure ?? { valid: true, signedAt: asTime(jwt.claims.iat)?.getTime() };
  }

  return {
    name: 'googlePubSub',
    credential: { option: 'serviceAccountEmail', value: options.serviceAccountEmail },
    checkOptions() {
      // The Host header is no alternative: with it, a token for any other endpoint of the account would be valid here.
      if (!options.audience && !options.publicUrl) throw new Error('audience or publicUrl is required.');
      checkTestKey(options);
    },
    signatureHeaders: ['authorization'],
    // Pub/Sub allows messages of 10 MB, which base64 makes a third larger.
    maxBodyBytes: 14 * 1024 * 1024,
    retryWindowMs: 7 * DAY,
    verify({ headers, url, receivedAt }, email) {
      const token = /^Bearer (.+)/i.exec(headers.authorization ?? '')?.[1];
      if (!token) return missing('the bearer token, which a subscription sends only if authentication is enabled,');
      const jwt = decodeJwt(token, 'RS256');
      const { iss, aud, exp, email: account, email_verified: isEmailVerified } = jwt.claims;
      if (!ISSUERS.includes(iss)) return createSignatureFailure("its token's issuer is not Google");
      if (account !== email || isEmailVerified !== true)
        return createSignatureFailure("its token's email is not in serviceAccountEmail");
      if (aud !== (options.audience || url))
        return createSignatureFailure("its token's audience is not audience or publicUrl");
      if (typeof exp !== 'number' || receivedAt / 1000 > exp + MAX_CLOCK_SKEW_SECONDS) {
        return { valid: false, reason: 'timestamp', detail: "its token has expired: check this host's clock" };
      }
      return verifyToken(jwt);
    },
    events(request) {
      const body = request.json();
      if (!isRecord(body?.message)) throw new Error('the body has no message field: turn payload unwrapping off');
      const data = parseEmbeddedJson(Buffer.from(asText(body.message.data) ?? '', 'base64').toString());
      // A message id is unique only within its topic.
      return [{ payload: { ...body, data }, idScope: asText(body.subscription) }];
    },
    id: ({ payload }) => payload?.message?.messageId,
    type: getEventType,
    orderingKey: ({ payload }) =>
      getFirstText(payload, ['message.orderingKey', 'data.subscriptionNotification.purchaseToken']),
    occurredAt: ({ payload }) => asTime(payload?.message?.publishTime),
    searchKeys: createSearchKeys(
      'message.orderingKey',
      ...['subscription', 'oneTimeProduct', 'voidedPurchase'].map((kind) => `data.${kind}Notification.purchaseToken`),
    ),
    stableContent: createFieldOmitter('deliveryAttempt'),
    compose(event, url) {
      const isEnvelope = isRecord(getValueAt(event.payload, 'message'));
      const data = Buffer.from(JSON.stringify(event.payload ?? { orderId: getSampleObjectId(event) })).toString(
        'base64',
      );
      const message = { data, publishTime: getSampleTime(event).toISOString() };
      const payload = isEnvelope ? event.payload : { message, subscription: 'projects/sample/subscriptions/sample' };
      const type = event.type === getEventType({ payload }) ? undefined : event.type;
      const body: unknown = fill(
        { id: event.id, type, payload },
        {},
        { id: 'message.messageId', type: 'message.attributes.eventType' },
      );
      return jsonRequest(url, createFieldOmitter('data')(body));
    },
    sign(request, privateKey, sentAt) {
      const email = getFirstSecret(options.serviceAccountEmail);
      if (!email) throw new Error('the serviceAccountEmail option is required.');
      const iat = Number(toUnixSeconds(sentAt));
      const claims = {
        iss: ISSUERS[0],
        aud: options.audience || request.url,
        email,
        email_verified: true,
        iat,
        exp: iat + 3600,
      };
      return withHeaders(request, { authorization: `Bearer ${signJwt(claims, 'RS256', privateKey)}` });
    },
    generateKeys: () => generatePemKeys('rsa'),
  };
});
