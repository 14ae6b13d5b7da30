import { readFileSync } from 'node:fs';
import { jest } from '@jest/globals';
import { catalog } from '../../src/webhooks/providers/catalog.js';
import { startApp, type TestApp } from '../support/app.js';
import { deliver, createRecorder } from './support.js';

const vectors = readFileSync(new URL('vectors.jsonl', import.meta.url), 'utf8')
  .trim()
  .split('\n')
  .map((line, index) => ({ ...JSON.parse(line), source: `vector${index}` }));

function getProvider({ provider, config: { secrets, notificationUrl, ...config }, request }) {
  return catalog[provider.replace('-w', 'W')]({
    ...config,
    ...(secrets && { secret: secrets }),
    publicUrl: notificationUrl ?? request.url.split('?')[0],
    fetch: () => Promise.reject(new Error('Tests download nothing.')),
  });
}

function expectResponse(response, expected, valid: boolean) {
  if (!expected) return expect(Math.floor(response.status / 100)).toBe(valid ? 2 : 4);
  expect(response.status).toBe(expected.status);
  if ('body' in expected) expect(response.text).toBe(expected.body);
  if (expected.json) expect(JSON.parse(response.text)).toMatchObject(expected.json);
  expect(response.headers).toMatchObject(expected.headers ?? {});
}

test('the vectors cover every provider', () => {
  const covered = new Set(vectors.map(({ provider }) => provider.replace('-w', 'W')));
  // These have no fixed vector, because their keys are downloaded or certified: see downloaded-keys.test.ts.
  const others = ['hmac', 'appStore', 'awsSns', 'googlePubSub', 'plaid'];
  expect(covered.union(new Set(others))).toEqual(new Set(Object.keys(catalog)));
});

describe.each(['express', 'fastify'] as const)('on %s', (platform) => {
  const { Recorder, getEventsFrom } = createRecorder();
  let app: TestApp;

  beforeAll(async () => {
    const sources = Object.fromEntries(vectors.map((vector) => [vector.source, getProvider(vector)]));
    app = await startApp({ platform, options: { sources }, providers: [Recorder] });
  });
  afterEach(() => jest.restoreAllMocks());

  test.each(vectors)('$provider: $name', async ({ source, request, now, expect: expected }) => {
    const deliverVector = async () => {
      const clock = jest.spyOn(Date, 'now').mockReturnValue(now * 1000);
      const url = request.url.replace(/\/webhooks\/[^?]*/, `/webhooks/${source}`);
      const response = await deliver(app, { ...request, url, body: Buffer.from(request.bodyBase64, 'base64') });
      clock.mockRestore();
      return response;
    };
    expectResponse(await deliverVector(), expected.response, expected.valid);
    expectResponse(await deliverVector(), expected.duplicateResponse ?? expected.response, expected.valid);

    const rows = (await app.waitUntilProcessed()).filter((row) => row.source === source);
    expect(rows.map((row) => ({ id: row.event_id, type: row.type }))).toEqual(expected.events);
    expect(getEventsFrom(source)).toHaveLength(expected.events.length);
    expect(getEventsFrom(source)).toEqual(expect.arrayContaining(expected.events.map(expect.objectContaining)));
  });
});
