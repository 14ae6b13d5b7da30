import { hashContent } from '../../src/webhooks/providers/core/request.js';
import { checkProvider } from '../../src/webhooks/providers/core/check-provider.js';
import { catalog } from '../../src/webhooks/providers/catalog.js';
import type { OutgoingRequest } from '../../src/webhooks/providers/index.js';
import { startApp, type TestApp } from '../support/app.js';
import {
  createRawRequest,
  createRecorder,
  createSender,
  deliver,
  getSourceUrl,
  type Sender,
  toSources,
} from './support.js';

const [adyen, meta, twilio, zoom, hubspot, vnpay, stripe] = [
  'adyen',
  'meta',
  'twilio',
  'zoom',
  'hubspot',
  'vnpay',
  'stripe',
].map((scheme) => createSender(scheme));
const [razorpay, linear] = [createSender('razorpay'), createSender('linear')];
const razorpayById = createSender('razorpay', { dedupeByBody: false }, 'razorpay-by-id');
const fragmentSenders = ['twilio', 'hubspot', 'square'].flatMap((scheme) =>
  ['', '?v=2'].map((query, index) => {
    const name = `${scheme}-fragment-${index}`;
    const url = getSourceUrl(name) + query;
    return { name, url, sender: createSender(scheme, { publicUrl: `${url}#rc=3&rp=all?a` }, name) };
  }),
);
const { Recorder, receivedEvents } = createRecorder();
let app: TestApp;

beforeAll(async () => {
  const senders = [adyen, meta, twilio, zoom, hubspot, vnpay, stripe, razorpay, linear, razorpayById];
  const sources = toSources(...senders, ...fragmentSenders.map(({ sender }) => sender));
  app = await startApp({ options: { sources }, providers: [Recorder] });
});

/** Delivers each request twice, and returns the events that the handler received, in the order of their rows. */
async function deliverTwice(...requests: OutgoingRequest[]) {
  receivedEvents.length = 0;
  for (const request of [...requests, ...requests]) {
    expect((await deliver(app, request)).status).toBe(200);
    await app.waitUntilProcessed();
  }
  return [...receivedEvents];
}

const signChange = (value: object, field = 'messages') =>
  meta.signedBody({ object: 'whatsapp_business_account', entry: [{ id: '1', changes: [{ field, value }] }] });
const signForm = (body: string, query = '') => twilio.sign(createRawRequest(getSourceUrl('twilio') + query, body));
const signReport = (merchantAccountCode: string) =>
  adyen.signed({
    payload: { eventCode: 'REPORT_AVAILABLE', pspReference: 'batch_12.csv', merchantAccountCode, success: 'true' },
  });
const signRecording = (token: string, uuid = 'meeting1') => {
  const object = { uuid, recording_files: [{ id: 'file1', download_url: `https://zoom.example/${token}` }] };
  return zoom.signedBody({ event: 'recording.completed', event_ts: 1, payload: { object }, download_token: token });
};
const signAssociation = (toObjectId: number) =>
  hubspot.signedBody([
    {
      portalId: 1,
      subscriptionId: 2,
      eventId: 3,
      occurredAt: 4,
      subscriptionType: 'contact.associationChange',
      fromObjectId: 5,
      toObjectId,
    },
  ]);
const signPayment = (vnp_TransactionStatus: string) =>
  vnpay.signed({
    payload: {
      vnp_TmnCode: 'T',
      vnp_TxnRef: 'A',
      vnp_TransactionNo: '1',
      vnp_ResponseCode: '00',
      vnp_TransactionStatus,
    },
  });
const signThinEvent = (context?: string, sender = stripe) =>
  sender.signedBody({ id: 'evt_thin', object: 'v2.core.event', type: 'v2.core.account.updated', context });

