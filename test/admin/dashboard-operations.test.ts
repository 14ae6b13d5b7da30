import { PermanentFailure, WebhooksService } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { TOKEN } from '../support/admin.js';
import { createHandler, createLatch, SECRET, startApp, waitUntil, writeEffect } from '../support/app.js';
import {
  clickButton,
  confirmDialog,
  openDashboard,
  waitForColumn,
  waitForOutcome,
  waitForText,
} from '../support/dashboard.js';

function startAdminApp(handle = writeEffect, options = {}) {
  return startApp({
    options: { admin: { token: TOKEN }, ...options },
    providers: [createHandler('credit', '*', handle)],
  });
}

function throwPayloadError({ payload }): never {
  throw new PermanentFailure(payload.error ?? 'The ledger is closed');
}

const sendEvents = (app, count: number, createEvent = (_index: number) => ({})) =>
  Promise.all(Array.from({ length: count }, (_, index) => app.send(createEvent(index))));

test('a bulk discard changes only the events that its dialog counted', async () => {
  const latch = createLatch();
  const app = await startAdminApp(async (event) => {
    if (event.payload.isDelayed) await latch.opened;
    throwPayloadError(event);
  });
  await sendEvents(app, 10, () => ({ isDelayed: true }));
  await sendEvents(app, 3, (index) => ({ id: `counted-${index}` }));
  await waitUntil(async () => expect((await app.readRows()).filter(({ status }) => status === 'dead')).toHaveLength(3));
  const page = await openDashboard(app, '/dead');
  await clickButton(page, 'Discard');
  await confirmDialog(page, 'Cancel');
  await page.waitForSelector('.operation', { state: 'detached' });
  await clickButton(page, 'Discard');
  await waitForText(page, 'Discard 3 events?', 'dialog');
  latch.open();
  await app.waitUntilProcessed();

  await confirmDialog(page, 'Discard 3 events');
  await waitForOutcome(page, 'Discarded 3 events.');
  await waitForColumn(page, 'Events', ['10']);
  const discarded = (await app.readRows()).filter(({ status }) => status === 'discarded');
  expect(discarded.map((row) => row.event_id).sort()).toEqual(['counted-0', 'counted-1', 'counted-2']);
});

test('errors with different causes are separate groups, and errors that differ only in an id are one', async () => {
  const app = await startAdminApp(throwPayloadError);
  const statement = `Query failed: INSERT INTO ledger (${'amount, '.repeat(40)}): `;
  const causes = ['ECONNREFUSED 127.0.0.1:5432', 'ECONNREFUSED 127.0.0.1:6379', 'E1001', 'E2047'];
  for (const error of [...causes, `${statement}deadlock`, `${statement}disk full`]) await app.send({ error });
  await sendEvents(app, 12, (index) => ({ error: `Order ${100 + index} not found` }));
  await sendEvents(app, 2, (index) => ({ error: `No account for ${['ada', 'bob'][index]}@example.com` }));
  await app.waitUntilProcessed();

  const page = await openDashboard(app, '/dead');
  await waitForColumn(page, 'Events', ['12', '2', '1', '1', '1', '1', '1', '1']);
  for (const cause of [...causes, 'deadlock', 'disk full']) await waitForText(page, cause, '[data-header=Error] a');
  await page.getByRole('link', { name: 'Order * not found' }).click();
  await waitForText(page, '12 shown of 12 events');
});

test('a double click on "Retry now" retries once, and no button moves', async () => {
  let isFixed = false;
  const app = await startAdminApp((event, ctx) => (isFixed ? writeEffect(event, ctx) : throwPayloadError(event)));
  await app.send({ id: 'evt_1' });
  await app.waitUntilProcessed();
  isFixed = true;
  const page = await openDashboard(app, '/events/1');
  const getButtonBoxes = () =>
    Promise.all(['Retry now', 'Discard', 'Erase'].map((name) => page.getByRole('button', { name }).boundingBox()));
  const boxes = await getButtonBoxes();
  expect(boxes[1].x - boxes[0].x - boxes[0].width).toBeGreaterThan(100);

  await page.getByRole('button', { name: 'Retry now' }).dblclick({ delay: 100 });
  await waitForOutcome(page, 'Retried 1 event. Now: 1 succeeded.');
  await waitForText(page, 'succeeded', 'dd');
  await waitForColumn(page, 'Action', ['retry']);
  expect(await getButtonBoxes()).toEqual(boxes);
  expect(await page.getByRole('dialog').count()).toBe(0);
});

