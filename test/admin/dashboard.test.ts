import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { PermanentFailure, RetryLater } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';
import { TOKEN } from '../support/admin.js';
import { createHandler, SECRET, startApp, waitUntil, type TestApp } from '../support/app.js';
import {
  clickButton,
  findAccessibilityViolations,
  MARKUP,
  navigateTo,
  openDashboard,
  PHONE,
  waitForColumn,
  waitForText,
} from '../support/dashboard.js';

const path = '/v1/webhook-admin/';
const ROLES = {
  [TOKEN]: { actor: 'ada', role: 'operator' },
  'a-reader-token': { actor: 'rita', role: 'reader' },
  'a-viewer-token': { actor: 'vic', role: 'viewer' },
};
const LARGE_BODY = JSON.stringify({ id: 'large', type: 'deferred', items: Array(50_000).fill('x'.repeat(37)) });
/** Each view, with a text that it displays once it has loaded. */
const VIEWS = {
  '/?range=24h': 'Received 5',
  '/events?status=dead': MARKUP,
  [`/events?search=${encodeURIComponent('<b>bold')}`]: 'Found 1 event',
  '/events/1': JSON.stringify(MARKUP),
  '/dead': `credit: ${MARKUP}`,
  '/handlers': 'Live processes',
  '/conflicts': 'Conflict 1',
  '/conflicts/1': '$.comment',
  '/refusals': 'signature',
  '/quarantine': 'signature',
  '/reconciliation': 'payments',
  '/audit': 'discard',
  '/encryption': 'Re-encrypting',
};

let app: TestApp;

beforeAll(async () => {
  const payments = hmac({
    secret: SECRET,
    orderingKey: ({ payload }) => payload.key,
    tenant: ({ payload }) => payload.tenant,
    reconcile: { async *fetch() {} },
  });
  const credit = createHandler('credit', '*', ({ type, payload }) => {
    if (payload.note) throw new PermanentFailure(payload.note);
    if (type === 'deferred') throw new RetryLater(3_600_000);
  });
  const authorize = ({ headers }) => ROLES[headers.authorization?.replace('Bearer ', '')];
  app = await startApp({
    options: { sources: { payments }, admin: { authorize }, quarantine: {} },
    providers: [credit],
    configure: (nest) => nest.setGlobalPrefix('v1'),
  });
  const sendEvent = (event: object | string) => app.send(event, '/v1/webhooks/payments');
  await sendEvent({ id: MARKUP, type: MARKUP, key: MARKUP, tenant: MARKUP, note: MARKUP, long: 'w'.repeat(500) });
  for (const order of [1001, 1002]) await sendEvent({ id: `paid-${order}`, order: `ORD-${order}`, key: 'customer-1' });
  await sendEvent({ id: 'obsolete', note: 'No such order' });
  await sendEvent({ id: 'paid-1001', order: 'ORD-1001', key: 'customer-1', comment: MARKUP });
  await app.post('/v1/webhooks/payments', MARKUP, { 'x-signature': 'ab'.repeat(32) });
  await app.waitUntilProcessed();
  await sendEvent(LARGE_BODY);
  await fetch(`${app.url}${path}api/discard?id=4`, { method: 'POST', headers: { authorization: `Bearer ${TOKEN}` } });
});

test('the generated module matches the source of the dashboard', () => {
  expect(() => execFileSync(process.execPath, ['scripts/build-dashboard.js', '--check'])).not.toThrow();
});

test('the page contains no data, and allows only its own script', async () => {
  const response = await fetch(app.url + path);
  expect(response.headers.get('content-security-policy')).toMatch(/^default-src 'none'; script-src 'sha256-[^']+';/);
  expect(await response.text()).not.toMatch(new RegExp(`paid-1001|${TOKEN}`));
});

