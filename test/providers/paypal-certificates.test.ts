import { X509Certificate } from 'node:crypto';
import { rootCertificates } from 'node:tls';
import { jest } from '@jest/globals';
import { PAYPAL_INTERMEDIATE_CERTIFICATE } from '../../src/webhooks/providers/clients/ca-certificates.js';
import { buildChain } from '../../src/webhooks/providers/core/certificates.js';
import { paypal } from '../../src/webhooks/providers/index.js';
import { logs, startApp } from '../support/app.js';
import { advanceMonotonicClock, issueCertificate } from './certificate-support.js';
import { deliver, Sender } from './support.js';

const { privateKey } = paypal({}).definition.generateKeys!();
const CERTIFICATES_URL = 'https://api.paypal.com/v1/notifications/certs';

const root = issueCertificate({ name: 'Root', isCa: true });
const intermediate = issueCertificate({ name: 'Intermediate', isCa: true, issuer: root });

const createLeaf = (fields = {}) =>
  issueCertificate({ name: 'messageverificationcerts.paypal.com', privateKey, issuer: intermediate, ...fields }).pem;
const createCertificate = (fields = {}) => createLeaf(fields) + intermediate.pem;

/** A source whose downloads go to a function. No test opens a connection to any URL named here. */
function withMockFetch(
  respond: (url: string) => Response | Promise<Response> = () => new Response(createCertificate()),
  extraOptions = {},
) {
  const requestedUrls: string[] = [];
  const fetch = async (url, init) => {
    expect(init).toMatchObject({ redirect: 'manual', signal: expect.anything() });
    requestedUrls.push(url);
    return respond(url);
  };
  const sender = new Sender(
    'paypal',
    paypal({ webhookId: 'HOOK1', fetch, caCertificates: [root.pem], ...extraOptions }),
    privateKey,
  );
  const signed = sender.signed();
  const withCertificateUrl = (url: string) => ({ ...signed, headers: { ...signed.headers, 'paypal-cert-url': url } });
  return {
    requestedUrls,
    sender,
    withCertificateUrl,
    verify: (url = `${CERTIFICATES_URL}/CERT-1`) => sender.verify(withCertificateUrl(url)),
  };
}

afterEach(() => jest.restoreAllMocks());

test('a certificate is downloaded once, however many requests name it', async () => {
  const { requestedUrls, verify } = withMockFetch();
  const results = [...(await Promise.all([verify(), verify(), verify()])), await verify()];
  expect(results.map(({ valid }) => valid)).toEqual([true, true, true, true]);
  expect(requestedUrls).toEqual([`${CERTIFICATES_URL}/CERT-1`]);
});

test.each([
  'http://api.paypal.com/v1/notifications/certs/CERT-1',
  'https://api.paypal.com.other.example/v1/notifications/certs/CERT-1',
  'https://notpaypal.com/v1/notifications/certs/CERT-1',
  'https://api.paypal.com@other.example/v1/notifications/certs/CERT-1',
  'https://user@api.paypal.com/v1/notifications/certs/CERT-1',
  'https://api.paypal.com:8443/v1/notifications/certs/CERT-1',
  'https://other.example/.paypal.com/v1/notifications/certs/CERT-1',
  'junk',
])('%s is rejected, even if it is listed as trusted', async (url) => {
  for (const extraOptions of [{}, { certificates: { [url]: createCertificate() } }]) {
    const { requestedUrls, verify } = withMockFetch(undefined, extraOptions);
    expect(await verify(url)).toMatchObject({ valid: false, reason: 'malformed' });
    expect(requestedUrls).toEqual([]);
  }
});

test.each([
  'https://www.paypal.com/uploads/CERT-1',
  `${CERTIFICATES_URL}/CERT-1?again`,
  `${CERTIFICATES_URL}/CERT-1/../../other`,
])('nothing is downloaded from %s', async (url) => {
  const { requestedUrls, verify } = withMockFetch();
  expect(await verify(url)).toMatchObject({ valid: false });
  expect(requestedUrls).toEqual([]);
});

test.each([
  ['is unknown to PayPal', () => new Response('', { status: 404 })],
  ['is out of date', () => new Response(createCertificate({ until: '210101000000Z' }))],
  ["is not in PayPal's name", () => new Response(createCertificate({ name: 'paypal.com.other.example' }))],
])('a request is rejected whose certificate %s', async (problem, respond) => {
  expect(await withMockFetch(respond).verify()).toMatchObject({ valid: false, detail: `its certificate ${problem}` });
});

test.each([
  ['a redirect', () => new Response('', { status: 302, headers: { location: 'https://other.example' } }), /\b302\b/],
  ['an error', () => new Response('', { status: 500 }), /\b500\b/],
  ['an oversized response', () => new Response(createCertificate() + ' '.repeat(100_000)), /too large/],
  ['a web page', () => new Response('<html>'), /no start line/],
])('%s makes verification throw, and is not cached', async (_description, failure, expectedMessage) => {
  const { requestedUrls, verify } = withMockFetch(() =>
    requestedUrls.length === 1 ? failure() : new Response(createCertificate()),
  );
  await expect(verify()).rejects.toMatchObject({ message: expect.stringMatching(expectedMessage) });
  expect(await verify()).toMatchObject({ valid: true });
  expect(requestedUrls).toHaveLength(2);
});