describe('distinct events all run', () => {
  test('Adyen reports with one file name for two merchant accounts', async () => {
    const events = await deliverTwice(signReport('ShopEU'), signReport('ShopUS'));
    expect(events.map(({ payload }) => payload.merchantAccountCode)).toEqual(['ShopEU', 'ShopUS']);
  });

  test.each(['recipient_participant_id', 'recipient_participant_user_id'])(
    'Meta group statuses that differ in %s',
    async (field) => {
      const statuses = ['1', '2', '3'].map((participant) => ({ id: field, status: 'read', [field]: participant }));
      const events = await deliverTwice(signChange({ statuses }));
      expect(events.map(({ payload }) => payload[field]).sort()).toEqual(['1', '2', '3']);
      expect(new Set(meta.read(signChange({ statuses })).map(({ orderingKey }) => orderingKey)).size).toBe(3);
    },
  );

  test('a Meta message and its history entry, which has its own type', async () => {
    const value = { messages: [{ id: 'wamid.old', type: 'image', image: { id: '9' } }] };
    const events = await deliverTwice(signChange(value, 'history'), signChange(value));
    expect(events).toMatchObject([{ type: 'history.image' }, { id: 'wamid.old', type: 'message.image' }]);
  });

  test.each([
    ['calls', 'CallSid=CA1&CallStatus=in-progress&Digits=1'],
    ['messages', 'MessageSid=SM1&SmsStatus=received&Body=yes'],
  ])('Twilio %s with equal fields and different queries', async (_kind, body) => {
    const fields = Object.fromEntries(new URLSearchParams(body));
    const events = await deliverTwice(
      signForm(body),
      signForm(body, '?question=1'),
      signForm(body, '?question=2&Digits=9'),
    );
    expect(events.map(({ payload }) => payload)).toEqual([
      fields,
      { ...fields, query: { question: '1' } },
      { ...fields, query: { question: '2', Digits: '9' } },
    ]);
  });

  test('HubSpot association changes that share an eventId', async () => {
    expect(await deliverTwice(signAssociation(6), signAssociation(7))).toHaveLength(2);
  });

  test('a VNPay payment that is incomplete, then successful', async () => {
    const events = await deliverTwice(signPayment('01'), signPayment('00'));
    expect(events).toMatchObject([{ type: 'payment.failed' }, { id: 'T:A:1:00', type: 'payment.succeeded' }]);
  });

  test('Stripe thin events, under the tenant in their context', async () => {
    const events = await deliverTwice(signThinEvent('acct_1'), signThinEvent('acct_platform/acct_2'), signThinEvent());
    expect(events.map(({ tenant }) => tenant)).toEqual(['acct_1', 'acct_2', undefined]);
  });
});

describe('a repeated event runs once', () => {
  test('Twilio Conversations, with a higher RetryCount', async () => {
    const signAttempt = (count: number, sid = 'IM1') =>
      signForm(`EventType=onMessageAdded&RetryCount=${count}&MessageSid=${sid}`);
    const events = await deliverTwice(signAttempt(0), signAttempt(1), signAttempt(12), signAttempt(1, 'IM2'));
    expect(events).toMatchObject(
      ['IM1', 'IM2'].map((MessageSid) => ({ type: 'onMessageAdded', payload: { MessageSid } })),
    );
  });

  test('Twilio, with its query in another encoding', async () => {
    const request = signForm('CallSid=CA2', '?name=a%20b');
    expect(await deliverTwice(request, { ...request, url: request.url.replace('a%20b', '%61+b') })).toHaveLength(1);
  });

  test('Zoom, with new download tokens', async () => {
    const events = await deliverTwice(signRecording('a'), signRecording('b'), signRecording('c', 'meeting2'));
    expect(events.map(({ payload }) => payload.download_token)).toEqual(['a', 'c']);
  });

  test.each<[string, Sender, string, number]>([
    ['razorpay', razorpay, 'x-razorpay-event-id', 1],
    ['linear', linear, 'linear-delivery', 1],
    ['razorpay, unless dedupeByBody is false', razorpayById, 'x-razorpay-event-id', 2],
  ])('%s, under another unsigned id', async (_name, sender, header, expectedCount) => {
    const request = sender.signed();
    const replayed = { ...request, headers: { ...request.headers, [header]: 'other' } };
    expect(await deliverTwice(request, replayed)).toHaveLength(expectedCount);
  });

  test('Linear, with the webhookTimestamp of its first attempt or a new one', async () => {
    const unsigned = linear.compose();
    const retries = [421, 61, 1, 0].map((minutes) => linear.sign(unsigned, new Date(Date.now() - minutes * 60_000)));
    expect(await deliverTwice(...retries)).toHaveLength(1);
  });
});

