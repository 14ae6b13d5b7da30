import { X509Certificate } from 'node:crypto';
import { withErrorPrefix } from '../../common/text.js';
import { DAY } from '../../common/time.js';
import { createAppStoreList, type AppStoreCredentials } from '../clients/app-store-history.js';
import { AppStoreCertificates, decodeNotification, getNotifiedApp } from '../clients/app-store-notification.js';
import { APPLE_ROOT_CERTIFICATE } from '../clients/ca-certificates.js';
import { createSearchKeys } from '../core/describers.js';
import { asText, asTime, createFieldOmitter, getValueAt, joinTypeParts, masking } from '../core/fields.js';
import { decodeJwt, signJwt, verifyJwt } from '../core/jwt.js';
import { fill, jsonRequest, withJson } from '../core/outgoing.js';
import { checkTestKey, generatePemKeys, getTestKey, TEST_KEY_ID, type TestKeyOptions } from '../core/pem-keys.js';
import { defineProvider } from '../core/provider.js';
import { getFirstSecret, getSampleNumericId, getSampleTime } from '../core/samples.js';
import { createSignatureFailure } from '../core/signatures.js';
import type { SecretSource } from '../core/types.js';

export interface AppStoreOptions extends TestKeyOptions {
  /** Required, because Apple signs the notifications of every app with the same key. It replaces `secret`. */
  bundleId?: SecretSource;
  /** Default: `Production`. Sandbox purchases are free, so one source never accepts both. */
  environment?: 'Production' | 'Sandbox';
  /** The app's numeric Apple ID. If set, production notifications must have it. */
  appAppleId?: number;
  /** In PEM or DER. Default: Apple Root CA - G3. */
  rootCertificates?: readonly (string | Buffer)[];
}

/** For App Store Server Notifications V2. The payload is the decoded `signedPayload`. */
export const appStore = defineProvider<AppStoreOptions, AppStoreCredentials>((options) => {
  const { environment = 'Production', appAppleId, rootCertificates = [APPLE_ROOT_CERTIFICATE] } = options;
  const parseRoots = (): X509Certificate[] => rootCertificates.map((root) => new X509Certificate(root));
  const certificates = new AppStoreCertificates(parseRoots);
  const app = { bundleId: getFirstSecret(options.bundleId), appAppleId, environment };
  return {
    name: 'appStore',
    credential: { option: 'bundleId', value: options.bundleId },
    checkOptions() {
      if (!['Production', 'Sandbox'].includes(environment))
        throw new Error('environment must be "Production" or "Sandbox".');
      withErrorPrefix('rootCertificates must be an array of certificates', parseRoots);
      checkTestKey(options);
    },
    signatureHeaders: [],
    retryWindowMs: 7 * DAY,
    verify(request, bundleId) {
      const jwt = decodeJwt(request.json().signedPayload, 'ES256');
      const notified = getNotifiedApp(jwt.claims);
      if (notified.bundleId !== bundleId) return createSignatureFailure('its bundle id is not in bundleId');
      if (notified.environment !== environment) return createSignatureFailure(`its environment is not ${environment}`);
      if (appAppleId && environment === 'Production' && asText(notified.appAppleId) !== String(appAppleId)) {
        return createSignatureFailure('its Apple ID is not appAppleId');
      }
      const key = jwt.header.kid === TEST_KEY_ID ? getTestKey(options) : certificates.getKey(jwt);
      const signedAt = asTime(jwt.claims.signedDate)?.getTime();
      return verifyJwt(jwt, key).then((failure) => failure ?? { valid: true, signedAt });
    },
    events: (request) => [{ payload: decodeNotification(request.json().signedPayload) }],
    id: ({ payload }) => payload?.notificationUUID,
    type: ({ payload }) => joinTypeParts(payload?.notificationType, payload?.subtype),
    orderingKey: ({ payload }) => payload?.data?.transactionInfo?.originalTransactionId,
    occurredAt: ({ payload }) => asTime(payload?.signedDate),
    searchKeys: createSearchKeys(
      ...['originalTransactionId', 'transactionId', 'appAccountToken'].map((name) => `data.transactionInfo.${name}`),
    ),
    stableContent: createFieldOmitter('signedDate', 'data.transactionInfo.signedDate', 'data.renewalInfo.signedDate'),
    mask: masking('signedPayload'),
    poll: createAppStoreList(options.reconcile, options.bundleId, environment),
    compose(event, url) {
      if (getValueAt(event.payload, 'signedPayload')) return jsonRequest(url, event.payload);
      const transactionInfo = { originalTransactionId: String(getSampleNumericId(event)), productId: 'monthly' };
      const sample = {
        notificationType: 'DID_RENEW',
        signedDate: getSampleTime(event).getTime(),
        data: { transactionInfo },
      };
      const [type, subtype] = event.type?.split('.') ?? [];
      const notification = fill({ ...event, type }, sample, { id: 'notificationUUID', type: 'notificationType' });
      return jsonRequest(url, type ? { ...notification, subtype } : notification);
    },
    sign: (request, privateKey) =>
      withJson(request, (body) => {
        const claims = body.signedPayload ? decodeNotification(body.signedPayload) : body;
        const hasApp = getNotifiedApp(claims).bundleId !== undefined;
        if (!hasApp && !app.bundleId) throw new Error('the bundleId option is required.');
        const data = hasApp ? claims.data : { ...app, ...claims.data };
        return { signedPayload: signJwt({ ...claims, data }, 'ES256', privateKey) };
      }),
    generateKeys: () => generatePemKeys('ec'),
  };
});
