import { request as httpRequest } from 'node:http';
import { catalog } from '../../src/webhooks/providers/catalog.js';
import { WebhookRequest } from '../../src/webhooks/providers/core/request.js';
import type { OutgoingRequest, Provider, SampleEvent } from '../../src/webhooks/providers/index.js';
import { createHandler, SECRET, type TestApp } from '../support/app.js';

export const ORIGIN = 'https://hooks.example.com';
export const BASE64_SECRET = `whsec_${Buffer.from(SECRET).toString('base64')}`;

export const TOPIC_ARN = 'arn:aws:sns:us-east-1:123456789012:orders';
export const SERVICE_ACCOUNT = 'push@project.iam.gserviceaccount.com';

export const getSourceUrl = (source: string) => `${ORIGIN}/webhooks/${source}`;

/** Sends the request to the app on loopback, as a proxy in front of its public URL would. The URL is only data. */
export function deliver(app: TestApp, { method, url, headers, body }: OutgoingRequest) {
  const [, scheme, host, path] = /^(\w+):\/\/([^/]+)(.*)$/.exec(url)!;
  const forwarded = { 'x-forwarded-proto': scheme, 'x-forwarded-host': host };
  const options = { method, path, headers: { ...forwarded, ...headers, 'content-length': body.length } };
  return new Promise<{ status: number; headers; text: string }>((resolve, reject) => {
    httpRequest(app.url, options, (response) => {
      response.toArray().then((chunks) => {
        resolve({ status: response.statusCode!, headers: response.headers, text: Buffer.concat(chunks).toString() });
      }, reject);
    })
      .on('error', reject)
      .end(body);
  });
}

/** Creates a handler for all sources and types that records the events it receives. */
export function createRecorder() {
  const receivedEvents: any[] = [];
  const Recorder = createHandler('recorder', '*', (event) => receivedEvents.push(event), { source: '*' });
  return {
    receivedEvents,
    Recorder,
    getEventsFrom: (source: string) => receivedEvents.filter((event) => event.source === source),
  };
}

export const createRawRequest = (url: string, body: unknown, headers = {}): OutgoingRequest => ({
  method: 'POST',
  url,
  headers,
  body: Buffer.from(typeof body === 'string' ? body : JSON.stringify(body)),
});

export const toWebhookRequest = ({ method, url, headers, body }: OutgoingRequest) =>
  new WebhookRequest(method, url, headers, body);

/** A provider together with the key that signs for it. */
export class Sender {
  constructor(
    readonly name: string,
    readonly provider: Provider,
    readonly key: string,
  ) {}

  compose(event: SampleEvent = {}) {
    return this.provider.definition.compose!(event, getSourceUrl(this.name));
  }

  sign(request: OutgoingRequest, sentAt = new Date()) {
    return this.provider.definition.sign!(request, this.key, sentAt);
  }

  signed(event: SampleEvent = {}, sentAt = new Date()) {
    return this.sign(this.compose(event), sentAt);
  }

  signedBody(body: unknown, headers = {}) {
    return this.sign(createRawRequest(getSourceUrl(this.name), body, headers));
  }

  async verify(request: OutgoingRequest) {
    return this.provider.authenticate(toWebhookRequest(request), await this.provider.getSecrets(undefined));
  }

  read(request: OutgoingRequest) {
    return this.provider.read(toWebhookRequest(request), undefined);
  }
}

const BASIC_SECRET = `user:${SECRET}`;
const HEX_SECRET = Buffer.from(SECRET).toString('hex');
const generateKeys = (factory: string) => catalog[factory]({ publicKey: '' }).definition.generateKeys!();

function withKeys(factory: string, options = {}) {
  const { publicKey, privateKey } = generateKeys(factory);
  return { factory, options: { publicKey, ...options }, key: privateKey };
}

export const rejectDownload = () => Promise.reject(new Error('Tests download nothing.'));

function withTestKey(factory: string, options: object) {
  const { publicKey, privateKey } = generateKeys(factory);
  return { options: { testPublicKey: publicKey, fetch: rejectDownload, ...options }, key: privateKey };
}

/** The presets whose options are not `{ secret: SECRET }`, and the alternative schemes that options select. */
const SETUPS: Record<string, () => { factory?: string; options: object; key?: string }> = {
  standardWebhooks: () => ({ options: { secret: BASE64_SECRET }, key: BASE64_SECRET }),
  'standardWebhooks-v1a': () => withKeys('standardWebhooks'),
  'standardWebhooks-v2a': () => withKeys('standardWebhooks', { endpointId: 'ep_1' }),
  svix: () => ({ options: { secret: BASE64_SECRET }, key: BASE64_SECRET }),
  'gitlab-signed': () => ({ factory: 'gitlab', options: { signingToken: BASE64_SECRET }, key: BASE64_SECRET }),
  'twilio-shared': () => ({ factory: 'twilio', options: { sharedKeySecret: SECRET } }),
  square: () => ({ options: { secret: SECRET, publicUrl: getSourceUrl('square') } }),
  adyen: () => ({ options: { secret: HEX_SECRET }, key: HEX_SECRET }),
  'adyen-body': () => ({ factory: 'adyen', options: { secret: HEX_SECRET, signedBody: true }, key: HEX_SECRET }),
  sendgrid: () => withKeys('sendgrid'),
  discord: () => withKeys('discord'),
  'sepay-key': () => ({ factory: 'sepay', options: { apiKey: SECRET } }),
  chargebee: () => ({ options: { secret: BASIC_SECRET }, key: BASIC_SECRET }),
  postmark: () => ({ options: { secret: BASIC_SECRET }, key: BASIC_SECRET }),
  airtable: () => ({ options: { secret: btoa(SECRET) }, key: btoa(SECRET) }),
  'mollie-classic': () => ({ factory: 'mollie', options: { secret: SECRET, classic: true } }),
  'revenuecat-signed': () => ({ factory: 'revenuecat', options: { signingSecret: SECRET } }),
  appStore: () => withTestKey('appStore', { bundleId: 'com.example.app' }),
  awsSns: () => withTestKey('awsSns', { topicArn: TOPIC_ARN }),
  googlePubSub: () => withTestKey('googlePubSub', { serviceAccountEmail: SERVICE_ACCOUNT, audience: ORIGIN }),
  plaid: () => withTestKey('plaid', { clientId: 'client', secret: SECRET }),
  momo: () => ({ options: { secret: SECRET, accessKey: 'access' } }),
  paypal() {
    const { publicKey, privateKey } = generateKeys('paypal');
    const certificates = { 'https://api.sandbox.paypal.com/test': publicKey };
    return { options: { webhookId: 'HOOK1', certificates, fetch: rejectDownload }, key: privateKey };
  },
};

export const SCHEMES = [...new Set([...Object.keys(catalog), ...Object.keys(SETUPS)])].sort();

export function createSender(scheme: string, extraOptions = {}, name = scheme) {
  const { factory = scheme, options, key = SECRET } = SETUPS[scheme]?.() ?? { options: { secret: SECRET } };
  return new Sender(name, catalog[factory]({ ...options, ...extraOptions }), key);
}

export const toSources = (...senders: Sender[]) =>
  Object.fromEntries(senders.map(({ name, provider }) => [name, provider]));
