import * as fc from 'fast-check';
import { github, hmac, stripe } from '../../src/webhooks/providers/index.js';
import { createRecorder } from '../providers/support.js';
import { SECRET, startApp, type TestApp } from '../support/app.js';
import { getFreePort } from '../support/servers.js';
import { runCommand, matchFailure, createFile, startCli } from './support.js';

const { receivedEvents, Recorder } = createRecorder();
let app: TestApp;

beforeAll(async () => {
  const custom = { header: 'x-sig', prefix: 'v=', encoding: 'base64', timestamp: { header: 'x-at' } } as const;
  const sources = {
    payments: hmac({ secret: SECRET, maxBodyBytes: 100_000 }),
    github: github({ secret: SECRET }),
    stripe: stripe({ secret: SECRET }),
    custom: hmac({ secret: SECRET, ...custom }),
  };
  app = await startApp({ options: { sources }, providers: [Recorder] });
});

const getUrl = (source) => `${app.url}/webhooks/${source}`;
const send = (...args) => runCommand('send', 'hmac', getUrl('payments'), '--secret', SECRET, ...args);
const waitForHandledEvents = async (id) =>
  (await app.waitUntilProcessed()) && receivedEvents.filter((event) => event.id === id);
const readStoredBody = async (id) =>
  (await app.readRows('event_id, body')).find((row) => row.event_id === id).body.toString();

test('send delivers a sample with the given id and type, and duplicate deliveries run once', async () => {
  expect(await send('--id', 'duplicated', '--type', 'order.paid', '--copies', 3)).toMatchObject({
    code: 0,
    out: `Sent order.paid duplicated\n${'200 {"received":true}\n'.repeat(3)}`,
  });
  expect(await waitForHandledEvents('duplicated')).toMatchObject([{ type: 'order.paid' }]);
});

test('a wrong signature and an old timestamp are rejected, with exit code 1', async () => {
  const sendStripeEvent = (...args) =>
    runCommand('--json', 'send', 'stripe', getUrl('stripe'), '--secret', SECRET, ...args);
  const rejected = { code: 1, json: [{ answers: [{ status: 401, accepted: false }] }] };
  expect(await sendStripeEvent('--wrong-signature')).toMatchObject(rejected);
  expect(await sendStripeEvent('--age', 400)).toMatchObject(rejected);
  expect(await sendStripeEvent('--age', -400)).toMatchObject(rejected);
  expect(await sendStripeEvent('--age', 100)).toMatchObject({ code: 0 });
});

test('the secret can come from the environment, and the payload from standard input', async () => {
  process.env.WEBHOOK_SECRET = SECRET;
  const { stdin, ended } = startCli(['send', 'hmac', getUrl('payments'), '-', '-H', 'X-Shop: a:b']);
  stdin.end('{"id":"piped","type":"t"}');
  await ended.finally(() => delete process.env.WEBHOOK_SECRET);
  expect(await waitForHandledEvents('piped')).toMatchObject([{ headers: { 'x-shop': 'a:b' } }]);
});

test("a provider's options are given with -o", async () => {
  const options = ['header=x-sig', 'prefix=v=', 'encoding=base64', 'timestamp.header=x-at'].flatMap((option) => [
    '-o',
    option,
  ]);
  expect(await runCommand('send', 'HMAC', getUrl('custom'), '--secret', SECRET, ...options)).toMatchObject({ code: 0 });
});

const encodeUtf16 = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le');

test.each([
  ['plain', (text) => text],
  ['bom', (text) => `\uFEFF${text}`],
  ['utf-16le', encodeUtf16],
  ['utf-16be', (text) => encodeUtf16(text).swap16()],
])('a file saved as %s is sent as the same UTF-8 text', async (id, encode) => {
  const text = `{\r\n  "id": "${id}", "type": "t",\r\n  "note": "Việt 🎉", "big": 9007199254740993\r\n}\r\n`;
  expect(await send(createFile(encode(text)))).toMatchObject({ code: 0 });
  expect(await readStoredBody(id)).toBe(text);
  expect(await waitForHandledEvents(id)).toMatchObject([{ payload: { note: 'Việt 🎉', big: '9007199254740993' } }]);
});

