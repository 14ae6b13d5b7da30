import {
  asTime,
  bodyHmac,
  defineProvider,
  fill,
  hmac,
  hmacOf,
  jsonRequest,
} from '../../src/webhooks/providers/index.js';
import { SECRET, startApp } from '../support/app.js';
import { deliver, createRawRequest, createRecorder, Sender, getSourceUrl } from './support.js';

test('a custom provider verifies, describes and responds like a preset', async () => {
  const acme = defineProvider(() => ({
    name: 'acme',
    ...bodyHmac({ header: 'acme-signature', encoding: 'base64', timestamp: { header: 'acme-time' } }),
    toleranceSeconds: 300,
    events: (request) => request.batch(),
    id: ({ payload }) => payload?.uuid,
    type: ({ payload }) => payload?.kind,
    orderingKey: ({ payload }) => payload?.order?.id,
    occurredAt: ({ payload }) => asTime(payload?.at),
    answers: { accepted: { status: 200, body: 'OK' } },
    compose: (event, url) => jsonRequest(url, [fill(event, { kind: 'order.paid' }, { id: 'uuid', type: 'kind' })]),
  }));
  const sender = new Sender('acme', acme({ secret: SECRET }), SECRET);
  const { Recorder, receivedEvents } = createRecorder();
  const app = await startApp({ options: { sources: { acme: sender.provider } }, providers: [Recorder] });

  expect(await deliver(app, sender.signed({}, new Date(0)))).toMatchObject({ status: 401 });
  const request = sender.signed({ id: 'u1', payload: { order: { id: 7 }, at: 1_700_000_000 } });
  expect(await deliver(app, request)).toMatchObject({ status: 200, text: 'OK' });
  await app.waitUntilProcessed();
  expect(receivedEvents).toMatchObject([
    { id: 'u1', type: 'order.paid', orderingKey: '7', occurredAt: new Date(1.7e12) },
  ]);
});

test("hmac's options describe another sender's scheme", async () => {
  const provider = hmac({
    secret: SECRET,
    header: 'X-Sig',
    prefix: 'sha512=',
    algorithm: 'sha512',
    encoding: 'base64url',
    timestamp: { header: 'X-Time', unit: 'milliseconds', preamble: (time) => `${time}|` },
    idFrom: { header: 'X-Id' },
    typeFrom: 'meta.kind',
  });
  const sender = new Sender('own', provider, SECRET);
  const [time, body] = [String(Date.now()), '{"meta":{"kind":"a.b"}}'];
  const signature = hmacOf(SECRET, [`${time}|${body}`], { algorithm: 'sha512', encoding: 'base64url' });
  const request = createRawRequest(getSourceUrl('own'), body, {
    'x-sig': `sha512=${signature}`,
    'x-time': time,
    'x-id': '1',
  });
  expect(await sender.verify(request)).toMatchObject({ valid: true });
  expect(sender.read(request)).toMatchObject([{ id: '1', type: 'a.b' }]);
});
