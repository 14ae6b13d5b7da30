import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { createTestDatabase, redisUrl } from '../support/app.js';

test('app.close() leaves no timer or socket that keeps the process alive', async () => {
  const settings = JSON.stringify({ database: await createTestDatabase(), redis: redisUrl });
  const args = ['--import', './test/support/register-swc.js', 'test/support/closing-app.ts', settings];
  expect((await promisify(execFile)(process.execPath, args, { timeout: 60_000 })).stdout).toBe('closed\n');
});
