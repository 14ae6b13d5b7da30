import { logs, SECRET, startApp, type TestApp } from '../support/app.js';
import { deliver, createRawRequest, Sender, createSender, toSources, getSourceUrl } from './support.js';

const withKey = ({ name, provider }: Sender, key: string) => new Sender(name, provider, key);
const signAs = (scheme: string) => (sender: Sender) => ({
  ...createSender(scheme).signed(),
  url: getSourceUrl(sender.name),
});
const withoutHeader = (name: string) => (sender: Sender) => {
  const request = sender.signed();
  delete request.headers[name];
  return request;
};

// prettier-ignore
const CASES: [string, string, (sender: Sender) => any, RegExp, object?][] = [
  ['no signature', 'stripe', (sender) => sender.compose(), /the stripe-signature header is missing\.$/],
  ['no timestamp', 'polar', withoutHeader('webhook-timestamp'), /the webhook-timestamp header is missing\.$/],
  ['an old timestamp', 'stripe', (sender) => sender.signed({}, new Date(Date.now() - 412_000)), /timestamp is 41\d s old and 300 s are allowed: check this host's clock/],
  ['a future timestamp', 'slack', (sender) => sender.signed({}, new Date(Date.now() + 900_000)), /s in the future/],
  ['a wrong secret', 'github', (sender) => withKey(sender, 'wrong').signed(), /no secret matched: check that the secret/],
  ['a secret with a trailing newline', 'github', (sender) => sender.signed(), /white space or a quote/, { secret: `${SECRET}\n` }],
  ['a secret in quotes', 'github', (sender) => sender.signed(), /white space or a quote/, { secret: `"${SECRET}"` }],
  ['a wrong public key', 'discord', signAs('discord'), /check that publicKey/],
  ['a wrong PayPal signature', 'paypal', signAs('paypal'), /no secret matched: check that webhookId/],
  ["another provider's headers", 'hmac', signAs('stripe'), /x-signature header is missing; its headers look like those of stripe,/],
  ["Svix's headers", 'standardWebhooks', signAs('svix'), /look like those of svix,/],
  ["another provider's body", 'momo', signAs('twilio'), /not in the form of momo; its headers look like those of twilio,/],
  ['another version', 'standardWebhooks', signAs('standardWebhooks-v1a'), /a v1 signature in the webhook-signature header is missing/],
  ['another URL', 'twilio', (sender) => ({ ...sender.signed(), url: `http://inner/webhooks/${sender.name}?key=${SECRET}` }), /that http:\/\/inner\/webhooks\/\w+ is exactly the registered URL; if it is not, set publicUrl/],
  ['a wrong token', 'gitlab', (sender) => withKey(sender, `${SECRET}-old`).signed(), /no secret matched/],
  ['invalid JSON', 'mailgun', (sender) => createRawRequest(getSourceUrl(sender.name), `{"signature":${SECRET}`), /not in the form of mailgun\.$/],
];

const senders = CASES.map(([, scheme, , , options], index) => createSender(scheme, options, `source${index}`));
const repeatedSender = createSender('github', {}, 'repeated');
let app: TestApp;

beforeAll(async () => {
  app = await startApp({ options: { sources: toSources(...senders, repeatedSender) } });
});

test.each(
  CASES.map(([description, , createRequest, message], index) => ({
    description,
    createRequest,
    message,
    sender: senders[index],
  })),
)(
  'the log explains $description without a secret, and the response is a generic 401',
  async ({ createRequest, message, sender }) => {
    const request = createRequest(sender);
    expect(await deliver(app, request)).toMatchObject({
      status: 401,
      text: '{"statusCode":401,"message":"Unauthorized"}',
    });
    expect(logs).toEqual([expect.stringMatching(message)]);
    expect(logs[0]).toContain(`"${sender.name}"`);
    const signatures = sender.provider.definition.signatureHeaders.flatMap((name) => request.headers[name] ?? []);
    for (const secret of [SECRET.slice(0, 8), ...signatures]) expect(logs[0]).not.toContain(secret);
  },
);

test('repeated rejections are logged once for each reason', async () => {
  const requests = Array.from({ length: 20 }, () => [
    repeatedSender.compose(),
    withKey(repeatedSender, 'wrong').signed(),
  ]).flat();
  await Promise.all(requests.map((request) => deliver(app, request)));
  expect(logs.toSorted()).toEqual([
    expect.stringContaining('no secret matched'),
    expect.stringContaining('is missing'),
  ]);
});
