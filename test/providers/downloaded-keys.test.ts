// The presets whose keys are downloaded or certified. Every download goes to a function; no test opens a connection to a URL named here.
import { createPublicKey, createSign, hash, X509Certificate } from 'node:crypto';
import https from 'node:https';
import { Readable } from 'node:stream';
import { promisify } from 'node:util';
import { Environment, SignedDataVerifier } from '@apple/app-store-server-library';
import { jest } from '@jest/globals';
import { OAuth2Client } from 'google-auth-library';
import MessageValidator from 'sns-validator';
import { APPLE_ROOT_CERTIFICATE } from '../../src/webhooks/providers/clients/ca-certificates.js';
import { checkProvider } from '../../src/webhooks/providers/core/check-provider.js';
import { generatePemKeys } from '../../src/webhooks/providers/core/pem-keys.js';
import { appStore, awsSns, googlePubSub, plaid } from '../../src/webhooks/providers/index.js';
import { SECRET } from '../support/app.js';
import { advanceMonotonicClock, createJwt, issueCertificate } from './certificate-support.js';
import { createRawRequest, createSender, getSourceUrl, ORIGIN, Sender, SERVICE_ACCOUNT, TOPIC_ARN } from './support.js';

const rsaKeys = generatePemKeys('rsa');
const ecKeys = generatePemKeys('ec');
const toJwk = (publicKey: string, fields: object) => ({
  ...createPublicKey(publicKey).export({ format: 'jwk' }),
  ...fields,
});
const getUnixTime = () => Math.floor(Date.now() / 1000);
const expectRejection = (result, detail: RegExp) =>
  expect(result).toMatchObject({ valid: false, detail: expect.stringMatching(detail) });

function createSource(factory, options: object, respond: (url: string, init) => Response = () => Response.error()) {
  const fetch = jest.fn(async (url: string, init) => respond(url, init));
  const sender = new Sender('source', factory({ ...options, fetch }), '');
  checkProvider(sender.provider);
  return { sender, fetch };
}

afterEach(() => jest.restoreAllMocks());

test.each([
  [awsSns({}), /^topicArn is empty/],
  [awsSns({ topicArn: 'orders' }), /^topicArn must be the ARN/],
  [appStore({}), /^bundleId is empty/],
  [appStore({ bundleId: 'a', environment: 'Xcode' as any }), /^environment must be/],
  [googlePubSub({ audience: ORIGIN }), /^serviceAccountEmail is empty/],
  [googlePubSub({ serviceAccountEmail: SERVICE_ACCOUNT }), /^audience or publicUrl is required/],
  [plaid({ secret: SECRET }), /^clientId is empty/],
  [plaid({ secret: SECRET, clientId: 'a', testPublicKey: 'junk' }), /^testPublicKey must be PEM/],
])('options that would accept any account, or none, fail at startup (%#)', (provider, message) => {
  expect(() => checkProvider(provider)).toThrow(message);
});

test.each(['appStore', 'awsSns', 'googlePubSub', 'plaid'])(
  '%s rejects a test key unless it is configured',
  async (scheme) => {
    const sender = createSender(scheme, { testPublicKey: undefined });
    expectRejection(await sender.verify(sender.signed()), /testPublicKey is not set/);
  },
);

