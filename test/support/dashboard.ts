import { createRequire } from 'node:module';
import { readFileSync } from 'node:fs';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { TOKEN } from './admin.js';
import { registerCleanup, waitUntil } from './app.js';
import { launchBrowser } from './browser.js';

const AXE_SOURCE = readFileSync(createRequire(import.meta.url).resolve('axe-core/axe.min.js'), 'utf8');
const WAIT_TIMEOUT_MS = 30_000;

export const PHONE = { viewport: { width: 360, height: 740 }, hasTouch: true, isMobile: true };
/** Creates elements if the page ever interprets it as markup. */
export const MARKUP = `<img src=x onerror="document.title='ran'"></pre></script><b>bold</b>`;

let browser: Browser;
beforeAll(async () => {
  browser = await launchBrowser();
  registerCleanup(() => browser.close());
});

/** Fails the test on an error in the page, a violation of its policy, or a request to another origin. */
export async function openDashboard(
  { url }: { url: string },
  route: string,
  {
    token = TOKEN,
    path = '/webhook-admin/',
    ...options
  }: BrowserContextOptions & { token?: string; path?: string } = {},
): Promise<Page> {
  const context = await browser.newContext({ viewport: { width: 1200, height: 800 }, timezoneId: 'UTC', ...options });
  const problems = [];
  context.on('weberror', (error) => problems.push(error.error().message));
  context.on('console', (message) => {
    const isError = message.type() === 'error' && !message.text().startsWith('Failed to load resource');
    if (isError) problems.push(message.text());
  });
  context.on('request', (request) => new URL(request.url()).origin === url || problems.push(request.url()));
  registerCleanup(async () => {
    await context.close();
    expect(problems).toEqual([]);
  });
  const page = await context.newPage();
  if (token) {
    await page.goto(`${url}${path}#token=${token}`);
    await waitForText(page, 'Latest events');
  }
  await page.goto(`${url}${path}#${route}`);
  return page;
}

export const navigateTo = (page: Page, route: string) => page.goto(page.url().replace(/#.*/, `#${route}`));

export const waitForText = (page: Page, text: string, selector = 'main') =>
  waitUntil(
    async () => expect((await page.locator(selector).allTextContents()).join('\n')).toContain(text),
    WAIT_TIMEOUT_MS,
  );

export const waitForOutcome = (page: Page, text: string) => waitForText(page, text, '.operation [role=status]');

export const waitForColumn = (page: Page, header: string, expected: string[]) =>
  waitUntil(
    async () => expect(await page.locator(`td[data-header="${header}"]`).allTextContents()).toEqual(expected),
    WAIT_TIMEOUT_MS,
  );

export const clickButton = (page: Page, name: string) =>
  page.locator('main').getByRole('button', { name, exact: true }).click();

export const confirmDialog = (page: Page, name: string) =>
  page.getByRole('dialog').getByRole('button', { name, exact: true }).click();

/** Returns one line for each element that violates a rule of axe-core. */
export async function findAccessibilityViolations(page: Page): Promise<string[]> {
  if (!(await page.evaluate('"axe" in window'))) await page.evaluate(AXE_SOURCE);
  const { violations } = await page.evaluate<{ violations }>('axe.run({ resultTypes: ["violations"] })');
  return violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html.slice(0, 150)}`));
}
