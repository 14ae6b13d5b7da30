import { PermanentFailure, WebhooksService } from '../../src/webhooks/index.js';
import { github, hmac } from '../../src/webhooks/providers/index.js';
import { webhookTester } from '../../src/webhooks/testing/index.js';
import { TOKEN } from '../support/admin.js';
import {
  waitUntil,
  waitUntilAfter,
  createHandler,
  createLatch,
  SECRET,
  signBody,
  startApp,
  writeEffect,
  type TestApp,
} from '../support/app.js';
import { runCommand, matchFailure, startCli } from './support.js';

let app: TestApp;
let webhooks: ReturnType<typeof webhookTester>;
let shouldFail: boolean;
let handlerDelay: Promise<void> | undefined;
let listEvents: () => AsyncIterable<{ id: string; type: string; payload: object }>;

beforeAll(async () => {
  listEvents = async function* () {};
  const sources = {
    payments: hmac({ secret: SECRET, reconcile: { fetch: () => listEvents() } }),
    github: github({ secret: SECRET }),
  };
  const handleEvent = async (event, ctx) => {
    await handlerDelay;
    if (shouldFail) throw new PermanentFailure(`no order for ${event.id}`);
    await writeEffect(event, ctx);
  };
  app = await startApp({
    database: 'sqlite::memory:',
    options: {
      sources,
      quarantine: {},
      encryption: { keys: [Buffer.alloc(32, 1).toString('base64')] },
      admin: { token: TOKEN },
    },
    providers: [createHandler('book', 'paid', handleEvent, { source: 'payments' })],
    configure: (nest) => nest.setGlobalPrefix('api'),
  });
  webhooks = webhookTester(app.app, { timeoutMs: 60_000 });
  process.env.WEBHOOK_ADMIN_URL = `${app.url}/api/webhook-admin/#/events`;
  process.env.WEBHOOK_ADMIN_TOKEN = TOKEN;
});

beforeEach(async () => {
  shouldFail = false;
  handlerDelay = undefined;
  await webhooks.reset();
  await app.query('DELETE FROM effects');
});

/** A dry run covers events up to 1 ms after the time at which it ran. */
const waitUntilAfterDryRun = () => waitUntilAfter(Date.now() + 1);

/** Returns the events' row ids. */
async function receiveEvents(...ids: string[]) {
  for (const id of ids) await webhooks.send('payments', { id, type: 'paid' });
  return (await webhooks.drain({ allowFailures: true })).map(({ id }) => id);
}

async function receiveDeadEvents(...ids: string[]) {
  shouldFail = true;
  return receiveEvents(...ids).finally(() => (shouldFail = false));
}

