import { gzipSync } from 'node:zlib';
import { WebhookRequest } from '../../src/webhooks/providers/core/request.js';
import { defineProvider, linear } from '../../src/webhooks/providers/index.js';
import { registerCleanup, SECRET, signBody } from '../support/app.js';
import { startProgram } from '../support/program.js';

const createNestedJson = (depth) => '['.repeat(depth) + ']'.repeat(depth);
const createWideJson = (valueCount) => `[${'0,'.repeat(valueCount - 1)}0]`;
const createLongJson = (byteCount) => `"${'x'.repeat(byteCount - 2)}"`;
const createRequest = (body, headers = {}) => new WebhookRequest('POST', '', headers, Buffer.from(body));

const parsingProvider = defineProvider(() => ({
  name: 'parses-first',
  signatureHeaders: [],
  verify: (request) => ({ valid: request.json() !== undefined }),
}))({ secret: SECRET });

test.each([
  ['64 levels of nesting', createNestedJson, 64],
  ['50000 values', createWideJson, 50_000],
  ['2097152 bytes', createLongJson, 2 * 1024 * 1024],
])('a custom provider parses up to %s before verification, and more after it', async (message, createJson, limit) => {
  const authenticate = (size) => parsingProvider.authenticate(createRequest(createJson(size)), [SECRET]);
  expect(await authenticate(limit)).toMatchObject({ valid: true });
  expect(await authenticate(limit + 1)).toMatchObject({ valid: false, detail: expect.stringContaining(message) });
  expect(parsingProvider.read(createRequest(createJson(limit + 1)), undefined)).toHaveLength(1);
});

test('brackets and commas in strings do not count', () => {
  const text = '\\"[{,'.repeat(60_000);
  expect(createRequest(JSON.stringify([text])).json()).toEqual([text]);
});

test('linear, which parses after it verifies, checks the timestamp of a body above the limits', async () => {
  const body = JSON.stringify({ webhookTimestamp: 1e12, filler: 'x'.repeat(3_000_000) });
  const request = createRequest(body, { 'linear-signature': signBody(body) });
  expect(await linear({ secret: SECRET }).authenticate(request, [SECRET])).toMatchObject({ reason: 'timestamp' });
});

test('unsigned gzip bodies that are expensive to parse do not exhaust a 256 MB heap', async () => {
  const args = [
    '--max-old-space-size=256',
    '--import=./test/support/register-swc.js',
    'test/receive/unverified-app.ts',
  ];
  const program = startProgram(process.execPath, args, { env: { WEBHOOK_SECRET: SECRET } });
  registerCleanup(program.stop);
  const [, url] = await program.waitForOutput(/Listening at (\S+)/);
  const post = async (source, body, headers) =>
    (await fetch(`${url}/webhooks/${source}`, { method: 'POST', body, headers })).status;

  const bodies = [
    createNestedJson(2_500_000),
    createNestedJson(1_000_000),
    `[${'{},'.repeat(690_000)}{}]`,
    `[${'{},'.repeat(24_000)}{}]`,
  ].map((json) => gzipSync(json));
  const sources = ['adyen', 'mailgun', 'momo', 'payos', 'zalopay'];
  const unsignedPosts = sources.flatMap((source) =>
    bodies.map((body) => post(source, body, { 'content-encoding': 'gzip' })),
  );
  expect(await post('payments', '{"id":1}', { 'x-signature': signBody('{"id":1}') })).toBe(200);
  expect(await Promise.all(unsignedPosts)).toHaveLength(20);
  await program.waitForOutput(/the limit for parsing before verification/);
});
