import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { gzipSync } from 'node:zlib';
import { WebhookInputError, WebhooksService } from '../../src/webhooks/index.js';
import { Provider } from '../../src/webhooks/providers/core/provider.js';
import { hmac, stripe } from '../../src/webhooks/providers/index.js';
import { createRecorder, createSender, deliver, SCHEMES, Sender, toSources } from '../providers/support.js';
import {
  backend,
  describeOnDatabaseServers,
  logs,
  SECRET,
  signBody,
  startApp,
  waitUntil,
  type TestApp,
} from '../support/app.js';
import { dumpTables } from '../support/dump.js';

const getService = (app: TestApp) => app.app.get(WebhooksService);

/** `secrets` is read on each request, so a test corrects the secret by changing the array. */
async function startWithWrongSecret(options = {}, database?: string) {
  const secrets = ['a-wrong-secret'];
  const { receivedEvents, Recorder } = createRecorder();
  const app = await startApp({
    database,
    providers: [Recorder],
    options: { sources: { payments: hmac({ secret: secrets }) }, quarantine: {}, ...options },
  });
  return { app, receivedEvents, service: getService(app), correctSecret: () => void (secrets[0] = SECRET) };
}

test('nothing is kept by default', async () => {
  const { app, service } = await startWithWrongSecret({ quarantine: undefined });
  expect((await app.send({ id: 'rejected-id' })).status).toBe(401);
  expect(await service.listQuarantine()).toEqual({ requests: [], usedBytes: 0, maxBytes: 0 });
  expect(await dumpTables(app)).not.toContain('rejected-id');
});

test('reverify stores the requests that pass, once and in order, and keeps the others', async () => {
  const { app, receivedEvents, service, correctSecret } = await startWithWrongSecret();
  const compressed = gzipSync('{"id":"c","type":"t"}');
  const statuses = [
    await app.send({ id: 'a' }),
    await app.send({ id: 'a' }),
    await app.send({ id: 'forged' }, undefined, { 'x-signature': signBody('other') }),
    await app.send({ id: 'b', note: 'x'.repeat(2_500_000) }),
    await app.send(compressed, undefined, { 'content-encoding': 'gzip' }),
  ].map(({ status }) => status);
  expect(statuses).toEqual([401, 401, 401, 401, 401]);
  expect(await service.reverify({ source: 'payments' })).toEqual({ count: 0, stored: 0, duplicates: 0, failed: 5 });
  expect(await app.readRows()).toEqual([]);

  correctSecret();
  const firstStep = await service.reverify({ source: 'payments', budgetMs: 0 });
  expect(firstStep).toMatchObject({ count: 1, stored: 1, next: expect.any(String) });
  const rest = await service.reverify({ source: 'payments', cursor: firstStep.next });
  expect(rest).toEqual({ count: 3, stored: 2, duplicates: 1, failed: 1 });
  expect((await app.waitUntilProcessed()).map((row) => row.event_id)).toEqual(['a', 'b', 'c']);
  expect(receivedEvents.map(({ id }) => id).sort()).toEqual(['a', 'b', 'c']);
  expect(receivedEvents.find(({ id }) => id === 'b').payload.note).toHaveLength(2_500_000);

  const { requests, usedBytes } = await service.listQuarantine();
  expect(requests).toEqual([
    { id: 3, source: 'payments', reason: 'signature', receivedAt: expect.any(Date), bytes: usedBytes },
  ]);
  expect(await service.clearQuarantine({ source: 'payments' })).toEqual({ count: 1 });
  expect(await service.listQuarantine()).toMatchObject({ requests: [], usedBytes: 0 });
  expect(await dumpTables(app)).not.toContain('forged');
});

test('a timestamp is checked against the arrival time', async () => {
  const secrets = ['a-wrong-secret'];
  const sender = new Sender('stripe', stripe({ secret: secrets }), SECRET);
  const app = await startApp({ options: { sources: toSources(sender), quarantine: {} } });
  const sentAt = new Date('2020-01-01T00:00:00Z');
  for (const id of ['on-time', 'replayed']) await deliver(app, sender.signed({ id }, sentAt));
  await waitUntil(async () => expect((await getService(app).listQuarantine()).requests).toHaveLength(2));
  await app.query(
    `UPDATE webhook_quarantine SET received_at = '2020-01-01 00:00:02${backend === 'postgres' ? 'Z' : ''}' WHERE id = 1`,
  );
  await app.close();

  secrets[0] = SECRET;
  const options = { sources: toSources(sender), quarantine: { maxAgeMs: 2 ** 42 } };
  const restarted = await startApp({ database: app.database, options });
  expect(await getService(restarted).reverify({ source: 'stripe' })).toMatchObject({ stored: 1, failed: 1 });
  expect(await restarted.readRows()).toMatchObject([{ event_id: 'on-time' }]);
});

test('a tenant that the lookup did not know is recovered, and a failing lookup loses nothing', async () => {
  let lookUpSecret = (_tenant: string): string | undefined => undefined;
  const sources = { shops: hmac({ secret: ({ tenant }) => lookUpSecret(tenant) }) };
  const app = await startApp({ options: { sources, quarantine: {} } });
  const service = getService(app);
  for (const tenant of ['one', 'two']) await app.send({}, `/webhooks/shops/${tenant}`);

  lookUpSecret = () => {
    throw new Error('the vault is down');
  };
  expect(await service.reverify({ source: 'shops' })).toMatchObject({ failed: 2, error: 'the vault is down' });
  const page = await service.listQuarantine({ limit: 1 });
  expect(page.requests).toMatchObject([{ tenant: 'two', reason: 'tenant' }]);
  expect((await service.listQuarantine({ cursor: page.next })).requests).toMatchObject([{ tenant: 'one' }]);
  lookUpSecret = () => SECRET;
  expect(await service.reverify({ source: 'shops', tenant: 'two' })).toMatchObject({ stored: 1, failed: 0 });
  expect(await app.readRows()).toMatchObject([{ tenant: 'two' }]);
});

