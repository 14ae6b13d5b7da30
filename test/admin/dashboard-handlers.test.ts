import { randomBytes } from 'node:crypto';
import { defineProvider, hmac } from '../../src/webhooks/providers/index.js';
import { TOKEN } from '../support/admin.js';
import { createHandler, SECRET, startApp, writeEffect } from '../support/app.js';
import {
  clickButton,
  confirmDialog,
  navigateTo,
  openDashboard,
  waitForColumn,
  waitForOutcome,
  waitForText,
} from '../support/dashboard.js';

const admin = { token: TOKEN };

test('a handler is paused and resumed, and its waiting event names the pause', async () => {
  const limits = { concurrency: 3, throttle: { limit: 100, periodMs: 60_000 } };
  const app = await startApp({ options: { admin }, providers: [createHandler('credit', '*', writeEffect, limits)] });
  const page = await openDashboard(app, '/handlers');
  await waitForText(page, 'concurrency 3, throttle 100 in 1 min', '.handler');
  await waitForText(page, `:${process.pid}`, '.handler');
  await clickButton(page, 'Pause credit');
  await confirmDialog(page, 'Pause');
  await waitForText(page, 'credit paused', '.handler h3');

  await app.send({ id: 'evt_1' });
  await navigateTo(page, '/events/1');
  await waitForText(page, 'Waiting for its paused handler, source or tenant to be resumed.');
  await navigateTo(page, '/handlers');
  await waitForText(page, 'Backlog1 job', '.handler');
  expect(await app.readEffects()).toEqual([]);
  await clickButton(page, 'Resume credit');
  await app.waitUntilProcessed();
  expect(await app.readEffects()).toEqual(['evt_1']);

  await page.getByLabel('Tenant').fill('acme');
  await clickButton(page, 'Pause source');
  await confirmDialog(page, 'Pause');
  await waitForColumn(page, 'Scope', ['source: payments, tenant: acme']);
  await clickButton(page, 'Resume');
  await waitForText(page, 'Nothing is paused.');
});

test('a stopped group is removed, and a new handler is backfilled', async () => {
  const credit = createHandler('credit', '*', () => {});
  const oldApp = await startApp({ options: { worker: { group: 'retired' } }, providers: [credit] });
  await oldApp.send({ id: 'evt_1' });
  await oldApp.waitUntilProcessed();
  await oldApp.close();
  const providers = [credit, createHandler('receipt', '*', writeEffect)];
  const app = await startApp({ database: oldApp.database, options: { admin }, providers });
  const page = await openDashboard(app, '/handlers');
  await page.getByRole('row', { name: 'retired' }).getByRole('button', { name: 'Remove' }).click();
  await confirmDialog(page, 'Remove group');
  await waitForColumn(page, 'Group', ['default']);

  const card = page.locator('.handler', { hasText: 'receipt' });
  await card.getByText('Backfill').click();
  await card.getByLabel('Received from').fill('2020-01-01T00:00');
  await card.getByRole('button', { name: 'Count events' }).click();
  await confirmDialog(page, 'Backfill 1 event');
  await waitForOutcome(page, 'Backfilled 1 event. Now: 1 succeeded.');
  expect(await app.readEffects()).toEqual(['evt_1']);
});

test('re-encrypting reports the rewritten rows, and a form body stays readable', async () => {
  const createFormProvider = defineProvider(() => ({
    ...hmac({ secret: SECRET }).definition,
    events: (request) => [{ payload: Object.fromEntries(request.form()) }],
  }));
  const sources = { payments: createFormProvider({ secret: SECRET }) };
  const plainApp = await startApp({ options: { sources } });
  await plainApp.send('id=evt_1&type=paid&note=a+b', undefined, {
    'content-type': 'application/x-www-form-urlencoded',
  });
  await plainApp.close();
  const encryption = { keys: [randomBytes(32).toString('base64')] };
  const app = await startApp({ database: plainApp.database, options: { admin, sources, encryption } });
  const page = await openDashboard(app, '/encryption');
  await clickButton(page, 'Re-encrypt');
  await confirmDialog(page, 'Re-encrypt');
  await waitForOutcome(page, 'No row is left.');
  expect(await page.textContent('.operation')).toMatch(/Rewrote [1-9]/);
  expect(String((await app.readRows('body'))[0].body)).not.toContain('note=');

  await navigateTo(page, '/events/1');
  await waitForText(page, '"note": "a b"', 'pre');
  await clickButton(page, 'Raw');
  await waitForText(page, 'note=a+b', 'pre');
});