test('any JSON in a file reaches the handler', async () => {
  const part = fc.jsonValue({ maxDepth: 2, stringUnit: 'binary' });
  // Integers of 16 digits or more arrive as strings.
  const value = fc
    .oneof(fc.array(part), fc.record({ part }))
    .filter((candidate) => !/\d{16}/.test(JSON.stringify(candidate)));
  const property = fc.property(value, fc.boolean(), async (payload, isUtf16) => {
    const text = JSON.stringify(payload, undefined, 2);
    const file = createFile(isUtf16 ? encodeUtf16(text) : text);
    const { json } = await runCommand('send', 'github', getUrl('github'), file, '--secret', SECRET, '--json');
    expect((await waitForHandledEvents(json[0].events[0].id)).map((event) => event.payload)).toEqual([
      JSON.parse(text),
    ]);
  });
  await fc.assert(property, { seed: 5, numRuns: 30 });
});

test('an array is sent as one event by a provider that has its id in the body', async () => {
  const [{ events }] = (await send(createFile('[{"id":1},2]'), '--json')).json;
  expect(await waitForHandledEvents(events[0].id)).toMatchObject([{ payload: [{ id: 1 }, 2] }]);
});

test('--raw sends bytes that are not JSON', async () => {
  expect(await send(createFile('a=1&b=2'), '--raw')).toMatchObject({ code: 0, out: '200 {"received":true}\n' });
  expect((await app.readRows('status, body')).at(-1)).toMatchObject({ status: 'dead', body: Buffer.from('a=1&b=2') });
});

test('a body that is too large shows the 413', async () => {
  const file = createFile(JSON.stringify({ id: 'large', type: 't', filler: 'x'.repeat(3_000_000) }));
  expect(await send(file)).toMatchObject({ code: 1, out: expect.stringMatching(/\n413 /) });
});

test('invalid usage names the cause, sends nothing and exits with 2', async () => {
  const rowsBefore = await app.readRows('id');
  for (const [args, message] of [
    [[createFile('{"id": 1,}')], /event.json is not JSON \(.*position 9/],
    [[createFile('')], /is not JSON/],
    [[createFile(Buffer.from('{"name":"caf\xe9"}', 'latin1'))], /is not UTF-8 or UTF-16 text/],
    [[`${createFile('')}.missing`], /Could not read .*ENOENT/],
    [['--raw'], /needs a file/],
    [['--copies', 0], /integer from 1 to 500/],
    [['-H', 'no colon'], /Name: value/],
    [['-H', 'x-note: Việt'], /Invalid character in header/],
    [['-o', 'algorithm=rot13'], /algorithm "rot13" is unknown/],
    [['--secret', ''], /WEBHOOK_SECRET/],
  ]) {
    expect(await send(...args)).toMatchObject(matchFailure(2, message));
  }
  expect(await runCommand('send', 'strip', getUrl('stripe'))).toMatchObject(
    matchFailure(2, /no provider "strip".*stripe/),
  );
  expect(await runCommand('send', 'hmac', 'localhost/webhooks')).toMatchObject(matchFailure(2, /full URL/));
  expect(await runCommand('keys', 'stripe')).toMatchObject(matchFailure(2, /needs no key pair/));
  expect(await runCommand('sned')).toMatchObject(matchFailure(2, /Did you mean send/));
  expect(await app.readRows('id')).toEqual(rowsBefore);
});

test('the exit code is 3 if the app is not running', async () => {
  const url = `http://127.0.0.1:${await getFreePort()}/webhooks/payments`;
  expect(await runCommand('send', 'hmac', url, '--secret', SECRET)).toMatchObject(
    matchFailure(3, /ECONNREFUSED.*Is the app/),
  );
});

test('--help lists the commands and the exit codes', async () => {
  const { code, out } = await runCommand('--help');
  expect(code).toBe(0);
  expect(out).toMatch(/send.*events.*show.*tail.*stats.*retry.*replay.*reconcile.*forward.*migrate.*Exit codes/s);
});
