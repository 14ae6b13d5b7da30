import { sendgrid } from '../../src/webhooks/providers/index.js';
import { webhookTester } from '../../src/webhooks/testing/index.js';
import { createRecorder, SCHEMES, createSender, SERVICE_ACCOUNT, TOPIC_ARN, toSources } from '../providers/support.js';
import { TOKEN } from '../support/admin.js';
import { startApp, type TestApp } from '../support/app.js';
import { runCommand, createFile } from './support.js';

// A classic Mollie request has no duplicates, since each delivery is a new event.
const senders = SCHEMES.filter((scheme) => scheme !== 'mollie-classic').map((scheme) => createSender(scheme));
const [liveRecorder, localRecorder] = [createRecorder(), createRecorder()];
let liveApp: TestApp;
let localApp: TestApp;

beforeAll(async () => {
  const options = { sources: toSources(...senders), admin: { token: TOKEN } };
  liveApp = await startApp({ database: 'sqlite::memory:', options, providers: [liveRecorder.Recorder] });
  localApp = await startApp({ database: 'sqlite::memory:', options, providers: [localRecorder.Recorder] });
});

/** Returns the CLI flags for this source. An option whose value is a key is passed by name only. */
function getFlags({ key, provider }) {
  const providerOptions = Object.entries(provider.options).filter(
    ([name]) => !['secret', 'certificates', 'fetch', 'testPublicKey'].includes(name),
  );
  const options = providerOptions.map(([name, value]) =>
    value === key || name === 'publicKey' ? name : `${name}=${String(value)}`,
  );
  return ['--secret', key, ...options.flatMap((option) => ['-o', option])];
}

describe.each(senders)('$name', (source) => {
  const { name, provider } = source;

  test('send is accepted once and rejected when incorrectly signed, and forward delivers the same event', async () => {
    const send = (...args) =>
      runCommand(
        '--json',
        'send',
        provider.definition.name,
        `${liveApp.url}/webhooks/${name}`,
        ...getFlags(source),
        ...args,
      );
    expect(await send('--wrong-signature')).toMatchObject({ code: 1, json: [{ answers: [{ accepted: false }] }] });
    const sent = await send('--copies', 2);
    expect(sent).toMatchObject({ code: 0, err: '' });
    const rows = await liveApp.waitUntilProcessed();
    expect(liveRecorder.getEventsFrom(name)).toMatchObject(sent.json[0].events);
    expect(liveRecorder.getEventsFrom(name)).toHaveLength(1);

    const admin = ['--admin-url', liveApp.url, '--token', TOKEN];
    const { id } = rows.find((row) => row.source === name);
    expect(await runCommand('forward', id, localApp.url, ...admin, ...getFlags(source))).toMatchObject({
      code: 0,
      err: '',
    });
    await localApp.waitUntilProcessed();
    const [{ id: eventId, type, tenant, orderingKey, occurredAt }] = liveRecorder.getEventsFrom(name);
    expect(localRecorder.getEventsFrom(name)).toMatchObject([
      { id: name === 'plaid' ? expect.any(String) : eventId, type, tenant, orderingKey, occurredAt },
    ]);
  });

  test('the testing kit sends it correctly signed, incorrectly signed and twice', async () => {
    const webhooks = webhookTester(localApp.app, { timeoutMs: 60_000 });
    await webhooks.reset();
    const rejected = await webhooks.send(name, undefined, { wrongSignature: true });
    expect(await webhooks.drain()).toEqual([]);
    const sent = await webhooks.send(name);
    expect([sent.status, sent.text]).not.toEqual([rejected.status, rejected.text]);
    expect((await sent.again()).status).toBe(sent.status);
    expect(await webhooks.drain()).toMatchObject([{ source: name, status: 'succeeded' }]);
  });
});

test.each([
  ['appStore', 'bundleId', 'com.example.app'],
  ['awsSns', 'topicArn', TOPIC_ARN],
  ['googlePubSub', 'serviceAccountEmail', SERVICE_ACCOUNT],
  ['paypal', 'webhookId', 'HOOK2'],
  ['plaid', 'secret', 'secret'],
])('the testing kit signs for %s with a lookup by tenant and no test key', async (scheme, option, value) => {
  const lookUpValue = ({ tenant }) => (tenant === 'acme' ? value : undefined);
  const sender = createSender(scheme, { [option]: lookUpValue, testPublicKey: undefined, certificates: undefined });
  const { app } = await startApp({ database: 'sqlite::memory:', options: { sources: toSources(sender) } });
  const webhooks = webhookTester(app);
  expect(await webhooks.send(scheme, undefined, { tenant: 'acme' })).toMatchObject({ status: 200 });
  expect(await webhooks.send(scheme, undefined, { tenant: 'acme', wrongSignature: true })).toMatchObject({
    status: 401,
  });
});

test('keys generates a key pair with which send signs a batch that is accepted', async () => {
  const [{ publicKey, privateKey }] = (await runCommand('keys', 'sendgrid', '--json')).json;
  const app = await startApp({ options: { sources: { mail: sendgrid({ publicKey }) } } });
  const batch = createFile(JSON.stringify(['a', 'b'].map((id) => ({ sg_event_id: id, event: 'open' }))));
  const { out } = await runCommand('send', 'sendgrid', `${app.url}/webhooks/mail`, batch, '--secret', privateKey);
  expect(out).toMatch(/^Sent open a\nSent open b\n200 /);
  expect(await app.readRows()).toHaveLength(2);
});
