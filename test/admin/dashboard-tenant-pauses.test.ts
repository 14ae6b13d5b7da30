import { WebhooksService } from '../../src/webhooks/index.js';
import { createHandler, startApp } from '../support/app.js';
import {
  clickButton,
  confirmDialog,
  findAccessibilityViolations,
  openDashboard,
  waitForColumn,
  waitForText,
} from '../support/dashboard.js';

test("a tenant's operator pauses and resumes a source for that tenant, and sees no other pause", async () => {
  const authorize = () => ({ actor: 'ann', role: 'operator' as const, tenant: 'acme' });
  const app = await startApp({
    options: { admin: { authorize } },
    providers: [createHandler('credit', '*', () => {})],
  });
  const service = app.app.get(WebhooksService);
  const otherScopes = [{ source: 'payments', tenant: 'globex' }, { source: 'payments' }, { handler: 'credit' }];
  for (const scope of otherScopes) await service.pause(scope);
  const readPauses = async () => new Set((await service.listHandlers()).pauses);

  const page = await openDashboard(app, '/');
  await page.getByRole('link', { name: 'Pauses' }).click();
  await waitForText(page, 'Nothing is paused.');
  await waitForText(page, 'payments', 'select');
  await clickButton(page, 'Pause source');
  await confirmDialog(page, 'Pause');
  await waitForColumn(page, 'Scope', ['source: payments, tenant: acme']);
  expect(await readPauses()).toEqual(new Set([...otherScopes, { source: 'payments', tenant: 'acme' }]));
  expect(await findAccessibilityViolations(page)).toEqual([]);

  await clickButton(page, 'Resume');
  await waitForText(page, 'Nothing is paused.');
  expect(await readPauses()).toEqual(new Set(otherScopes));
});
