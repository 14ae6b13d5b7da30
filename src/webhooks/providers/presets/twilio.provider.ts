import { hash } from 'node:crypto';
import { parse, stringify } from 'node:querystring';
import { getFormFields } from '../core/fields.js';
import { withHeaders } from '../core/outgoing.js';
import { defineProvider } from '../core/provider.js';
import { splitUrl, WebhookRequest } from '../core/request.js';
import { hmacOf, getListedValues, malformed, missing, safeEqual, createUrlMismatch } from '../core/signatures.js';
import type { OutgoingRequest, SecretSource, VerificationResult } from '../core/types.js';
import { getMessageId, twilioEvents } from './twilio-events.js';

export interface TwilioOptions {
  /** For requests that Twilio signs with a shared key. Without `secret`, no others are accepted. */
  sharedKeySecret?: SecretSource;
}

const HEADER = 'x-twilio-signature';
const SETTINGS_HEADER = 'x-twilio-webhooks-signature-settings';
const ALGORITHMS = new Map([
  ['HMAC_SHA1', 'sha1'],
  ['HMAC_SHA256', 'sha256'],
]);

/** Returns each distinct name and value, in the order in which they are signed. */
function getSortedPairs(form: URLSearchParams): string[] {
  const fields = getFormFields(form);
  return Object.keys(fields)
    .sort()
    .flatMap((name) => [...new Set([fields[name] ?? ''].flat())].sort().flatMap((value) => [name, value]));
}

/** Twilio signs the URL with or without its port, and its query is sometimes re-encoded by a proxy. */
function* generateUrlVariants(url: string): Generator<string> {
  yield url;
  const { base, query } = splitUrl(url);
  const [, host = '', port, path = ''] = /^(\w+:\/\/[^/]*?)(:\d{1,5})?(\/.*)?$/.exec(base) ?? [];
  for (const origin of [host, host + (port ?? (host.startsWith('https') ? ':443' : ':80'))]) {
    yield origin + path + url.slice(base.length);
    // Without `maxKeys`, parameters past the 1,000th would be dropped here and reach handlers unsigned.
    if (query) yield `${origin}${path}?${stringify(parse(query, '&', '=', { maxKeys: 0 }))}`;
  }
}

function verifyRequest(request: WebhookRequest, secret: string, algorithm = 'sha1'): VerificationResult {
  const signature = request.headers[HEADER];
  if (!signature) return missing(`the ${HEADER} header`);
  const bodyHash = new URLSearchParams(request.query).get('bodySHA256');
  if (bodyHash !== null && `sha256:${bodyHash}` !== request.bodyHash) {
    return { valid: false, reason: 'signature', detail: 'its body does not have the bodySHA256 in its URL' };
  }
  const pairs = bodyHash === null ? getSortedPairs(request.form()) : [];
  const fields = request.method === 'POST' ? pairs.join('') : '';
  for (const url of generateUrlVariants(request.url)) {
    if (!safeEqual(signature, hmacOf(secret, [url, fields], { algorithm, encoding: 'base64' }))) continue;
    if (bodyHash !== null) return { valid: true };
    // The signed names and values have no delimiter, so a replayed request could move text between them. Where the id
    // is the body's hash, it could also reorder them.
    const hasId = getMessageId({ payload: getFormFields(request.form()) }) !== undefined;
    return { valid: true, singleUse: { token: signature, content: hasId ? JSON.stringify(pairs) : undefined } };
  }
  return createUrlMismatch(request.url);
}

function signRequest(request: OutgoingRequest, secret: string, algorithm: string): OutgoingRequest {
  const parsedRequest = new WebhookRequest(request.method, request.url, request.headers, request.body);
  const url = parsedRequest.looksLikeJson
    ? `${request.url}${parsedRequest.query ? '&' : '?'}bodySHA256=${hash('sha256', request.body)}`
    : request.url;
  const fields = parsedRequest.looksLikeJson || request.method === 'GET' ? [] : getSortedPairs(parsedRequest.form());
  return withHeaders(
    { ...request, url },
    { [HEADER]: hmacOf(secret, [url, ...fields], { algorithm, encoding: 'base64' }) },
  );
}

export const twilio = defineProvider<TwilioOptions>(({ secret, sharedKeySecret }) => {
  const isSharedOnly = secret === undefined && sharedKeySecret !== undefined;
  return {
    name: 'twilio',
    methods: ['POST', 'GET'],
    credential: isSharedOnly ? { option: 'sharedKeySecret', value: sharedKeySecret } : undefined,
    checkOptions() {
      if (isSharedOnly || sharedKeySecret === undefined) return;
      if (typeof secret === 'function' || typeof sharedKeySecret !== 'string' || sharedKeySecret.trim() === '') {
        throw new Error('if secret is set, sharedKeySecret must be one string, and neither can be a lookup function.');
      }
    },
    signatureHeaders: [HEADER],
    verify(request, key) {
      const settings = request.headers[SETTINGS_HEADER];
      if (!settings) return isSharedOnly ? missing(`the ${SETTINGS_HEADER} header`) : verifyRequest(request, key);
      const algorithm = ALGORITHMS.get(getListedValues(settings, 'algorithm')[0] ?? 'HMAC_SHA1');
      if (!algorithm) return malformed(`the ${SETTINGS_HEADER} header`);
      if (sharedKeySecret === undefined) return missing('sharedKeySecret, which this request is signed with,');
      return verifyRequest(request, isSharedOnly ? key : (sharedKeySecret as string), algorithm);
    },
    ...twilioEvents,
    answers: { accepted: { status: 200, body: '<Response/>', headers: { 'content-type': 'text/xml' } } },
    sign: (request, key) =>
      isSharedOnly
        ? signRequest(withHeaders(request, { [SETTINGS_HEADER]: 'key=test,algorithm=HMAC_SHA256' }), key, 'sha256')
        : signRequest(request, key, 'sha1'),
  };
});