test('erasing an unfinished event announces its cancellation, and still reports the earlier attempt', async () => {
  const app = await startAdminApp(() => Promise.reject(new Error('Timed out')), {
    retry: { backoff: () => 3_600_000 },
  });
  await app.send({ id: 'evt_1' });
  const page = await openDashboard(app, '/events/1');
  await waitForText(page, 'Timed out');
  await clickButton(page, 'Erase');
  await waitForText(page, 'This event is pending. Erasing also cancels it', 'dialog');
  await confirmDialog(page, 'Erase and cancel');
  await waitForOutcome(page, 'Erased 1 event.');
  await waitForColumn(page, 'Action', ['erase']);
  const text = await page.textContent('main');
  expect(text).toMatch(/1 attempt|executed 1 time/);
  expect(text).not.toMatch(/No attempt is recorded|Timed out/);
});

test('a replay runs once, although its response is lost and a second operator confirms it too', async () => {
  const app = await startAdminApp();
  await app.send({ id: 'evt_1' });
  await app.waitUntilProcessed();
  const [firstPage, secondPage] = [await openDashboard(app, '/events/1'), await openDashboard(app, '/events/1')];
  for (const page of [firstPage, secondPage]) await clickButton(page, 'Replay credit');
  const dropResponse = async (route) => {
    await route.fetch();
    await app.waitUntilProcessed();
    await route.abort();
  };
  await firstPage.route('**/api/replay?*', dropResponse, { times: 1 });

  await confirmDialog(firstPage, 'Replay');
  await waitForOutcome(firstPage, 'Replayed 1 event. Now: 1 succeeded.');
  await confirmDialog(secondPage, 'Replay');
  await waitForOutcome(secondPage, 'Replayed 0 events. Skipped 1 event that had changed in the meantime.');
  await waitForColumn(secondPage, 'Action', ['replay']);
  expect(await app.readEffects()).toEqual(['evt_1', 'evt_1']);
});

test('a bulk retry displays its progress, and then how many events succeeded or became dead again', async () => {
  let isFixed = false;
  const latch = createLatch();
  const app = await startAdminApp(async (event) => {
    if (!isFixed || event.payload.index < 5) throwPayloadError(event);
    if (event.payload.index === 29) await latch.opened;
  });
  await sendEvents(app, 30, (index) => ({ index }));
  await app.waitUntilProcessed();
  isFixed = true;
  const page = await openDashboard(app, '/dead');
  await waitForColumn(page, 'Events', ['30']);
  await clickButton(page, 'Retry all');
  await confirmDialog(page, 'Retry 30 events');
  await waitForOutcome(page, 'Now: 1 processing, 24 succeeded, 5 dead.');
  expect(Number(await page.getAttribute('progress', 'value'))).toBeCloseTo(29 / 30);
  latch.open();
  await waitForOutcome(page, 'Retried 30 events. Now: 25 succeeded, 5 dead.');
  await waitForColumn(page, 'Events', ['5']);
});

