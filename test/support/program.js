import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

/** Starts a program in a process group of its own, so that `stop` terminates its children too. */
export function startProgram(command, args, { cwd, env }) {
  const child = spawn(command, args, { cwd, env: { ...process.env, ...env }, detached: true });
  let output = '';
  let hasExited = false;
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', (text) => (output += text));
  const closed = once(child, 'close').then(() => (hasExited = true));
  return {
    /** Waits until the output matches `pattern`, and returns the match. */
    async waitForOutput(pattern) {
      for (const deadline = Date.now() + 80_000; !pattern.test(output); await sleep(20)) {
        if (hasExited || Date.now() > deadline)
          throw new Error(`The output of ${command} did not match ${pattern}:\n${output}`);
      }
      return output.match(pattern);
    },
    /** Returns the complete output. */
    stop: async () => {
      if (!hasExited) process.kill(-Number(child.pid), 'SIGTERM');
      await closed;
      return output;
    },
  };
}