test.each([
  ['a desktop, in light mode', { colorScheme: 'light' as const }, 1200],
  ['a phone, in dark mode', { ...PHONE, colorScheme: 'dark' as const }, PHONE.viewport.width],
])('on %s, every view passes axe-core, fits the width and displays markup as text', async (_name, options, width) => {
  const page = await openDashboard(app, '/', { path, ...options });
  const checkView = async (name: string) =>
    expect({
      name,
      violations: await findAccessibilityViolations(page),
      markupCount: await page.locator('img, b').count(),
      overflows: await page.evaluate(`document.documentElement.scrollWidth > ${width}`),
    }).toEqual({ name, violations: [], markupCount: 0, overflows: false });

  const navigationHrefs = await page.locator('header nav a').evaluateAll((links) => links.map((link) => link.hash));
  expect(Object.keys(VIEWS).map((route) => `#${route.split('?')[0]}`)).toEqual(expect.arrayContaining(navigationHrefs));
  for (const [route, text] of Object.entries(VIEWS)) {
    await navigateTo(page, route);
    await waitForText(page, text);
    await checkView(route);
  }
  await navigateTo(page, '/dead');
  await clickButton(page, 'Discard');
  await waitForText(page, MARKUP, 'dialog');
  await checkView('dialog');
  await page.keyboard.press('Escape');
  await page.getByRole('button', { name: 'Sign out' }).click();
  await waitForText(page, 'Admin token');
  await checkView('sign-in');
});