test('rejections are one row for each source, tenant and reason, with times and the next step', async () => {
  const app = await startAdminApp(writeEffect, {
    sources: { shops: hmac({ secret: ({ tenant }) => `secret of ${tenant}` }) },
  });
  for (const tenant of ['acme', 'globex', 'acme']) await app.send({}, `/webhooks/shops/${tenant}`);
  const page = await openDashboard(app, '/refusals');
  await waitForText(page, 'shops / acmesignature2', 'tr');
  await app.send({}, '/webhooks/shops/acme');
  await clickButton(page, 'Refresh');
  await waitForColumn(page, 'Source', ['shops / acme', 'shops / globex']);
  await waitForColumn(page, 'Requests', ['3', '1']);
  const [firstAt, lastAt] = await page.locator('tbody time').evaluateAll((times) => times.map((time) => time.dateTime));
  expect(Date.parse(firstAt)).toBeLessThan(Date.parse(lastAt));
  await waitForText(page, "Compare the source's secret", '[data-header="Next step"]');
});

test('a reconciliation that hangs is visible to every viewer, and can be cancelled', async () => {
  let isHanging = false;
  const latch = createLatch();
  const reconcile = {
    async *fetch() {
      if (isHanging) await latch.opened;
      yield { id: 'evt_missed', type: 'paid', payload: { id: 'evt_missed', type: 'paid' } };
    },
  };
  const app = await startAdminApp(writeEffect, { sources: { payments: hmac({ secret: SECRET, reconcile }) } });
  const [firstPage, secondPage] = [await openDashboard(app, '/reconciliation'), await openDashboard(app, '/')];
  await clickButton(firstPage, 'Reconcile now');
  await waitForOutcome(firstPage, 'Checked 1 event');
  await waitForText(firstPage, 'succeeded', 'tbody');

  isHanging = true;
  await clickButton(firstPage, 'Reconcile now');
  await waitForText(firstPage, 'Polling payments for');
  await secondPage.getByRole('link', { name: 'Reconciliation' }).click();
  await waitForText(secondPage, 'Polling payments for');
  await clickButton(secondPage, 'Cancel');
  await waitForText(firstPage, 'cancelled', '.operation.error');
  await waitForText(firstPage, 'payments', '.operation.error [role=status]');
  await waitForText(secondPage, 'failed', 'tbody');
});

test('a conflict is compared with its original, accepted, and recorded in the audit log', async () => {
  const app = await startAdminApp();
  await app.send({ id: 'evt_1', amount: 100, currency: 'EUR' });
  await app.send({ id: 'evt_1', amount: 900, currency: 'EUR' });
  const page = await openDashboard(app, '/conflicts');
  await page.getByRole('link', { name: 'Conflict 1' }).click();
  await waitForColumn(page, 'Field', ['$.amount']);
  await waitForText(page, '$.amount100900', 'tbody');
  await clickButton(page, 'Accept');
  await confirmDialog(page, 'Accept');
  await waitForOutcome(page, 'Now: 1 succeeded.');
  expect(await app.readEffects()).toEqual(['evt_1', 'evt_1']);
  expect((await app.app.get(WebhooksService).listConflicts({})).conflicts).toEqual([]);
  await page.getByRole('link', { name: 'Audit log' }).click();
  await waitForColumn(page, 'Action', ['acceptConflict']);
});

test('quarantined requests are stored once the secret is corrected and they are reverified', async () => {
  let secret = 'a-wrong-secret';
  const app = await startAdminApp(writeEffect, { sources: { shops: hmac({ secret: () => secret }) }, quarantine: {} });
  await app.send({ id: 'evt_1' }, '/webhooks/shops/acme');
  await app.post('/webhooks/shops/acme', '{}', { 'x-signature': 'ab'.repeat(32) });
  const page = await openDashboard(app, '/quarantine');
  await waitForColumn(page, 'Reason', ['signature', 'signature']);
  secret = SECRET;
  await clickButton(page, 'Reverify shops');
  await waitForOutcome(page, 'Stored the events of 1 request. 0 duplicates; 1 still unverified.');
  await waitForColumn(page, 'Reason', ['signature']);
  await app.waitUntilProcessed();
  expect(await app.readEffects()).toEqual(['evt_1']);
  await clickButton(page, 'Clear shops');
  await confirmDialog(page, 'Delete');
  await waitForText(page, 'The quarantine is empty.');
});