describe('awsSns', () => {
  const certificate = issueCertificate({ name: 'sns.amazonaws.com', privateKey: rsaKeys.privateKey });
  const SNS = 'https://sns.us-east-1.amazonaws.com';
  const CONFIRMATION = {
    Type: 'SubscriptionConfirmation',
    Token: 't0ken',
    SubscribeURL: `${SNS}/?Action=ConfirmSubscription&Token=t0ken`,
  };
  const createSns = (confirmationStatus = 200) =>
    createSource(awsSns, { topicArn: [`${TOPIC_ARN}-other`, TOPIC_ARN] }, (url) =>
      url.endsWith('.pem') ? new Response(certificate.pem) : new Response('', { status: confirmationStatus }),
    );

  function createMessage(fields: any = {}) {
    const signed = {
      Type: 'Notification',
      MessageId: 'm1',
      TopicArn: TOPIC_ARN,
      Timestamp: '2026-01-01T00:00:00.000Z',
      Message: 'Cà phê\n☕',
      ...fields,
    };
    const {
      SignatureVersion = '1',
      SigningCertURL = `${SNS}/SimpleNotificationService-1.pem`,
      ...signedFields
    } = signed;
    const signer = createSign(SignatureVersion === '1' ? 'sha1' : 'sha256');
    for (const name of Object.keys(signedFields).sort()) signer.update(`${name}\n${signedFields[name]}\n`);
    return { ...signed, SignatureVersion, SigningCertURL, Signature: signer.sign(rsaKeys.privateKey, 'base64') };
  }
  const toRequest = (message: object) => createRawRequest(getSourceUrl('source'), message);

  test.each([{}, { SignatureVersion: '2', Subject: 'Hello' }, CONFIRMATION])(
    'accepts %j, as sns-validator does',
    async (fields) => {
      jest.spyOn(https, 'get').mockImplementation(((_url, onResponse) => {
        onResponse(Object.assign(Readable.from([Buffer.from(certificate.pem)]), { statusCode: 200 }));
        return { on() {}, setTimeout() {} };
      }) as any);
      const validator = new MessageValidator();
      const message = createMessage(fields);
      expect(await promisify(validator.validate).call(validator, message)).toMatchObject({ MessageId: 'm1' });
      expect(await createSns().sender.verify(toRequest(message))).toMatchObject({ valid: true });
    },
  );

  test.each([
    [{ TopicArn: 'arn:aws:sns:us-east-1:999999999999:orders' }, /topic is not in topicArn/],
    [{ ...CONFIRMATION, TopicArn: 'arn:aws:sns:us-east-1:999999999999:orders' }, /topic is not in topicArn/],
    [{ SigningCertURL: 'https://sns.s3-us-west-2.amazonaws.com/a.pem' }, /SigningCertURL/],
    [{ SigningCertURL: `${SNS}.other.example/a.pem` }, /SigningCertURL/],
    [{ SigningCertURL: `${SNS}/a.pem?again` }, /SigningCertURL/],
    [{ SigningCertURL: 'http://sns.us-east-1.amazonaws.com/a.pem' }, /SigningCertURL/],
    [{ Subject: 'a\nMessageId\nm2' }, /Subject field/],
  ])('rejects %j without a download', async (fields, detail) => {
    const { sender, fetch } = createSns();
    expectRejection(await sender.verify(toRequest(createMessage(fields))), detail);
    expect(fetch).not.toHaveBeenCalled();
  });

  test('confirms a subscription only if it is signed, and throws if the confirmation fails', async () => {
    const { sender, fetch } = createSns();
    const message = createMessage(CONFIRMATION);
    expectRejection(await sender.verify(toRequest({ ...message, Token: 'other' })), /does not match/);
    expect(await sender.verify(toRequest(message))).toMatchObject({ handshake: { status: 200 } });
    expect(fetch.mock.calls.map(([url]) => url)).toEqual([message.SigningCertURL, message.SubscribeURL]);
    await expect(createSns(500).sender.verify(toRequest(message))).rejects.toThrow(
      /^SNS responded with status 500 to a request for \/$/,
    );
    const foreign = createMessage({
      ...CONFIRMATION,
      SubscribeURL: 'https://other.example/?Action=ConfirmSubscription&',
    });
    await expect(sender.verify(toRequest(foreign))).rejects.toThrow(/not a URL of SNS/);
    expect(fetch).toHaveBeenCalledTimes(2);
  });

  test('reads an SES event from the signed fields only', () => {
    const data = { eventType: 'Bounce', mail: { messageId: 'mail1' } };
    const unsigned = { MessageAttributes: { a: { Value: '1' } }, UnsubscribeURL: 'u', data: { eventType: 'Forged' } };
    const [event] = createSns().sender.read(
      toRequest({ ...createMessage({ Message: JSON.stringify(data) }), ...unsigned }),
    );
    expect(event).toMatchObject({
      id: 'm1',
      type: 'Bounce',
      orderingKey: 'mail1',
      payload: { data, unverified: { MessageAttributes: unsigned.MessageAttributes } },
    });
    expect(Object.keys(event.payload as object).join(' ')).toBe(
      'Message MessageId Timestamp TopicArn Type data unverified',
    );
  });
});

