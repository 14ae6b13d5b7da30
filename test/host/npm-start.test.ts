import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { registerCleanup, waitUntil } from '../support/app.js';
import { startProgram } from '../support/program.js';

const UNSET = { WEBHOOK_SECRET: '', ADMIN_TOKEN: '', DATABASE_URL: '', REDIS_URL: '', HOST: '' };

test('npm start needs no settings, and the command that it prints pays an order once', async () => {
  const DATA_DIR = mkdtempSync(join(tmpdir(), 'webhook-inbox-start-'));
  registerCleanup(() => rmSync(DATA_DIR, { recursive: true }));
  const app = startProgram('npm', ['start'], { cwd: process.cwd(), env: { ...UNSET, DATA_DIR, PORT: '0' } });
  registerCleanup(app.stop);

  const [, url, signature, body] = await app.waitForOutput(/curl (\S+) .*'X-Signature: (\w+)' -d '(.*)'/);
  const [, walletUrl] = await app.waitForOutput(/curl (\S+\/wallets\/\S+)\n/);
  const sendPayment = (headers) => fetch(url, { method: 'POST', body, headers }).then(({ status }) => status);
  const signed = { 'x-signature': signature };
  expect([await sendPayment({}), await sendPayment(signed), await sendPayment(signed)]).toEqual([401, 200, 200]);
  const readLedger = () => fetch(`${walletUrl}/ledger`).then((response) => response.json());
  await waitUntil(async () => expect(await readLedger()).toMatchObject([{ amount: JSON.parse(body).data.amount }]));
});
