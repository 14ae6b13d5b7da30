import { brotliCompressSync, zstdCompressSync } from 'node:zlib';
import { WebhooksService } from '../../src/webhooks/index.js';
import { WebhookRequest } from '../../src/webhooks/providers/core/request.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { createHandler, SECRET, signBody, startApp } from '../support/app.js';

const createRequest = (body: Buffer, charset: string) =>
  new WebhookRequest('POST', '', { 'content-type': `text/plain; Charset="${charset}"` }, body);
const toLatin1 = (text: string) => Buffer.from(text, 'latin1');

test.each([
  ['ISO-8859-1', toLatin1('["caf\xe9"]'), 'café'],
  ['windows-1252', toLatin1('["\x80"]'), '€'],
  ['shift_jis', toLatin1('["\x95\x5c"]'), '表'],
  ['iso-2022-jp', toLatin1('["\x1b$BI=\x1b(B"]'), '表'],
  ['utf-16le', Buffer.from('["ascii"]', 'utf16le'), 'ascii'],
  ['utf-16', Buffer.from('\uFEFF["café"]', 'utf16le'), 'café'],
  ['utf-16be', Buffer.from('["café"]', 'utf16le').swap16(), 'café'],
  ...['iso-8859-1', 'utf-16', 'us-ascii', 'unknown', ''].map((label) => [label, Buffer.from('["Đã 💸"]'), 'Đã 💸']),
])('JSON labelled "%s" is decoded (%#)', (charset, body, expected) => {
  const request = createRequest(body, charset);
  expect([request.looksLikeJson, request.json()]).toEqual([true, [expected]]);
});

test.each([
  ['iso-8859-1', toLatin1('note=caf%E9+%26%2B%3D&next=1'), 'café &+='],
  ['iso-8859-1', toLatin1('note=caf\xe9&next=1'), 'café'],
  ['shift_jis', toLatin1('note=%95\\&next=1'), '表'],
  ['iso-8859-1', toLatin1('note=caf%C3%A9&next=1'), 'café'],
  ['unknown', Buffer.from('note=café%00&next=1'), 'café\0'],
])('a form labelled "%s" is decoded (%#)', (charset, body, note) => {
  expect(Object.fromEntries(createRequest(body, charset).form())).toEqual({ note, next: '1' });
});

test.each(['utf-8', 'unknown'])('invalid UTF-8 labelled "%s" is never replaced with U+FFFD', (charset) => {
  expect(() => createRequest(toLatin1('["caf\xe9"]'), charset).json()).toThrow(/not valid|not supported/);
});

test('the handler, get and a second parse see the same text of an ISO-8859-1 body', async () => {
  let isIdBroken = true;
  const getId = ({ payload }) => (isIdBroken && payload.id === 'unparsed' ? payload.missing.id : payload.id);
  const notes = [];
  const app = await startApp({
    options: { sources: { payments: hmac({ secret: SECRET, id: getId }) } },
    providers: [createHandler('notes', '*', ({ payload }) => notes.push(payload.note))],
  });
  const headers = { 'content-type': 'application/json; charset=ISO-8859-1' };
  for (const id of ['parsed', 'unparsed']) await app.send(toLatin1(`{"id":"${id}","note":"café"}`), undefined, headers);
  const [parsedRow, unparsedRow] = await app.waitUntilProcessed();
  expect([parsedRow.status, unparsedRow.status]).toEqual(['succeeded', 'dead']);

  const service = app.app.get(WebhooksService);
  expect(await service.get(Number(parsedRow.id))).toMatchObject({ payload: { note: 'café' } });
  expect(await service.get(Number(unparsedRow.id))).toMatchObject({ unreadBody: expect.stringContaining('café') });
  isIdBroken = false;
  await service.retry(Number(unparsedRow.id));
  await app.waitUntilProcessed();
  expect(notes).toEqual(['café', 'café']);
});

test('a signed body that is replayed under another charset does not become a second event', async () => {
  const app = await startApp();
  const statuses = [];
  for (const charset of ['iso-8859-1', 'latin1', 'koi8-r']) {
    const headers = { 'content-type': `application/json; charset=${charset}` };
    statuses.push((await app.send(toLatin1('{"id":"café"}'), undefined, headers)).status);
  }
  expect(statuses).toEqual([200, 200, 401]);
  expect(await app.readRows()).toMatchObject([{ event_id: 'café' }]);
});

test.each([
  ['zstd', zstdCompressSync],
  ['br', brotliCompressSync],
])('a %s body is decompressed up to maxBodyBytes', async (encoding, compress) => {
  const app = await startApp({ options: { sources: { payments: hmac({ secret: SECRET, maxBodyBytes: 1000 }) } } });
  const send = (body) =>
    app.send(compress(body), undefined, { 'content-encoding': encoding, 'x-signature': signBody(body) });
  expect(await send('{"id":"compressed"}')).toMatchObject({ status: 200 });
  expect(await send(' '.repeat(1001))).toMatchObject({ status: 413 });
  expect(await app.readRows()).toMatchObject([{ event_id: 'compressed' }]);
});
