import { hash } from 'node:crypto';
import type { HttpResponse } from '../providers/core/types.js';
import { SCRIPT, STYLE } from './dashboard.generated.js';

const toHashSource = (text: string): string => `'sha256-${hash('sha256', text, 'base64')}'`;

/** The same page for everyone. It contains no data, and loads all that it displays from the API. */
export function createDashboardPage(): HttpResponse {
  const policy = [
    "default-src 'none'",
    `script-src ${toHashSource(SCRIPT)}`,
    `style-src ${toHashSource(STYLE)}`,
    "connect-src 'self'",
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
  ];
  return {
    status: 200,
    headers: {
      'content-type': 'text/html; charset=utf-8',
      'content-security-policy': policy.join('; '),
      // Under no-referrer, a browser may send "Origin: null" with the page's own requests.
      'referrer-policy': 'same-origin',
      'cache-control': 'no-cache',
    },
    body: `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="robots" content="noindex">
<title>Webhook inbox</title>
<link rel="icon" href="data:,">
<style>${STYLE}</style>
<script type="module">${SCRIPT}</script>
</html>`,
  };
}
