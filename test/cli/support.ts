import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { PassThrough, Writable } from 'node:stream';
import { runCli } from '../../src/webhooks/cli/program.js';
import { registerCleanup } from '../support/app.js';

// A developer's own settings must not reach the commands under test.
for (const name of ['WEBHOOK_SECRET', 'WEBHOOK_ADMIN_URL', 'WEBHOOK_ADMIN_TOKEN', 'DATABASE_URL']) {
  delete process.env[name];
}

/** Runs the command in this process. `output` accumulates stdout and stderr. */
export function startCli(args: unknown[], { isTTY = false } = {}) {
  const output = { out: '', err: '' };
  const createSink = (name) =>
    new Writable({
      write(chunk, _encoding, done) {
        output[name] += chunk;
        done();
      },
    });
  const stdin = Object.assign(new PassThrough(), { isTTY });
  const ended = runCli(args.map(String), { stdin, stdout: createSink('out'), stderr: createSink('err') }).then(
    (code) => {
      const values = args.includes('--json') ? output.out.split('\n').filter(Boolean) : [];
      return { code, ...output, json: values.map((line) => JSON.parse(line)) };
    },
  );
  return { output, stdin, ended };
}

export const runCommand = (...args: unknown[]) => startCli(args).ended;

export function createFile(content: string | Buffer) {
  const dir = mkdtempSync(join(tmpdir(), 'webhook-inbox-cli-'));
  registerCleanup(() => rmSync(dir, { recursive: true }));
  writeFileSync(join(dir, 'event.json'), content);
  return join(dir, 'event.json');
}

export const matchFailure = (code: number, message: RegExp) => ({ code, err: expect.stringMatching(message) });
