import { randomBytes } from 'node:crypto';
import * as fc from 'fast-check';
import { toSettings } from '../../src/webhooks/config/settings.js';
import { CipherService } from '../../src/webhooks/encryption/cipher.service.js';
import { PermanentFailure, RetryLater, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { ActivityService } from '../../src/webhooks/telemetry/activity.service.js';
import { TOKEN } from '../support/admin.js';
import {
  createHandler,
  describeOnDatabaseServers,
  logs,
  SECRET,
  signBody,
  startApp,
  waitUntil,
  type TestApp,
} from '../support/app.js';
import { dumpTables } from '../support/dump.js';

const [OLD_KEY, NEW_KEY] = [0, 1].map(() => randomBytes(32).toString('base64'));
/** Every sensitive value in these tests contains it. */
const MARKER = 'confidential';
const LONG_ERROR = `${MARKER} ${'ễ'.repeat(300)}`;
const MISSING_KEY = 'which is not in encryption.keys';

async function startWithKeys(keys: string[] | undefined, database?: string, options = {}) {
  const handledEvents: any[] = [];
  const Handler = createHandler(
    'handler',
    '*',
    (event) => {
      if (event.payload.outcome === 'dead') throw new PermanentFailure(LONG_ERROR);
      if (event.payload.outcome === 'deferred') throw new RetryLater(3_600_000, `${MARKER} reason`);
      handledEvents.push(event);
    },
    { source: '*' },
  );
  // oxlint-disable-next-line require-yield
  async function* fetch() {
    throw new Error(`${MARKER} poll error`);
  }
  const secrets = [SECRET];
  const beforeAccept = ({ payload }) => {
    if (payload.outcome === 'rejected') throw new Error(`${MARKER} rejection`);
  };
  const payments = hmac({
    secret: secrets,
    searchKeys: ({ payload }) => [payload.customer],
    beforeAccept,
    reconcile: { fetch },
  });
  const app = await startApp({
    database,
    providers: [Handler],
    options: {
      sources: { payments },
      encryption: keys && { keys },
      quarantine: {},
      admin: { token: TOKEN },
      ...options,
    },
  });
  return Object.assign(app, { handledEvents, secrets, service: app.app.get(WebhooksService) });
}

type App = Awaited<ReturnType<typeof startWithKeys>>;

const readAdminApi = async (app: TestApp, path: string) =>
  (await fetch(`${app.url}/webhook-admin/api/${path}`, { headers: { authorization: `Bearer ${TOKEN}` } })).text();

/** Puts a sensitive value into every kind of row. */
async function populateTables(app: App) {
  const send = (event: object) =>
    app.send({ customer: `${MARKER}-customer`, ...event }, undefined, { 'x-note': MARKER });
  const padding = `${MARKER} `.repeat(170_000);
  await send({ id: 'small' });
  await send({ id: 'chunked', padding });
  await send({ id: 'dead', outcome: 'dead' });
  await send({ id: 'deferred', outcome: 'deferred' });
  await app.send(`${MARKER} is not JSON`);
  await app.service.ingest(
    'payments',
    { id: 'ingested', type: 'imported', payload: { note: MARKER } },
    { handled: true },
  );
  await send({ id: 'small', note: 'conflict' });
  await send({ id: 'small', padding });
  expect((await send({ outcome: 'rejected' })).status).toBe(503);
  const quarantined = JSON.stringify({ id: 'quarantined', note: MARKER });
  await app.post('/webhooks/payments', quarantined, { 'x-signature': signBody(quarantined, 'next-secret') });
  await app.service.reconcile({ idempotencyKey: 'poll' });
  await app.app.get(ActivityService).flush();
  await waitUntil(async () => {
    expect((await app.readRows()).map(({ status, last_error: error }) => `${status} ${error !== null}`)).toEqual([
      'succeeded false',
      'succeeded false',
      'dead true',
      'pending true',
      'dead true',
      'succeeded false',
    ]);
  });
}

/** Reads back everything that `populateTables` stored. */
async function expectReadable(app: App) {
  const { service } = app;
  const findIds = async (filter: object) => (await service.list(filter)).events.map(({ eventId }) => eventId);
  expect(await findIds({ search: `${MARKER}-customer` })).toEqual(['deferred', 'dead', 'chunked', 'small']);
  expect(await findIds({ payload: MARKER })).toHaveLength(6);
  const [small, chunked, dead, deferred, unparsed] = await Promise.all(
    (await app.readRows()).map(({ id }) => service.get(Number(id))),
  );
  expect(small).toMatchObject({ headers: { 'x-note': MARKER }, payload: { customer: `${MARKER}-customer` } });
  expect((chunked!.payload as any).padding).toHaveLength(13 * 170_000);
  expect(dead!.handlers[0].errors).toMatchObject([{ message: LONG_ERROR }]);
  expect(deferred!.handlers[0].deferralReason).toBe(`${MARKER} reason`);
  expect(unparsed!.unreadBody).toBe(`${MARKER} is not JSON`);
  const group = (await service.errors()).groups.find(({ latest }) => latest.eventId === 'dead')!;
  expect(group.error).toContain(`handler: ${MARKER} ễễễ`);
  expect(await findIds({ error: group.error })).toEqual(['dead']);
  expect(await readAdminApi(app, 'refusals')).toContain(`${MARKER} rejection`);
  expect(await readAdminApi(app, 'reconciliations')).toContain(`${MARKER} poll error`);

  const [largeConflict, smallConflict] = (await service.listConflicts()).conflicts;
  expect(smallConflict.payload).toMatchObject({ note: 'conflict' });
  await service.acceptConflict(largeConflict.id);
  app.secrets.push('next-secret');
  expect(await service.reverify({ source: 'payments' })).toMatchObject({ stored: 1 });
  await waitUntil(() => {
    expect(app.handledEvents.find(({ id, payload }) => id === 'small' && payload.padding)).toBeDefined();
    expect(app.handledEvents.find(({ id }) => id === 'quarantined').payload.note).toBe(MARKER);
  });
  await app.send(`{ "type": "payment.succeeded", "customer": "${MARKER}-customer", "id": "small" }`);
  expect((await service.listConflicts()).conflicts).toHaveLength(1);
}

/** Returns the tables in which `MARKER` occurs, as text or in base64. */
async function findPlaintextTables(app: TestApp) {
  const encodings = [0, 1, 2].map((offset) => btoa(MARKER.slice(offset, offset + 9)));
  const lines = (await dumpTables(app)).split(/\n(?=webhook_)/);
  const leaks = lines.filter((line) => [MARKER, ...encodings].some((text) => line.includes(text)));
  return [...new Set(leaks.map((line) => line.split(' ', 1)[0]))].sort();
}

test('a dump shows no payload, header, error text or search key', async () => {
  const app = await startWithKeys([OLD_KEY]);
  await populateTables(app);
  expect(await findPlaintextTables(app)).toEqual([]);
  const unkeyedDigest = new CipherService({}).digestSearchKey(`${MARKER}-customer`);
  expect(await dumpTables(app)).not.toContain(unkeyedDigest);
  await expectReadable(app);
  expect(await findPlaintextTables(app)).toEqual([]);
});

test.each([
  ['encrypts older rows', undefined, [NEW_KEY]],
  ['rotates the key', [OLD_KEY], [NEW_KEY, OLD_KEY]],
])('reencrypt %s', async (_name, keysBefore, keysDuring) => {
  const appBefore = await startWithKeys(keysBefore);
  await populateTables(appBefore);
  const tables = ['chunks', 'conflicts', 'events', 'quarantine_chunks', 'refusals', 'state'];
  expect(await findPlaintextTables(appBefore)).toEqual(keysBefore ? [] : tables.map((name) => `webhook_${name}`));
  await appBefore.close();

  const appDuring = await startWithKeys(keysDuring, appBefore.database);
  expect(await appDuring.service.count({ search: `${MARKER}-customer` })).toMatchObject({ count: 4 });
  let step = await appDuring.service.reencrypt({ budgetMs: 0 });
  expect(step).toEqual({ count: 6, next: expect.any(String) });
  while (step.next) step = await appDuring.service.reencrypt({ budgetMs: 0, cursor: step.next });
  expect(await appDuring.service.reencrypt()).toEqual({ count: 0 });
  expect(await findPlaintextTables(appDuring)).toEqual([]);
  await appDuring.close();

  await expectReadable(await startWithKeys([NEW_KEY], appBefore.database));
});

describeOnDatabaseServers(() => {
  test('events keep running, and erased ones stay erased, during reencrypt', async () => {
    const receiver = await startWithKeys([OLD_KEY], undefined, { worker: false });
    const ids = Array.from({ length: 220 }, (_, index) => `event-${index}`);
    await Promise.all(
      ids.map((id, index) => receiver.send({ id, customer: id, padding: 'x'.repeat(index % 55 ? 0 : 1_100_000) })),
    );
    await receiver.service.ingest(
      'payments',
      { id: 'erased', type: 'imported', payload: { customer: 'erased' } },
      { handled: true },
    );
    await receiver.close();

    const app = await startWithKeys([NEW_KEY, OLD_KEY], receiver.database);
    await Promise.all([app.service.reencrypt(), app.service.reencrypt(), app.service.erase({ search: 'erased' })]);
    await app.waitUntilProcessed();
    expect(app.handledEvents.map(({ id }) => id).sort()).toEqual(ids.sort());
    expect(await app.query("SELECT body FROM webhook_events WHERE event_id = 'erased'")).toEqual([{ body: null }]);
    expect(await app.query('SELECT digest FROM webhook_search_keys')).toHaveLength(ids.length);
  });
});

test.each([
  ['another key', [NEW_KEY]],
  ['no key', undefined],
])('with %s, an event stays pending with a clear error and uses no attempt', async (_name, keys) => {
  const receiver = await startWithKeys([OLD_KEY], undefined, { worker: false });
  await receiver.send({ id: 'small' });
  await receiver.send({ id: 'long-type', type: 't'.repeat(300) });
  await receiver.close();

  const app = await startWithKeys(keys, receiver.database, { retry: { attempts: 1 } });
  await waitUntil(() => expect(logs.join()).toContain(MISSING_KEY));
  await expect(app.service.get(1)).rejects.toThrow(MISSING_KEY);
  await expect(app.service.list({ payload: 'x' })).rejects.toThrow(MISSING_KEY);
  await app.send({ id: 'new' });
  await waitUntil(() => expect(app.handledEvents).toMatchObject([{ id: 'new' }]));
  expect(await app.service.count({ status: ['dead', 'unhandled'] })).toMatchObject({ count: 0 });
  await app.close();

  const appWithBothKeys = await startWithKeys([NEW_KEY, OLD_KEY], receiver.database);
  await appWithBothKeys.service.retry({ status: 'pending' });
  await appWithBothKeys.waitUntilProcessed();
  for (const id of [1, 2]) {
    expect(await appWithBothKeys.service.get(id)).toMatchObject({ status: 'succeeded', handlers: [{ attempts: 1 }] });
  }
});

test('a ciphertext that is copied to another row does not run, and does not stop reencrypt', async () => {
  const receiver = await startWithKeys([OLD_KEY], undefined, { worker: false });
  for (const id of ['first', 'second']) await receiver.send({ id });
  await receiver.query(
    'UPDATE webhook_events SET body = (SELECT body FROM (SELECT DISTINCT body FROM webhook_events WHERE id = 1) copied) WHERE id = 2',
  );
  await receiver.close();
  const app = await startWithKeys([OLD_KEY], receiver.database);
  expect(await app.waitUntilProcessed()).toMatchObject([{ status: 'succeeded' }, { status: 'dead' }]);
  expect(app.handledEvents).toMatchObject([{ id: 'first' }]);
  expect(await app.service.get(2)).toMatchObject({ error: expect.stringContaining('failed authentication') });

  await app.query(
    'UPDATE webhook_events SET encrypted_error = (SELECT * FROM (SELECT MAX(encrypted_error) FROM webhook_events) copied)',
  );
  await app.close();
  const rotatingApp = await startWithKeys([NEW_KEY, OLD_KEY], app.database);
  await rotatingApp.service.reencrypt();
  await rotatingApp.close();
  const { service } = await startWithKeys([NEW_KEY], app.database);
  expect(await service.get(1)).toMatchObject({ payload: { id: 'first' } });
  expect((await service.list({ id: 2 })).events[0].error).toContain('failed authentication');
});

test.each([[[]], [[undefined]], [[NEW_KEY, randomBytes(32).toString('hex')]], [NEW_KEY]])(
  'invalid keys are rejected without being shown (%#)',
  (keys) => {
    const options = { sources: { payments: hmac({ secret: SECRET }) }, encryption: { keys } };
    expect(() => toSettings(options as never, {})).toThrow(/^(?!.*[\w+/]{40}).*encryption\.keys/);
  },
);

test('content survives a round trip, and fails after any change to its bytes or its context', async () => {
  const cipher = new CipherService({ encryption: { keys: [OLD_KEY] } });
  const text = fc.string({ unit: 'binary' });
  const contents = fc.record({
    envelope: text,
    payload: fc.option(text),
    body: fc.option(fc.uint8Array().map((bytes) => Buffer.from(bytes))),
  });
  await fc.assert(
    fc.property(contents, fc.nat(), (content, position) => {
      const stored = cipher.encryptContent(content, 'row');
      expect(cipher.decryptContent(stored, 'row')).toEqual({ ...content });
      expect(cipher.encryptContent(content, 'row').body).not.toEqual(stored.body);
      expect(() => cipher.decryptContent(stored, 'other row')).toThrow('failed authentication');
      stored.body![position % stored.body!.length] ^= 1;
      expect(() => cipher.decryptContent(stored, 'row')).toThrow(/failed authentication|not in encryption.keys/);
    }),
    { seed: 1 },
  );
});