test('the cache is bounded, and unknown certificate names are not cached', async () => {
  const { requestedUrls, verify } = withMockFetch((url) =>
    url.includes('none') ? new Response('', { status: 404 }) : new Response(createCertificate()),
  );
  const countFirstDownloadsAfter = async (prefix: string) => {
    advanceMonotonicClock(60_000);
    await verify();
    for (let count = 0; count < 40; count++) await verify(`${CERTIFICATES_URL}/CERT-${prefix}${count}`);
    await verify();
    return requestedUrls.filter((url) => url.endsWith('CERT-1')).length;
  };
  expect(await countFirstDownloadsAfter('none')).toBe(1);
  expect(await countFirstDownloadsAfter('real')).toBe(2);
});

test.each([
  ['is self-signed', () => createLeaf({ issuer: undefined })],
  ['has an unknown issuer', () => createLeaf()],
  [
    'has a root that is served with it',
    () => {
      const otherRoot = issueCertificate({ name: 'Root', isCa: true });
      return createLeaf({ issuer: otherRoot }) + otherRoot.pem;
    },
  ],
  [
    'has an issuer that is not a CA',
    () => {
      const issuer = issueCertificate({ name: 'Customer', issuer: root });
      return createLeaf({ issuer }) + issuer.pem;
    },
  ],
])('a certificate that %s makes verification throw, so that PayPal retries', async (_description, createPem) => {
  await expect(withMockFetch(() => new Response(createPem())).verify()).rejects.toThrow(/no chain.*caCertificates/);
});

test('a certificate is out of date when its intermediate is', async () => {
  const issuer = issueCertificate({ name: 'Old', isCa: true, issuer: root, until: '210101000000Z' });
  const { verify } = withMockFetch(() => new Response(createLeaf({ issuer }) + issuer.pem));
  expect(await verify()).toMatchObject({ valid: false, detail: 'its certificate is out of date' });
});

test('caCertificates can supply an intermediate that is not served', async () => {
  const { verify } = withMockFetch(() => new Response(createLeaf()), { caCertificates: [intermediate.pem] });
  expect(await verify()).toMatchObject({ valid: true });
});

test("the bundled intermediate has a chain to one of Node's roots", () => {
  const roots = rootCertificates.map((pem) => new X509Certificate(pem));
  expect(buildChain(new X509Certificate(PAYPAL_INTERMEDIATE_CERTIFICATE), [], roots)).toMatchObject([
    { subject: expect.stringContaining('DigiCert EV RSA CA G2') },
    { subject: expect.stringContaining('DigiCert Global Root G2') },
  ]);
});

test('at most 60 downloads start in a minute, and a cached certificate is not affected', async () => {
  const { requestedUrls, verify } = withMockFetch((url) =>
    url.includes('none') ? new Response('', { status: 404 }) : new Response(createCertificate()),
  );
  await verify();
  for (let count = 1; count < 60; count++) await verify(`${CERTIFICATES_URL}/CERT-none${count}`);
  await expect(verify(`${CERTIFICATES_URL}/CERT-2`)).rejects.toThrow(/60 per minute/);
  expect(await verify()).toMatchObject({ valid: true });
  expect(requestedUrls).toHaveLength(60);
  advanceMonotonicClock(60_000);
  expect(await verify(`${CERTIFICATES_URL}/CERT-2`)).toMatchObject({ valid: true });
});

test('only four downloads run at once', async () => {
  const { requestedUrls, verify } = withMockFetch();
  const results = await Promise.allSettled(
    [1, 2, 3, 4, 5, 6].map((count) => verify(`${CERTIFICATES_URL}/CERT-${count}`)),
  );
  expect(results.filter(({ status }) => status === 'rejected')).toHaveLength(2);
  expect(requestedUrls).toHaveLength(4);
});

test('the certificate of a sample request is not downloaded', async () => {
  const { requestedUrls, sender } = withMockFetch();
  expect(await sender.verify(sender.signed())).toMatchObject({ valid: false });
  expect(requestedUrls).toEqual([]);
});

test('while the download fails the response is 503, and the retry is accepted', async () => {
  const { requestedUrls, sender, withCertificateUrl } = withMockFetch(
    () => new Response(createCertificate(), { status: requestedUrls.length === 1 ? 502 : 200 }),
  );
  const app = await startApp({ options: { sources: { paypal: sender.provider } } });
  expect((await deliver(app, withCertificateUrl(`${CERTIFICATES_URL}/CERT-1`))).status).toBe(503);
  expect(logs.join()).toMatch(/PayPal.* 502/);
  expect((await deliver(app, withCertificateUrl(`${CERTIFICATES_URL}/CERT-1`))).status).toBe(200);
});