test('by keyboard alone: sign in, find an event and open it', async () => {
  const page = await openDashboard(app, '/events', { path, token: '' });
  const typeAndSubmit = async (selector: string, text: string) => {
    await page.waitForSelector(selector);
    for (let pressCount = 0; !(await page.locator(`${selector}:focus`).count()); pressCount++) {
      expect(pressCount).toBeLessThan(40);
      await page.keyboard.press('Tab');
    }
    await page.keyboard.type(`${text}\n`);
  };
  await typeAndSubmit('[name=token]', 'a-wrong-token');
  await waitForText(page, 'The token was rejected');
  await typeAndSubmit('[name=token]', TOKEN);
  await typeAndSubmit('[name=search]', ' customer-1 ');
  await waitForColumn(page, 'Event', ['paid-1002', 'paid-1001']);
  expect(page.url()).toMatch(/#\/events\?search=customer-1$/);
  await typeAndSubmit('tbody a', '');

  await waitForText(page, 'paid-1002', 'tr[aria-current]');
  await page.reload();
  await waitForColumn(page, 'Event', ['paid-1001', 'paid-1002']);
});

test('a second tab needs no sign-in, and signing out applies to both', async () => {
  const page = await openDashboard(app, '/', { path });
  const secondTab = await page.context().newPage();
  await secondTab.goto(`${app.url}${path}#/events/2`);
  await waitForText(secondTab, 'paid-1001');
  await page.getByRole('button', { name: 'Sign out' }).click();
  await waitForText(secondTab, 'Admin token');
  await waitForText(page, 'Admin token');
});

test("with the app's guards, its cookie signs in, on Fastify too", async () => {
  const guard = { canActivate: (context) => context.switchToHttp().getRequest().headers.cookie === 'user=ada' };
  const guardedApp = await startApp({ platform: 'fastify', options: { admin: { guards: [guard] } } });
  await guardedApp.send({ id: 'evt_guarded' });
  const page = await openDashboard(guardedApp, '/events/1', { token: '', path: '/webhook-admin' });
  await waitForText(page, 'Sign in', 'h1');
  await page.context().addCookies([{ name: 'user', value: 'ada', url: guardedApp.url }]);
  await page.reload();
  await waitForText(page, '"id": "evt_guarded"', 'pre');
});

test('a reader has no control that changes data, and a viewer sees no content either', async () => {
  const readerPage = await openDashboard(app, '/', { path, token: 'a-reader-token' });
  const buttonLabels = new Set<string>();
  for (const [route, text] of Object.entries(VIEWS)) {
    await navigateTo(readerPage, route);
    await waitForText(readerPage, route === '/encryption' ? 'no access' : text);
    for (const label of await readerPage.locator('main button').allTextContents()) buttonLabels.add(label);
  }
  expect([...buttonLabels].sort().join()).toBe('Apply filters,Copy,Download,Newer,Older,Raw,Refresh,Search');

  const viewerPage = await openDashboard(app, '/events/4', { path, token: 'a-viewer-token' });
  await waitForText(viewerPage, 'Your role cannot read payloads');
  expect(await viewerPage.textContent('main')).not.toContain('No such order');
  await navigateTo(viewerPage, '/events?search=ORD-1001');
  await waitForText(viewerPage, 'Your role cannot search payloads');
  expect(await viewerPage.getByRole('alert').count()).toBe(0);
});

test('the search box finds an order id inside a payload, and an empty result says what was searched', async () => {
  const page = await openDashboard(app, '/', { path });
  const searchFor = async (text: string) => {
    await page.getByRole('searchbox').fill(text);
    await page.keyboard.press('Enter');
  };
  await searchFor('ORD-1002');
  await waitForColumn(page, 'Event', ['paid-1002']);

  await page.getByLabel('Source').fill('payments');
  await searchFor('ORD-9999');
  await waitForText(page, 'Found 0 events. Searched every stored payload with source: payments.');
  await waitForText(page, 'Event id, ordering key or search key is “ORD-9999”No stored event matches');
});

test('the chart is read by keyboard and touch, agrees with the tiles, and links to its events', async () => {
  const page = await openDashboard(app, '/?range=7d', { path, ...PHONE });
  await waitForText(page, 'Updated');
  const tileCounts = await page.locator('.tile strong').allTextContents();
  expect(tileCounts).toEqual(['1', '1', '0', '2']);
  const chart = page.getByRole('slider');
  await waitUntil(async () => expect(await chart.getAttribute('aria-valuemax')).toBe('55'));

  await chart.tap({ position: { x: 100, y: 100 } });
  await waitForText(page, 'Received: 0, Failed attempts: 0', '.chart-selection');
  await chart.press('End');
  await waitUntil(async () => expect(await chart.getAttribute('aria-valuetext')).toMatch(/Peak backlog: [1-5]$/));
  // The events may have been received just before the current interval began.
  if ((await chart.getAttribute('aria-valuetext')).includes('Received: 0')) await chart.press('ArrowLeft');
  const [, receivedCount] = /Received: ([1-9])/.exec(await chart.getAttribute('aria-valuetext'));
  await chart.press('Enter');
  await waitForText(page, `${receivedCount} shown of ${receivedCount} event`);
});

test('when the server hangs, a request times out, the data shows its age, and a retry recovers', async () => {
  const page = await openDashboard(app, '/', { path });
  await page.clock.install();
  await page.route('**/api/**', () => {});
  await Promise.all([page.waitForRequest('**/api/activity*'), clickButton(page, 'Refresh')]);
  await page.clock.fastForward('10:00');
  await waitForText(page, 'The server did not respond within 10 s. The data shown is out of date.', '[role=alert]');
  await waitForText(page, 'Updated 10 min ago');
  await Promise.all([page.waitForRequest('**/api/errors'), navigateTo(page, '/dead')]);
  await page.clock.fastForward('00:10');
  await waitForText(page, 'Not loaded');

  await page.unrouteAll({ behavior: 'ignoreErrors' });
  await clickButton(page, 'Try again');
  await waitForText(page, '1 event, grouped by error');
  expect(await page.getByRole('alert').count()).toBe(0);
});

test('a 2 MB pending event is displayed in a bounded viewer, polled without its payload, and exported in full', async () => {
  const page = await openDashboard(app, '/', { path, ...PHONE, permissions: ['clipboard-read', 'clipboard-write'] });
  const [{ id }] = await app.query("SELECT id FROM webhook_events WHERE event_id = 'large'");
  let pollCount = 0;
  let transferredBytes = 0;
  page.on('response', (response) => {
    if (response.url().includes(`events/${id}?`)) pollCount++;
    transferredBytes += Number(response.headers()['content-length'] ?? Infinity);
  });
  await navigateTo(page, `/events/${id}`);
  await waitForText(page, 'The first 64.0 kB of 2.0 MB, as received');
  await waitForText(page, 'Waiting for the next attempt, due at');
  await waitUntil(() => expect(pollCount).toBeGreaterThanOrEqual(3));
  expect(transferredBytes).toBeLessThan(100_000);
  expect((await page.getByText('Headers', { exact: true }).first().boundingBox()).y).toBeLessThan(2000);

  await clickButton(page, 'Raw');
  await waitForText(page, LARGE_BODY.slice(0, 100), 'pre');
  const [download] = await Promise.all([page.waitForEvent('download'), clickButton(page, 'Download')]);
  expect(readFileSync(await download.path(), 'utf8') === LARGE_BODY).toBe(true);
  await clickButton(page, 'Copy');
  await waitForText(page, 'Copied 2.0 MB', '.operation');
  expect((await page.evaluate('navigator.clipboard.readText()')) === LARGE_BODY).toBe(true);
});