test('events lists, filters and pages', async () => {
  await receiveEvents('a');
  const [rowId] = await receiveDeadEvents('b');
  const { out } = await runCommand('events');
  expect(out).toMatch(/^# +RECEIVED +STATUS.*\n\d+ .* dead +payments +paid +b +book: no order for b\n.* succeeded/);
  expect((await runCommand('events', '--json', '--status', 'dead', '--from', '1h')).json).toMatchObject([
    { id: rowId },
  ]);
  expect((await runCommand('events', '--json', '--event-id', 'a')).json).toMatchObject([{ status: 'succeeded' }]);
  expect(await runCommand('events', '--to', '1h')).toMatchObject({ code: 0, out: '', err: 'No event matches.\n' });

  const service = app.app.get(WebhooksService);
  await Promise.all(Array.from({ length: 600 }, (_, id) => service.ingest('github', { id }, { handled: true })));
  const { json, err } = await runCommand('events', '--json', '--limit', 601);
  expect(new Set(json.map(({ id }) => id)).size).toBe(601);
  expect(err).toMatch('raise --limit');
});

test('show prints the payload and the errors, and stats the counts', async () => {
  const [rowId] = await receiveDeadEvents('a');
  const { out } = await runCommand('show', rowId);
  expect(out).toMatch(/status +dead.*book: dead \(attempts: 1, commits: 0\).*no order for a\n +at .*"type": "paid"/s);
  expect(await runCommand('show', rowId + 1)).toMatchObject(matchFailure(1, /There is no event/));
  expect(await runCommand('show', 'evt_1')).toMatchObject(matchFailure(2, /events --search/));
  expect((await runCommand('stats')).out).toMatch(/^dead +1$/m);
  expect((await runCommand('stats', '--json')).json).toMatchObject([{ counts: { dead: 1, pending: 0 } }]);
});

test("a sender's text cannot inject terminal control characters, and survives --json", async () => {
  const id = 'a\u001b[2J\u009b1m\u202e\r\nforged';
  const [rowId] = await receiveDeadEvents(id);
  for (const args of [['events'], ['show', rowId], ['events', '--json'], ['show', rowId, '--json']]) {
    const { out, json } = await runCommand(...args);
    expect(out).toMatch('forged');
    expect(out).not.toMatch(/[^\n -~]|^forged/m);
    for (const event of json) expect(event.eventId).toBe(id);
  }
});

test('tail prints new events, and continues after a restart of the app', async () => {
  await receiveEvents('old');
  const { output, ended } = startCli(['tail', '--json', '--type', 'paid', '--count', 2]);
  await waitUntil(() => expect(output.err).toMatch('Waiting'));
  await receiveEvents('first');
  const server = app.app.getHttpServer();
  const { port } = server.address();
  server.close().closeAllConnections();
  await waitUntil(() => expect(output.err).toMatch('No response'));
  await webhooks.send('payments', { type: 'other' });
  await receiveEvents('second');
  server.listen(port, '127.0.0.1');
  expect(await ended).toMatchObject({ code: 0, json: [{ eventId: 'first' }, { eventId: 'second' }] });
});

describe('retry', () => {
  test('of one event needs no confirmation, and fails if there is nothing to retry', async () => {
    const [rowId] = await receiveDeadEvents('a', 'b');
    expect(await runCommand('retry', rowId)).toMatchObject({ code: 0, out: 'Retried 1 event.\n' });
    await webhooks.drain();
    expect(await app.readEffects()).toEqual(['a']);
    expect(await runCommand('retry', rowId)).toMatchObject(matchFailure(1, /does not apply/));
  });

  test('of many changes nothing until it is confirmed', async () => {
    const rowIds = await receiveDeadEvents('a', 'b');
    expect(await runCommand('retry', ...rowIds)).toMatchObject(matchFailure(2, /retry 2 events.*--yes/));
    expect(await runCommand('retry', '--status', 'dead', '--dry-run', '-y')).toMatchObject({
      out: 'Would retry 2 events.\n',
    });
    for (const input of ['n\n', '\n', '']) {
      const { stdin, ended } = startCli(['retry', '--status', 'dead'], { isTTY: true });
      stdin.end(input);
      expect(await ended).toMatchObject(matchFailure(1, /Nothing was changed/));
    }
    expect(await runCommand('retry', '--yes')).toMatchObject(matchFailure(2, /needs an id, or a filter/));
    expect(await runCommand('retry', '--yes', '--source', '', '--status', 'dead')).toMatchObject(
      matchFailure(2, /not empty/),
    );
    expect(await runCommand('retry', '--yes', '--type', 'x', '--type', 'paid')).toMatchObject(matchFailure(2, /twice/));
    expect(await app.readRows('status, retries')).toEqual([0, 1].map(() => ({ status: 'dead', retries: 0 })));
  });

  test('skips the events that arrived during the confirmation prompt', async () => {
    await receiveDeadEvents('a', 'b');
    const { output, stdin, ended } = startCli(['retry', '--status', 'dead'], { isTTY: true });
    await waitUntil(() => expect(output.err).toBe('This will retry 2 events. Continue? [y/N] '));
    await waitUntilAfterDryRun();
    await receiveDeadEvents('late');
    stdin.end('y\r\n');
    expect(await ended).toMatchObject({ code: 0, out: 'Retried 2 events.\n' });
    await webhooks.drain();
    expect((await app.readEffects()).sort()).toEqual(['a', 'b']);
  });
});

test('replay commits once more, and discard applies to a dead event', async () => {
  const [succeededId] = await receiveEvents('a');
  await receiveDeadEvents('b');
  expect(await runCommand('replay', succeededId)).toMatchObject(matchFailure(2, /--handler/));
  expect(await runCommand('replay', succeededId, '--handler', 'cook')).toMatchObject(
    matchFailure(2, /handlers are: book/),
  );
  expect((await runCommand('replay', succeededId, '--handler', 'book', '--json')).json).toEqual([{ count: 1 }]);
  await webhooks.drain();
  expect(await app.readEffects()).toEqual(['a', 'a']);
  expect(await runCommand('discard', '--status', 'dead', '--yes')).toMatchObject({ out: 'Discarded 1 event.\n' });
});

test('discard skips an event that became dead during the confirmation prompt', async () => {
  const [retriedId] = await receiveDeadEvents('retried', 'a', 'b');
  const { open, opened } = createLatch();
  handlerDelay = opened;
  shouldFail = true;
  await runCommand('retry', retriedId);
  const { output, stdin, ended } = startCli(['discard', '--status', 'dead'], { isTTY: true });
  await waitUntil(() => expect(output.err).toMatch('discard 2 events'));
  await waitUntilAfterDryRun();
  open();
  await webhooks.drain({ allowFailures: true });
  stdin.end('y\n');
  expect(await ended).toMatchObject({ code: 0, out: 'Discarded 2 events.\n' });
  expect((await app.readRows()).map(({ status }) => status)).toEqual(['dead', 'discarded', 'discarded']);
});

test('retry --wait reports the outcome, and audit and show list the change', async () => {
  const [id] = await receiveDeadEvents('a', 'b');
  shouldFail = true;
  expect(await runCommand('retry', id, '--wait')).toMatchObject({
    code: 1,
    out: expect.stringMatching('Outcome: 1 dead'),
  });
  shouldFail = false;
  const { out } = await runCommand('retry', '--status', 'dead', '--yes', '--wait');
  expect(out).toBe('Retried 2 events.\nOutcome: 2 succeeded.\n');
  const { json } = await runCommand('audit', '--json', '--event', id, '--from', '1h');
  expect(json).toMatchObject([2, 1].map((count) => ({ actor: 'token', action: 'retry', count })));
  expect((await runCommand('show-audit', json[0].id)).out).toMatch('Now: 2 succeeded');
  expect((await runCommand('show', id)).out).toMatch(/Changes\n.*\n.* token +retry +2 +completed/);
});

test('a replay with an idempotency key runs once, and erase needs confirmation even for one event', async () => {
  const [id] = await receiveEvents('a');
  for (let repeat = 0; repeat < 2; repeat++) {
    expect(await runCommand('replay', id, '--handler', 'book', '--idempotency-key', 'k')).toMatchObject({ code: 0 });
    await webhooks.drain();
  }
  expect(await app.readEffects()).toEqual(['a', 'a']);
  expect(await runCommand('erase', id)).toMatchObject(matchFailure(2, /erase 1 event.*--yes/));
  expect(await runCommand('erase', id, '--yes')).toMatchObject({ code: 0, out: 'Erased 1 event.\n' });
});

test('pause keeps events pending until resume, and handlers lists both', async () => {
  expect((await runCommand('pause', '--handler', 'book')).out).toBe('Paused handler "book".\n');
  await webhooks.send('payments', { id: 'a', type: 'paid' });
  await waitUntil(async () =>
    expect((await runCommand('handlers')).out).toMatch(/^book +\S* +1 +0 .*\nPaused: handler "book"/m),
  );
  expect(await app.readEffects()).toEqual([]);
  expect(await runCommand('resume', '--handler', 'book')).toMatchObject({ code: 0 });
  await webhooks.drain();
  expect(await app.readEffects()).toEqual(['a']);
  expect(await runCommand('pause')).toMatchObject(matchFailure(2, /scope must be/));
  expect(await runCommand('remove-group', 'missing')).toMatchObject(
    matchFailure(2, /No worker group is named "missing"/),
  );
});

test('backfill counts no event that the handler has run on', async () => {
  await receiveEvents('a');
  expect((await runCommand('backfill', '--handler', 'book', '--force', '--dry-run')).out).toBe(
    'Would backfill 0 events.\n',
  );
  expect(await runCommand('backfill', '--yes')).toMatchObject(matchFailure(2, /--handler/));
});

test('events searches payloads, and reencrypt finds nothing left to encrypt', async () => {
  await receiveEvents('order-4711', 'other');
  expect((await runCommand('events', '--json', '--payload', '4711')).json).toMatchObject([{ eventId: 'order-4711' }]);
  expect(await runCommand('reencrypt', '--json')).toMatchObject({ code: 0, json: [{ count: 0 }] });
});

test('quarantine lists, reverify checks and clear-quarantine deletes rejected requests', async () => {
  await app.send({}, '/api/webhooks/payments', { 'x-signature': signBody('other') });
  await waitUntil(async () => expect((await runCommand('quarantine')).out).toMatch(/payments +signature/));
  expect((await runCommand('reverify', '--source', 'payments')).out).toMatch('Still in quarantine: 1.');
  expect(await runCommand('clear-quarantine', '--source', 'payments')).toMatchObject(matchFailure(2, /--yes/));
  expect((await runCommand('clear-quarantine', '--source', 'payments', '--yes', '--json')).json).toEqual([
    { count: 1 },
  ]);
});

test('cancel-reconcile stops a poll that hangs', async () => {
  const { opened } = createLatch();
  listEvents = async function* () {
    yield await opened;
  };
  const { ended } = startCli(['reconcile']);
  await waitUntil(async () => expect((await runCommand('cancel-reconcile')).out).toMatch('Cancelled 1'));
  expect(await ended).toMatchObject({ code: 1, out: expect.stringMatching('cancelled by an operator') });
});

test('reconcile shows its progress and its result, and fails if a poll fails', async () => {
  const { output, ended } = startCli(['reconcile', '--since', '1h']);
  listEvents = async function* () {
    yield { id: 'missed', type: 'paid', payload: { id: 'missed', type: 'paid' } };
    await waitUntil(() => expect(output.err).toMatch(/payments: checked \d+, found \d+ so far/));
  };
  expect(await ended).toMatchObject({ code: 0, out: expect.stringMatching(/FOUND.*\npayments .* 1 +1\n/) });
  await webhooks.drain();
  expect(await app.readEffects()).toEqual(['missed']);

  listEvents = () => {
    throw new Error('the list is down');
  };
  expect(await runCommand('reconcile')).toMatchObject({ code: 1, out: expect.stringMatching('the list is down') });
  expect(await runCommand('reconcile', '--since', '31/01/2027')).toMatchObject(
    matchFailure(2, /must be a time with its zone/),
  );
});

test('forward keeps the bytes and headers, signs with the local secret, and accepts a new id', async () => {
  const localApp = await startApp({ options: { sources: { github: github({ secret: 'local' }) } } });
  const body = '{ "action":"opened",\n "id": 9007199254740993 }';
  const headers = { 'x-github-hook-id': '7', 'x-forwarded-host': 'hooks.example.com' };
  await webhooks.send('github', body, { id: 'first', type: 'issues', headers });
  const [{ id }] = await webhooks.drain();
  const forward = (...args) =>
    runCommand('forward', id, `${localApp.url}/webhooks/github`, '--secret', 'local', ...args);
  for (const args of [[], [], ['--id', 'second']]) expect(await forward(...args)).toMatchObject({ code: 0 });

  const rows = await localApp.readRows('event_id, type, body, envelope');
  expect(rows).toMatchObject(['first', 'second'].map((eventId) => ({ event_id: eventId, type: 'issues.opened' })));
  expect(rows[0].body.toString()).toBe(body);
  expect(JSON.parse(rows[0].envelope).headers).toMatchObject({ 'x-github-hook-id': '7' });
  expect(rows[0].envelope).not.toMatch('example.com');
});

test('a wrong token or address is named as the cause', async () => {
  expect(await runCommand('stats', '--token', 'wrong')).toMatchObject(matchFailure(1, /rejected the token/));
  expect(await runCommand('stats', '--admin-url', app.url)).toMatchObject(
    matchFailure(1, /responded with 404.*admin option/),
  );
  const viaHeader = ['--token', '', '--admin-header', `Authorization: Bearer ${TOKEN}`];
  expect(await runCommand('stats', '--admin-url', `${app.url}/api/`, ...viaHeader)).toMatchObject({ code: 0 });
});
