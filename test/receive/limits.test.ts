import { EventEmitter, once } from 'node:events';
import { request as httpRequest } from 'node:http';
import { PassThrough } from 'node:stream';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { hmac } from '../../src/webhooks/providers/index.js';
import { BodyReader } from '../../src/webhooks/receiver/raw-body.js';
import { registerCleanup, waitUntil, createHandler, logs, SECRET, signBody, startApp } from '../support/app.js';

/** Starts a request whose body the test writes in chunks. */
function openRequest({ url }, headers) {
  const request = httpRequest(`${url}/webhooks/payments`, { method: 'POST', headers, agent: false });
  request.on('error', () => {}).flushHeaders();
  registerCleanup(() => request.destroy());
  const responsePromise = once(request, 'response').then(async ([response]) => ({
    status: response.statusCode,
    headers: response.headers,
    text: await text(response),
  }));
  responsePromise.catch(() => {});
  return Object.assign(request, { responsePromise });
}

/** Returns an array to which the server appends each request that it receives. */
function recordRequests({ app }) {
  const requests = [];
  app.getHttpServer().on('request', (request) => requests.push(request));
  return requests;
}

test('a reservation counts until its work has settled, even after the response', async () => {
  const reader = new BodyReader({ requests: 1, bytes: 1_000_000, bodyTimeoutMs: 60_000 });
  const readBody = (response = new EventEmitter()) =>
    reader.read(Object.assign(new PassThrough().end('{}'), { headers: {} }), response, 1000);
  const response = new EventEmitter();
  const insert = Promise.withResolvers();
  (await readBody(response)).reservation.retainUntil(insert.promise);
  response.emit('finish');
  response.emit('close');
  await expect(readBody()).rejects.toThrow('limits.requests');

  insert.reject(new Error('the insert failed'));
  await insert.promise.catch(() => {});
  const silentResponse = new EventEmitter();
  expect(await readBody(silentResponse)).toMatchObject({ bytes: Buffer.from('{}') });
  await expect(readBody()).rejects.toThrow('limits.requests');

  // A response that ends without emitting any event.
  silentResponse.writableEnded = true;
  await waitUntil(readBody);
});