test('each Meta message has the contact of its own sender', () => {
  const contacts = [{ user_id: 'US.1', wa_id: '' }, { user_id: 'US.2' }, { wa_id: '1555' }];
  const messages = [{ from_user_id: 'US.1', from: '' }, { from_user_id: 'US.2' }, { from: '1555' }, { from: '' }, {}];
  const events = meta.read(signChange({ contacts, messages }));
  expect(events.map(({ payload }: any) => payload.contact)).toEqual([...contacts, undefined, undefined]);
});

test('Twilio rejects a query parameter that is appended after 1,000 separators', async () => {
  const request = signForm('CallSid=CA3', '?a=1');
  expect(await twilio.verify({ ...request, url: `${request.url}${'&'.repeat(1000)}b=2` })).toMatchObject({
    valid: false,
  });
});

test.each(fragmentSenders)('$name ignores the fragment of publicUrl', async ({ sender, url }) => {
  const request = sender.sign({ ...sender.compose(), url });
  // Square signs the registered query, whatever query the request has.
  const proxied = sender.name.startsWith('square')
    ? [{ ...request, url: `${getSourceUrl(sender.name)}?via=proxy` }]
    : [];
  expect(await deliverTwice(request, ...proxied)).toHaveLength(1);
});

test.each(['razorpay', 'linear'])('the default dedupeByBody of %s allows reconcile', (name) => {
  expect(() => checkProvider(catalog[name]({ secret: 'a', reconcile: { fetch() {} } }))).not.toThrow();
});

describe('formerIdentity', () => {
  const recording = signRecording('a');

  test.each<[string, Sender, OutgoingRequest, object]>([
    ['an Adyen report', adyen, signReport('Shop'), { id: 'REPORT_AVAILABLE:batch_12.csv:true' }],
    [
      'a Meta group status',
      meta,
      signChange({ statuses: [{ id: 'm', status: 'read', recipient_participant_id: '1' }] }),
      { id: 'm:read' },
    ],
    ['a Meta history message', meta, signChange({ messages: [{ id: 'm' }] }, 'history'), { id: 'm' }],
    ['a Twilio call with a query', twilio, signForm('CallSid=CA1', '?a=1'), { id: hashContent('CallSid=CA1') }],
    [
      'a Twilio message with a query',
      twilio,
      signForm('MessageSid=SM1&SmsStatus=sent', '?a=1'),
      { idScope: undefined },
    ],
    ['a Twilio retry', twilio, signForm('RetryCount=2'), { id: hashContent('RetryCount=2') }],
    ['a Zoom recording', zoom, recording, { id: hashContent(recording.body) }],
    ['a HubSpot association', hubspot, signAssociation(6), { id: '1:2:3::4' }],
    ['an incomplete VNPay payment', vnpay, signPayment('01'), { id: 'T:A:1:00' }],
    ['a Stripe thin event', stripe, signThinEvent('acct_1'), { tenant: undefined }],
  ])('of %s is its key in storage format 1', (_name, sender, request, expected) => {
    expect(sender.read(request)[0].formerIdentity).toStrictEqual(expected);
  });

  test('is absent where the key is unchanged', () => {
    for (const sender of [adyen, meta, twilio, zoom, hubspot, vnpay, stripe]) {
      expect(sender.read(sender.signed())[0].formerIdentity).toBeUndefined();
    }
    expect(twilio.read(signForm('RetryCount=0'))).toMatchObject([
      { id: hashContent('RetryCount=0'), formerIdentity: undefined },
    ]);
  });

  test("is absent where the user's function supplies the changed part", () => {
    expect(createSender('zoom', { id: () => 'a' }).read(recording)[0].formerIdentity).toBeUndefined();
    expect(
      createSender('stripe', { tenant: () => 'a' }).read(signThinEvent('acct_1'))[0].formerIdentity,
    ).toBeUndefined();
  });
});
