import { fork, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { redisUrl, registerCleanup, signBody } from '../support/app.js';
import { buildRelease, BUNDLE_PATH, RELEASE_COMMIT } from '../support/release-bundle.js';

const hasReleaseCommit = spawnSync('git', ['cat-file', '-e', `${RELEASE_COMMIT}^{commit}`]).status === 0;

/** Skips the tests in a shallow clone or an exported tree. In CI the missing commit fails them instead. */
export function describeWithRelease(define: () => void) {
  if (hasReleaseCommit || process.env.CI) return describe('upgrade from storage format 1', define);
  process.stderr.write(`Skipped the upgrade tests: commit ${RELEASE_COMMIT} is missing. Run git fetch --unshallow.\n`);
  describe.skip('upgrade from storage format 1', define);
}

/** Runs the release in a child process, and resolves once it listens. `calls` has an entry for each handler call. */
export async function startRelease(database: string, options = {}) {
  await buildRelease();
  const child = fork('test/upgrade/release-process.ts', [JSON.stringify({ database, redis: redisUrl, ...options })], {
    execArgv: ['--import', './test/support/register-swc.js', '--import', './test/upgrade/register-release.js'],
    env: { ...process.env, RELEASE_BUNDLE: BUNDLE_PATH },
    serialization: 'advanced',
  });
  const exited = once(child, 'exit');
  const stop = (signal: NodeJS.Signals) => child.kill(signal) && exited;
  registerCleanup(() => stop('SIGKILL'));
  const calls = [];
  child.on('message', ({ type, value }: any) => (type === 'call' ? calls.push(value) : child.emit(type, value)));
  const [url] = await Promise.race([once(child, 'listening'), exited]);
  if (typeof url !== 'string') throw new Error(`The release exited with code ${url} before it listened.`);

  return {
    calls,
    stop,
    /** Lets the handlers that are blocked continue. */
    unblockHandlers: () => child.send({ method: 'unblock' }),
    /** Calls a method of the release's `WebhooksService`. Calls must not overlap. */
    async callService(method: string, ...args: unknown[]) {
      child.send({ method, args });
      const [result] = await once(child, 'result');
      return result;
    },
    async send(event: object | string) {
      const body = typeof event === 'string' ? event : JSON.stringify({ type: 'payment.succeeded', ...event });
      const headers = { 'content-type': 'application/json', 'x-signature': signBody(body) };
      const response = await fetch(`${url}/webhooks/payments`, { method: 'POST', body, headers });
      return { status: response.status, text: await response.text() };
    },
  };
}
