import { TOKEN } from '../support/admin.js';
import { createHandler, startApp, waitUntil } from '../support/app.js';
import { clickButton, openDashboard, waitForColumn, waitForText } from '../support/dashboard.js';

test('the event list counts its matches, pages in both directions, and keeps the focus and scroll position', async () => {
  const app = await startApp({ options: { admin: { token: TOKEN } }, providers: [createHandler('h', '*', () => {})] });
  // Concurrent deliveries share a timestamp, which the cursors must not skip or repeat.
  await Promise.all(Array.from({ length: 120 }, (_, index) => app.send({ type: index < 110 ? 'paid' : 'other' })));
  await app.waitUntilProcessed();
  const rows = await app.query(
    "SELECT event_id FROM webhook_events WHERE type = 'paid' ORDER BY received_at DESC, id DESC",
  );
  const page = await openDashboard(app, '/');
  await waitForText(page, 'Succeeded120', '.tile');
  const waitForPage = (index: number) =>
    waitForColumn(
      page,
      'Event',
      rows.slice(index * 50, index * 50 + 50).map((row) => row.event_id),
    );

  await page.getByRole('link', { name: 'Events', exact: true }).click();
  await page.getByLabel('Type').fill('paid');
  await page.getByLabel('Received').selectOption('Last hour');
  await clickButton(page, 'Apply filters');
  await waitForPage(0);
  await waitForText(page, '50 shown of 110 events');
  await clickButton(page, 'Older');
  await waitForPage(1);
  await page.keyboard.press('Enter');
  await waitForPage(2);
  for (const index of [1, 0]) {
    await clickButton(page, 'Newer');
    await waitForPage(index);
  }
  expect(await page.getByRole('button', { name: 'Newer' }).isDisabled()).toBe(true);

  const link = page.getByRole('link', { name: rows[45].event_id });
  await link.focus();
  const scrollY = await page.evaluate('scrollY');
  expect(scrollY).toBeGreaterThan(500);
  await page.keyboard.press('Enter');
  await waitForText(page, 'History');
  await page.goBack();
  await waitUntil(async () =>
    expect(await page.evaluate('[scrollY, document.activeElement.textContent]')).toEqual([scrollY, rows[45].event_id]),
  );

  const previousUrl = page.url();
  await page.getByLabel('Before').fill('202700-01-01T00:00');
  await clickButton(page, 'Apply filters');
  expect(await page.locator('input:invalid').getAttribute('name')).toBe('to');
  expect(page.url()).toBe(previousUrl);
});
