import { crc32 } from 'node:zlib';
import { deliver, createRawRequest, createSender, toSources, getSourceUrl } from '../providers/support.js';
import { logs, startApp, type TestApp } from '../support/app.js';

const [mailgun, otherDomain] = [createSender('mailgun'), createSender('mailgun', {}, 'other')];
const [paypal, twilio, github] = [createSender('paypal'), createSender('twilio'), createSender('github')];
const bodyDedupeSender = createSender('github', { dedupeByBody: true }, 'by-body');
let app: TestApp;

beforeAll(async () => {
  app = await startApp({
    options: { sources: toSources(mailgun, otherDomain, paypal, twilio, github, bodyDedupeSender) },
  });
});
beforeEach(async () => {
  await app.waitUntilProcessed();
  await app.query('DELETE FROM webhook_events');
});

const getStatus = async (request) => (await deliver(app, request)).status;

describe('a captured Mailgun signature', () => {
  const createCapturedBody = () => JSON.parse(mailgun.signed().body.toString());
  const createForgedBody = ({ signature }, id = 'forged') => ({
    signature,
    'event-data': { id, event: 'failed', timestamp: 1 },
  });

  test('is accepted again with its own payload, and with no other, on any source', async () => {
    const body = createCapturedBody();
    const { timestamp, token } = body.signature;
    const shifted = { ...body.signature, timestamp: timestamp.slice(0, -1), token: timestamp.at(-1) + token };
    expect(await getStatus(createRawRequest(getSourceUrl('mailgun'), body))).toBe(200);
    expect(await getStatus(createRawRequest(getSourceUrl('mailgun'), JSON.stringify(body, null, 2)))).toBe(200);
    expect(await getStatus(createRawRequest(getSourceUrl('mailgun'), createForgedBody(body)))).toBe(401);
    expect(await getStatus(createRawRequest(getSourceUrl('mailgun'), createForgedBody({ signature: shifted })))).toBe(
      401,
    );
    expect(await getStatus(createRawRequest(getSourceUrl('other'), createForgedBody(body)))).toBe(401);
    expect(await app.readRows()).toMatchObject([{ type: 'delivered' }]);
    expect(logs.join()).toContain('already used for another payload');
  });

  test('is accepted for only one of many concurrent payloads', async () => {
    const body = createCapturedBody();
    const requests = Array.from({ length: 20 }, (_, count) =>
      createRawRequest(getSourceUrl('mailgun'), createForgedBody(body, `id${count}`)),
    );
    const statuses = await Promise.all(requests.map(getStatus));
    expect(statuses.filter((status) => status !== 401)).toEqual([200]);
    expect(await app.readRows()).toHaveLength(1);
  });
});

test('a captured PayPal signature is rejected for another body with the same CRC-32', async () => {
  const bodies = new Map<number, string>();
  const getBody = (count: number) => JSON.stringify({ id: `WH-${Math.imul(count, 2654435761) >>> 0}-${count}` });
  let count = 0;
  while (!bodies.has(crc32(getBody(count)))) bodies.set(crc32(getBody(count)), getBody(count++));
  const genuine = paypal.signedBody(bodies.get(crc32(getBody(count))));
  const forged = { ...genuine, body: Buffer.from(getBody(count)) };
  expect(await paypal.verify(forged)).toMatchObject({ valid: true });

  expect([await getStatus(genuine), await getStatus(forged), await getStatus(genuine)]).toEqual([200, 401, 200]);
  expect(await app.readRows()).toHaveLength(1);
});

test('a captured Twilio signature is rejected for fields that are split differently', async () => {
  const genuine = twilio.signedBody('MessageSid=SM1&MessageStatus=sent&To=1');
  const resendWithBody = (body: string) => getStatus({ ...genuine, body: Buffer.from(body) });
  expect(await getStatus(genuine)).toBe(200);
  expect(await resendWithBody('To=1&MessageStatus=sent&MessageSid=SM1')).toBe(200);
  expect(await resendWithBody('MessageSid=SM1&MessageStatus=sentTo1')).toBe(401);
  expect(await app.readRows()).toMatchObject([{ event_id: 'SM1:sent' }]);
});

describe('a body that is resent under a new unsigned id', () => {
  const sendAs = (sender, id: string, type: string, ref = 'main') =>
    getStatus(sender.signed({ id, type, payload: { ref } }));

  test('is a new event, as the provider documents', async () => {
    for (const id of ['a', 'b', 'a']) expect(await sendAs(github, id, 'push')).toBe(200);
    expect(await app.readRows()).toMatchObject([{ event_id: 'a' }, { event_id: 'b' }]);
  });

  test('is a duplicate with dedupeByBody, which also deduplicates by id', async () => {
    expect(await sendAs(bodyDedupeSender, 'a', 'push')).toBe(200);
    expect(await sendAs(bodyDedupeSender, 'b', 'delete')).toBe(200);
    expect(await sendAs(bodyDedupeSender, 'a', 'push', 'changed')).toBe(200);
    expect(await sendAs(bodyDedupeSender, 'b', 'push', 'next')).toBe(200);
    expect(await app.readRows()).toMatchObject([
      { event_id: 'a', type: 'push' },
      { event_id: 'b', type: 'push' },
    ]);
  });
});