describe('googlePubSub', () => {
  const createClaims = (fields = {}) => ({
    iss: 'https://accounts.google.com',
    aud: ORIGIN,
    email: SERVICE_ACCOUNT,
    email_verified: true,
    iat: getUnixTime(),
    exp: getUnixTime() + 3600,
    ...fields,
  });
  const toRequest = (token: string, body: object = { message: { messageId: '1' } }) =>
    createRawRequest(getSourceUrl('source'), body, { authorization: `Bearer ${token}` });
  const createToken = (fields = {}, header = {}) =>
    createJwt({ alg: 'RS256', kid: 'k1', ...header }, createClaims(fields), rsaKeys.privateKey);
  const createPubSub = (keyIds = ['k1'], options: object = { audience: ORIGIN }) =>
    createSource(googlePubSub, { serviceAccountEmail: SERVICE_ACCOUNT, ...options }, () =>
      Response.json({ keys: keyIds.map((kid) => toJwk(rsaKeys.publicKey, { kid })) }),
    );

  test('accepts one token for several messages, with one download', async () => {
    const { sender, fetch } = createPubSub();
    const token = createToken({ iss: 'accounts.google.com' });
    for (const messageId of ['1', '2']) {
      expect(await sender.verify(toRequest(token, { message: { messageId } }))).toEqual({ valid: true });
    }
    expect(fetch.mock.calls.map(([url]) => url)).toEqual(['https://www.googleapis.com/oauth2/v3/certs']);
  });

  test("signs a token that Google's library accepts", async () => {
    const sender = createSender('googlePubSub');
    const token = sender.signed().headers.authorization.slice('Bearer '.length);
    const keys = { test: (sender.provider.options as any).testPublicKey };
    const ticket = await new OAuth2Client().verifySignedJwtWithCertsAsync(token, keys, ORIGIN, [
      'https://accounts.google.com',
    ]);
    expect(ticket.getPayload()).toMatchObject({ email: SERVICE_ACCOUNT });
  });

  test.each([
    [{ email: 'other@project.iam.gserviceaccount.com' }, {}, /email/],
    [{ email_verified: false }, {}, /email/],
    [{ aud: 'https://other.example' }, {}, /audience/],
    [{ iss: 'https://other.example' }, {}, /issuer/],
    [{ exp: getUnixTime() - 400 }, {}, /expired/],
    [{ exp: undefined }, {}, /expired/],
    [{}, { alg: 'none' }, /algorithm RS256/],
    [{}, { alg: 'HS256' }, /algorithm RS256/],
  ])('rejects the claims %j with the header %j, without a download', async (claims, header, detail) => {
    const { sender, fetch } = createPubSub();
    expectRejection(await sender.verify(toRequest(createToken(claims, header))), detail);
    expect(fetch).not.toHaveBeenCalled();
  });

  test('uses publicUrl as the default audience', async () => {
    const { sender } = createPubSub(['k1'], { publicUrl: getSourceUrl('source') });
    expect(await sender.verify(toRequest(createToken({ aud: getSourceUrl('source') })))).toMatchObject({ valid: true });
    expectRejection(await sender.verify(toRequest(createToken())), /audience/);
  });

  test('downloads the keys again for an unknown key id, at most once in 10 seconds', async () => {
    const keyIds = ['k1'];
    const { sender, fetch } = createPubSub(keyIds);
    const request = toRequest(createToken({}, { kid: 'k2' }));
    advanceMonotonicClock(0);
    for (let count = 0; count < 3; count++) expectRejection(await sender.verify(request), /unknown to Google/);
    keyIds.push('k2');
    advanceMonotonicClock(10_000);
    expect(await sender.verify(request)).toMatchObject({ valid: true });
    expect(fetch).toHaveBeenCalledTimes(2);
  });

  test('keeps a key while its refresh fails, and drops it once Google has', async () => {
    const keyIds = ['k1'];
    const { sender, fetch } = createPubSub(keyIds);
    const verifyAfter = async (ms: number) => {
      advanceMonotonicClock(ms);
      const { valid } = await sender.verify(toRequest(createToken()));
      // The refresh runs in the background and has no I/O.
      await new Promise(setImmediate);
      return valid;
    };
    await verifyAfter(0);
    keyIds.pop();
    fetch.mockRejectedValueOnce(new Error('unavailable'));
    expect([await verifyAfter(3_600_000), await verifyAfter(0)]).toEqual([true, true]);
    expect(fetch).toHaveBeenCalledTimes(2);
    expect([await verifyAfter(60_000), await verifyAfter(0)]).toEqual([true, false]);
  });

  test('reads a Google Play notification', () => {
    const data = { packageName: 'com.example', subscriptionNotification: { purchaseToken: 'p1' } };
    const body = { message: { messageId: '7', data: btoa(JSON.stringify(data)) }, subscription: 's1' };
    expect(createPubSub().sender.read(toRequest('', body))).toMatchObject([
      { id: '7', idScope: 's1', type: 'subscriptionNotification', orderingKey: 'p1', payload: { data } },
    ]);
  });
});