test('every preset is recovered, and no static credential is stored', async () => {
  const senders = SCHEMES.map((scheme) => createSender(scheme));
  const failure = { valid: false, reason: 'signature', detail: 'misconfigured' } as const;
  const misconfigured = senders.map(({ name, provider: { definition, options } }) => [
    name,
    new Provider({ ...definition, verify: () => failure }, options),
  ]);
  const app = await startApp({ options: { sources: Object.fromEntries(misconfigured), quarantine: {} } });
  const proxyHeaders = { cookie: 'session=proxy-credential', 'x-original-url': '/path?token=proxy-credential' };
  for (const sender of senders) {
    const request = sender.signed();
    await deliver(app, { ...request, headers: { ...request.headers, ...proxyHeaders } });
  }
  await app.close();

  const restarted = await startApp({ database: app.database, options: { sources: toSources(...senders) } });
  const dump = await dumpTables(restarted);
  for (const credential of [SECRET, btoa(`user:${SECRET}`), 'proxy-credential']) expect(dump).not.toContain(credential);
  for (const { name } of senders) {
    expect({ name, ...(await getService(restarted).reverify({ source: name })) }).toMatchObject({ name, stored: 1 });
  }
  expect((await restarted.readRows()).filter((row) => row.status === 'dead')).toEqual([]);
  expect(await dumpTables(restarted)).not.toContain(SECRET);
});

test('a wrong static token still fails, and so does a copy of a stored digest', async () => {
  const sender = createSender('gitlab');
  const app = await startApp({ options: { sources: toSources(sender), quarantine: {} } });
  const sendToken = (token: string) => deliver(app, new Sender('gitlab', sender.provider, token).signed());
  await sendToken('a-wrong-token');
  await sendToken(await waitUntil(async () => /\{\{digest:.*?\}\}/.exec(await dumpTables(app))![0]));
  expect(await getService(app).reverify({ source: 'gitlab' })).toMatchObject({ count: 0, failed: 2 });
});

async function expectFloodWithinLimit(apps: TestApp[], maxBytes: number) {
  const sendInvalid = (app: TestApp) => app.post('/webhooks/payments', randomBytes(2000), { 'x-signature': '00' });
  const flood = Array.from({ length: 120 }, (_, index) => sendInvalid(apps[index % apps.length]));
  expect((await apps[0].send({ id: 'valid' })).status).toBe(200);
  expect(new Set((await Promise.all(flood)).map(({ status }) => status))).toEqual(new Set([401]));
  for (const app of apps) await getService(app).reverify({ source: 'payments' });
  const { requests, usedBytes } = await getService(apps[0]).listQuarantine({ limit: 500 });
  expect(requests.reduce((sum, { bytes }) => sum + bytes, 0)).toBe(usedBytes);
  expect(usedBytes).toBeLessThanOrEqual(maxBytes);
  expect(usedBytes).toBeGreaterThan(maxBytes - 4000);
  expect(await apps[0].query('SELECT ordinal FROM webhook_quarantine_chunks')).toHaveLength(requests.length);
  expect(logs.join()).toContain(`quarantine.maxBytes (${maxBytes})`);
}

test('a flood stops at maxBytes', async () => {
  await expectFloodWithinLimit([await startApp({ options: { quarantine: { maxBytes: 50_000 } } })], 50_000);
});

describeOnDatabaseServers(() => {
  test('maxBytes holds across processes', async () => {
    const options = { quarantine: { maxBytes: 50_000 } };
    const first = await startApp({ options });
    await expectFloodWithinLimit([first, await startApp({ options, database: first.database })], 50_000);
  });

  test('valid deliveries are stored while the quarantine is blocked', async () => {
    const app = await startApp({ options: { quarantine: {}, limits: { requests: 16 } } });
    const sendInvalid = () => app.post('/webhooks/payments', '{}');
    await sendInvalid();
    await getService(app).reverify({ source: 'payments' });
    await app.dataSource.transaction(async (manager) => {
      await manager.query('UPDATE webhook_quarantine_usage SET revision = revision + 1');
      const flood = Array.from({ length: 8 }, sendInvalid);
      for (let index = 0; index < 5; index++) expect((await app.send()).status).toBe(200);
      await Promise.all(flood);
    });
  });
});

test('requests expire after maxAgeMs', async () => {
  const { app, service, correctSecret } = await startWithWrongSecret({ quarantine: { maxAgeMs: 200 } });
  await app.send({ id: 'expired-id' });
  // The request's age is the input: it must exceed `maxAgeMs`.
  await sleep(250);
  correctSecret();
  expect(await service.reverify({ source: 'payments' })).toMatchObject({ count: 0 });
  await waitUntil(async () => expect(await service.listQuarantine()).toMatchObject({ requests: [], usedBytes: 0 }));
  expect(await dumpTables(app)).not.toContain('expired-id');
});

test('invalid options are rejected', async () => {
  await expect(startApp({ options: { quarantine: { maxBytes: 0 } } })).rejects.toThrow('quarantine.maxBytes');
  const { service } = await startWithWrongSecret();
  for (const options of [undefined, {}, { source: 'unknown' }, { source: 'payments', cursor: 'x' }]) {
    await expect(service.reverify(options as never)).rejects.toThrow(WebhookInputError);
  }
  await expect(service.clearQuarantine({ source: 'payments', tenant: undefined })).rejects.toThrow('tenant');
});
