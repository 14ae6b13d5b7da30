import { discordAnswers, slackAnswers, vnpayAnswers } from '../../src/webhooks/providers/index.js';
import { logs, startApp, type TestApp } from '../support/app.js';
import { deliver, createRecorder, createSender, toSources } from './support.js';

describe.each(['express', 'fastify'] as const)('on %s', (platform) => {
  let decide: (event, context) => unknown;
  const beforeAccept = async (event, context) => decide(event, context);
  const schemes = ['vnpay', 'discord', 'slack', 'sendgrid', 'stripe', 'twilio'];
  const senders = schemes.map((scheme) => createSender(scheme, { beforeAccept }));
  const [vnpay, discord, slack, sendgrid, stripe, twilio] = senders;
  const { Recorder, receivedEvents } = createRecorder();
  let app: TestApp;

  beforeAll(async () => {
    app = await startApp({ platform, options: { sources: toSources(...senders) }, providers: [Recorder] });
  });
  beforeEach(async () => {
    await app.waitUntilProcessed();
    receivedEvents.length = 0;
    decide = () => undefined;
  });

  const deliverAndParse = async (request) => JSON.parse((await deliver(app, request)).text);
  const getHandledEvents = async () => {
    await app.waitUntilProcessed();
    return receivedEvents;
  };

  test('VNPay gets an error code for an unknown order or a wrong amount, and a later retry is accepted', async () => {
    const amounts = new Map<string, number>();
    decide = ({ payload }) => {
      if (!amounts.has(payload.vnp_TxnRef)) return vnpayAnswers.unknownOrder;
      return amounts.get(payload.vnp_TxnRef) === payload.vnp_Amount / 100 ? undefined : vnpayAnswers.wrongAmount;
    };
    const request = vnpay.signed();
    expect(await deliverAndParse(request)).toMatchObject({ RspCode: '01' });
    amounts.set('ORDER1', 1);
    expect(await deliverAndParse(request)).toMatchObject({ RspCode: '04' });
    expect(await getHandledEvents()).toEqual([]);
    amounts.set('ORDER1', 45000);
    expect(await deliverAndParse(request)).toMatchObject({ RspCode: '00' });
    expect(await deliverAndParse(request)).toMatchObject({ RspCode: '02' });
    expect(await getHandledEvents()).toHaveLength(1);
  });

  test.each([
    [2, undefined, { type: 5 }, 1],
    [3, undefined, { type: 6 }, 1],
    [4, undefined, { type: 8, data: { choices: [] } }, 1],
    [5, undefined, { type: 5 }, 1],
    [2, discordAnswers.message('Hi'), { type: 4, data: { content: 'Hi' } }, 1],
    [2, discordAnswers.defer({ ephemeral: true }), { type: 5, data: { flags: 64 } }, 1],
    [3, discordAnswers.update({ content: 'Done' }), { type: 7, data: { content: 'Done' } }, 1],
    [2, discordAnswers.modal({ title: 'T' }), { type: 9, data: { title: 'T' } }, 1],
    [4, discordAnswers.choices([{ name: 'a' }]), { type: 8, data: { choices: [{ name: 'a' }] } }, 0],
  ])(
    'Discord interaction %d with %j gets the response %j, as does its duplicate',
    async (type, decision, response, storedCount) => {
      decide = () => decision;
      const request = discord.signed({ type: `interaction.${type}` });
      expect([await deliverAndParse(request), await deliverAndParse(request)]).toEqual([response, response]);
      expect(await getHandledEvents()).toHaveLength(storedCount);
    },
  );

  test("Discord's webhook events and their ping get 204 with a content type", async () => {
    for (const request of [discord.signedBody({ type: 0 }), discord.signed({ type: 'ENTITLEMENT_CREATE' })]) {
      expect(await deliver(app, request)).toMatchObject({
        status: 204,
        headers: { 'content-type': 'application/json' },
      });
    }
    expect(await getHandledEvents()).toHaveLength(1);
  });

  test.each([
    ['block_actions', undefined, '', 1],
    ['slash_command', slackAnswers.message('On it'), '{"text":"On it"}', 1],
    ['view_submission', slackAnswers.view('push', { a: 1 }), '{"response_action":"push","view":{"a":1}}', 1],
    ['view_submission', slackAnswers.errors({ a: 'No' }), '{"response_action":"errors","errors":{"a":"No"}}', 0],
    ['block_suggestion', slackAnswers.options([]), '{"options":[]}', 0],
  ])('Slack %s with %j gets the response %j', async (type, decision, text, storedCount) => {
    decide = () => decision;
    expect(await deliver(app, slack.signed({ type }))).toMatchObject({ status: 200, text });
    expect(await getHandledEvents()).toHaveLength(storedCount);
  });

  test('Twilio gets empty TwiML, by POST or GET', async () => {
    const query = { ...twilio.compose(), method: 'GET' as const, body: Buffer.alloc(0) };
    for (const request of [
      twilio.signed(),
      twilio.sign({ ...query, url: `${query.url}?MessageSid=SM9&SmsStatus=sent` }),
    ]) {
      expect(await deliver(app, request)).toMatchObject({
        status: 200,
        text: '<Response/>',
        headers: { 'content-type': expect.stringContaining('text/xml') },
      });
    }
    expect(await getHandledEvents()).toContainEqual(expect.objectContaining({ id: 'SM9:sent' }));
  });

  test('beforeAccept is not called for an invalid signature or a handshake', async () => {
    const calls: unknown[] = [];
    decide = (event) => void calls.push(event);
    expect((await deliver(app, stripe.compose())).status).toBe(401);
    expect(await deliverAndParse(slack.signedBody({ type: 'url_verification', challenge: 'c' }))).toEqual({
      challenge: 'c',
    });
    await deliver(app, stripe.signed({ id: 'evt_seen' }));
    expect(calls).toMatchObject([{ id: 'evt_seen', source: 'stripe', type: 'payment_intent.succeeded' }]);
  });

  test('a mutation of the payload in beforeAccept is not stored', async () => {
    decide = ({ payload }) => void (payload.email = 'changed');
    await deliver(app, sendgrid.signed());
    expect(await getHandledEvents()).toMatchObject([{ payload: { email: 'user@example.com' } }]);
  });

  test('in a batch, only the rejected events are not stored', async () => {
    decide = ({ id }) => (id === 'b' ? { reject: { status: 422 } } : undefined);
    const request = sendgrid.signed({ payload: [{ sg_event_id: 'a' }, { sg_event_id: 'b' }] });
    expect((await deliver(app, request)).status).toBe(422);
    expect(await getHandledEvents()).toMatchObject([{ id: 'a' }]);
  });

  test.each([
    ['throws', () => Promise.reject(new Error('order lookup failed'))],
    ['returns false', () => false],
    ['returns true', () => true],
    ['returns an unwrapped response', () => ({ status: 200 })],
  ])('when beforeAccept %s, the response is 503 and nothing is stored', async (_description, failure) => {
    decide = failure;
    expect((await deliver(app, stripe.signed())).status).toBe(503);
    expect(await getHandledEvents()).toEqual([]);
  });

  test('when beforeAccept times out, it is aborted and its late result stores nothing', async () => {
    let aborted: Promise<unknown> | undefined;
    decide = (_event, { signal }) =>
      (aborted = new Promise<void>((resolve) => (signal.onabort = () => setImmediate(resolve))));
    expect(await deliverAndParse(vnpay.signed())).toMatchObject({ RspCode: '99' });
    await aborted;
    expect(await getHandledEvents()).toEqual([]);
    expect(logs.join()).toMatch(/timed out after \d+ ms/);
  });

  test('a signed batch with a deeply nested event is stored', async () => {
    const request = sendgrid.signedBody(`[{"a":${'['.repeat(50_000)}${']'.repeat(50_000)}}]`);
    expect((await deliver(app, request)).status).toBe(200);
    expect((await app.waitUntilProcessed()).at(-1)).toMatchObject({
      source: 'sendgrid',
      status: 'succeeded',
      last_error: null,
    });
  });
});