describe('plaid', () => {
  const body = JSON.stringify({ webhook_type: 'TRANSACTIONS', webhook_code: 'SYNC_UPDATES_AVAILABLE' }, null, 2);
  const toRequest = (token: string) => createRawRequest(getSourceUrl('source'), body, { 'plaid-verification': token });
  const createToken = (claims = {}) =>
    createJwt(
      { alg: 'ES256', kid: 'k1' },
      { iat: getUnixTime(), request_body_sha256: hash('sha256', body), ...claims },
      ecKeys.privateKey,
    );
  const createPlaid = (keyFields = {}, secret: unknown = SECRET) =>
    createSource(plaid, { clientId: 'client', secret, environment: 'sandbox' }, (_url, init) =>
      JSON.parse(init.body).secret === SECRET
        ? Response.json({ key: toJwk(ecKeys.publicKey, { expired_at: null, ...keyFields }) })
        : new Response('', { status: 400 }),
    );

  test('downloads a key once, with the first secret that Plaid accepts', async () => {
    const { sender, fetch } = createPlaid({}, ['revoked', SECRET]);
    for (let count = 0; count < 2; count++)
      expect(await sender.verify(toRequest(createToken()))).toMatchObject({ valid: true });
    expect(fetch).toHaveBeenCalledTimes(2);
    expect(fetch).toHaveBeenLastCalledWith(
      'https://sandbox.plaid.com/webhook_verification_key/get',
      expect.objectContaining({
        method: 'POST',
        body: JSON.stringify({ client_id: 'client', secret: SECRET, key_id: 'k1' }),
      }),
    );
  });

  test.each([
    [{ iat: getUnixTime() - 400 }, {}, /s old/],
    [{ iat: undefined }, {}, /iat/],
    [{ request_body_sha256: hash('sha256', '{}') }, {}, /not for this body/],
    [{}, { expired_at: 1 }, /key has expired/],
    [{}, toJwk(generatePemKeys('ec').publicKey, {}), /does not match/],
  ])('rejects the claims %j, or a key that is expired or different (%#)', async (claims, keyFields, detail) => {
    expectRejection(await createPlaid(keyFields).sender.verify(toRequest(createToken(claims))), detail);
  });

  test('equal bodies with two tokens are two events, and the mirrored signature of one token is not a third', async () => {
    const { sender } = createPlaid();
    const iat = getUnixTime();
    const [first, second] = [createToken({ iat }), createToken({ iat })];
    const signature = Buffer.from(first.split('.')[2], 'base64url').toString('hex');
    const curveOrder = 0xffffffff00000000ffffffffffffffffbce6faada7179e84f3b9cac2fc632551n;
    const mirroredHex =
      signature.slice(0, 64) + (curveOrder - BigInt(`0x${signature.slice(64)}`)).toString(16).padStart(64, '0');
    const mirrored = first.replace(/[^.]+$/, Buffer.from(mirroredHex, 'hex').toString('base64url'));
    expect(await sender.verify(toRequest(mirrored))).toMatchObject({ valid: true });
    const [firstId, secondId, mirroredId] = [first, second, mirrored].map(
      (token) => sender.read(toRequest(token))[0].id,
    );
    expect(secondId).not.toBe(firstId);
    expect(mirroredId).toBe(firstId);
  });
});