describe.each(['express', 'fastify'] as const)('on %s', (platform) => {
  const smallLimitOptions = { sources: { payments: hmac({ secret: SECRET, maxBodyBytes: 100_000 }) } };

  test('any content type, a byte order mark and chunks that split a character produce the same text', async () => {
    const notes = [];
    const providers = [createHandler('record', '*', ({ payload }) => notes.push(payload.note))];
    const inbox = await startApp({ platform, providers });
    const note = 'Đã thanh toán 💸';
    const types = ['application/json', 'APPLICATION/JSON; Charset="UTF-8"', 'application/json; charset=iso-8859-1'];
    types.push('application/vnd.api+json', 'text/plain', 'application/x-www-form-urlencoded', 'not a type', '');
    for (const type of types) await inbox.send({ note }, '/webhooks/payments', { 'content-type': type });
    await inbox.send(`\uFEFF${JSON.stringify({ id: 'marked', note })}\r\n`);

    const body = Buffer.from(JSON.stringify({ id: 'chunked', note }));
    const chunked = openRequest(inbox, { 'x-signature': signBody(body) });
    for (const byte of body) chunked.write(Buffer.of(byte));
    expect(await chunked.end().responsePromise).toMatchObject({ status: 200 });
    await inbox.waitUntilProcessed();
    expect(notes).toEqual(Array(types.length + 2).fill(note));
  });

  test('an unknown source is a 404, and the log lists the known ones', async () => {
    const inbox = await startApp({ platform });
    for (const name of ['nobody', 'constructor', 'payments/tenant']) {
      expect(await inbox.send({}, `/webhooks/${name}`)).toMatchObject({ status: 404 });
    }
    expect(await inbox.readRows()).toEqual([]);
    expect(logs.join('\n')).toContain(
      'No source matches POST /webhooks/nobody. The routes are: POST /webhooks/payments',
    );
  });

  test('an oversized body gets a 413 before it is completely sent', async () => {
    const inbox = await startApp({ platform, options: smallLimitOptions });
    const declared = openRequest(inbox, { 'content-type': 'application/json', 'content-length': 100_001 });
    const chunked = openRequest(inbox, { 'content-type': 'application/json' });
    chunked.write(Buffer.alloc(100_001));
    const decompressionBomb = inbox.send(gzipSync(Buffer.alloc(20_000_000)), '/webhooks/payments', {
      'content-encoding': 'gzip',
    });
    const expected = { status: 413, text: '{"statusCode":413,"message":"Payload Too Large"}' };
    expect(await Promise.all([declared.responsePromise, chunked.responsePromise, decompressionBomb])).toMatchObject(
      Array(3).fill(expected),
    );
    expect(await inbox.readRows()).toEqual([]);
    expect(logs.join('\n')).toContain('above 100000 bytes; maxBodyBytes');
  });

  test('a sender that writes its whole body before it reads still gets the 413', async () => {
    const inbox = await startApp({ platform, options: smallLimitOptions });
    expect(await inbox.send({ text: 'x'.repeat(8_000_000) })).toMatchObject({ status: 413 });
    expect(await inbox.send()).toMatchObject({ status: 200 });
  });

  test('a body that arrives too slowly times out', async () => {
    const inbox = await startApp({ platform, options: { limits: { bodyTimeoutMs: 200 } } });
    const slowRequest = openRequest(inbox, { 'content-length': 100_000 });
    const writeTimer = setInterval(() => slowRequest.write('x'), 20);
    registerCleanup(() => clearInterval(writeTimer));
    expect(await slowRequest.responsePromise).toMatchObject({ status: 503 });
    expect(logs.join('\n')).toContain('limits.bodyTimeoutMs');
  });

  test('at limits.requests the response is 503 with Retry-After, until a request ends', async () => {
    const inbox = await startApp({ platform, options: { limits: { requests: 3 } } });
    const receivedRequests = recordRequests(inbox);
    const heldRequests = Array.from({ length: 3 }, () => openRequest(inbox, { 'content-length': 10 }));
    await waitUntil(() => expect(receivedRequests).toHaveLength(3));
    await waitUntil(async () => {
      const { status, headers } = await inbox.post('/webhooks/payments', '{}');
      expect([status, headers.get('retry-after')]).toEqual([503, '5']);
    });
    for (const request of heldRequests) request.destroy();
    await waitUntil(async () => expect(await inbox.send()).toMatchObject({ status: 200 }));
  });

  test('near limits.bytes a large body gets a 503, and a small one is accepted', async () => {
    const inbox = await startApp({ platform, options: { limits: { bytes: 100_000 } } });
    const receivedRequests = recordRequests(inbox);
    const heldRequest = openRequest(inbox, { 'content-length': 1_000_000 });
    heldRequest.write(Buffer.alloc(90_000));
    await waitUntil(() => expect(receivedRequests[0].socket.bytesRead).toBeGreaterThan(90_000));
    await inbox.send();
    const sendLargeBody = () => inbox.send({ text: 'x'.repeat(50_000) });
    expect(await sendLargeBody()).toMatchObject({ status: 503 });
    expect(await inbox.send({ text: 'x'.repeat(15_000) })).toMatchObject({ status: 200 });
    heldRequest.destroy();
    await waitUntil(async () => expect(await sendLargeBody()).toMatchObject({ status: 200 }));
  });

  test('a deeply nested body is acknowledged and stored, and affects no other event', async () => {
    const inbox = await startApp({ platform, providers: [createHandler('any', '*', () => {})] });
    const deep = `{"id":"deep","data":${'['.repeat(200_000)}${']'.repeat(200_000)}}`;
    expect([await inbox.send(deep), await inbox.send()]).toMatchObject([{ status: 200 }, { status: 200 }]);
    expect(await inbox.waitUntilProcessed()).toMatchObject([
      { event_id: 'deep', status: 'succeeded' },
      { status: 'succeeded' },
    ]);
  });
});