describe('appStore', () => {
  const [LEAF_OID, INTERMEDIATE_OID] = ['2a864886f76364060b01', '2a864886f76364060201'];
  const APP = { bundleId: 'com.example.app', appAppleId: 1234, environment: 'Production' };
  const root = issueCertificate({ name: 'Root', isCa: true });
  const { sender } = createSource(appStore, { ...APP, rootCertificates: [root.pem] });
  const officialVerifier = new SignedDataVerifier(
    [Buffer.from(root.pem)],
    false,
    Environment.PRODUCTION,
    APP.bundleId,
    APP.appAppleId,
  );

  function createToken({
    leafFields = {},
    intermediateFields = {},
    chainRoot = root,
    data = {},
    claims = {},
    key = '',
  } = {}) {
    const issuer = issueCertificate({
      name: 'Intermediate',
      isCa: true,
      issuer: chainRoot,
      extensionOid: INTERMEDIATE_OID,
      ...intermediateFields,
    });
    const leaf = issueCertificate({ name: 'Leaf', issuer, extensionOid: LEAF_OID, ...leafFields });
    const header = { alg: 'ES256', x5c: [leaf.base64, issuer.base64, chainRoot.base64] };
    const signedTransactionInfo = createJwt(header, { originalTransactionId: '1000' }, leaf.privateKey);
    const notification = {
      notificationUUID: 'n1',
      notificationType: 'SUBSCRIBED',
      subtype: 'INITIAL_BUY',
      signedDate: Date.now(),
      data: { ...APP, signedTransactionInfo, ...data },
      ...claims,
    };
    return createJwt(header, notification, key || leaf.privateKey);
  }
  const toRequest = (signedPayload: string) => createRawRequest(getSourceUrl('source'), { signedPayload });

  test.each<[string, object, boolean]>([
    ['a notification', {}, true],
    ['a summary', { claims: { data: undefined, summary: APP } }, true],
    [
      'an external purchase',
      { claims: { data: undefined, externalPurchaseToken: { ...APP, externalPurchaseId: 'a' } } },
      true,
    ],
    [
      'a sandbox external purchase',
      { claims: { data: undefined, externalPurchaseToken: { ...APP, externalPurchaseId: 'SANDBOX_a' } } },
      false,
    ],
    ['another app', { data: { bundleId: 'com.other.app' } }, false],
    ['another Apple ID', { data: { appAppleId: 1 } }, false],
    ['a sandbox purchase', { data: { environment: 'Sandbox' } }, false],
    ['a chain to its own third certificate', { chainRoot: issueCertificate({ name: 'Root', isCa: true }) }, false],
    ['a leaf without the extension', { leafFields: { extensionOid: '2a0304' } }, false],
    ['an intermediate without the extension', { intermediateFields: { extensionOid: '2a0304' } }, false],
    ['an intermediate that is not a CA', { intermediateFields: { isCa: false } }, false],
    ['an expired leaf', { leafFields: { until: '210101000000Z' } }, false],
    [
      'a leaf that expired after signedDate',
      { leafFields: { until: '210101000000Z' }, claims: { signedDate: 1.6e12 } },
      true,
    ],
    ["a signature that is not the leaf's", { key: ecKeys.privateKey }, false],
  ])("agrees with Apple's library on %s", async (_description, fields, isValid) => {
    const token = createToken(fields);
    expect(await officialVerifier.verifyAndDecodeNotification(token).then(Boolean, () => false)).toBe(isValid);
    expect(await sender.verify(toRequest(token))).toMatchObject({ valid: isValid });
  });

  test('decodes the nested transaction', () => {
    expect(sender.read(toRequest(createToken()))).toMatchObject([
      { id: 'n1', type: 'SUBSCRIBED.INITIAL_BUY', orderingKey: '1000' },
    ]);
  });

  test("trusts only Apple's root by default", async () => {
    expect(new X509Certificate(APPLE_ROOT_CERTIFICATE).fingerprint256.replaceAll(':', '')).toBe(
      '63343ABFB89A6A03EBB57E9B3F5FA7BE7C4F5C756F3017B3A8C488C3653E9179',
    );
    expectRejection(await createSource(appStore, APP).sender.verify(toRequest(createToken())), /chain/);
  });
});
