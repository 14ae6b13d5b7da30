import { fork, type ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataSource } from 'typeorm';
import { getConnectionOptions } from '../support/databases.js';
import { sendRedisCommand } from '../support/servers.js';

export const LEASE_MS = 2000;

/** A process of the app. */
export class Instance {
  /** Exits after a successful startup that the fault run did not cause. */
  crashCount = 0;
  private child: ChildProcess;

  constructor(
    private readonly file: string,
    readonly settings: { port: number; version: number },
  ) {}

  async start(): Promise<void> {
    for (let attempt = 0; attempt < 100; attempt++) {
      const child = (this.child = fork(this.file, [JSON.stringify(this.settings)], { execArgv: [] }));
      const [messageOrExitCode] = await Promise.race([once(child, 'message'), once(child, 'exit')]);
      if (messageOrExitCode === 'ready')
        return void child.once('exit', (_code, signal) => signal === 'SIGKILL' || this.crashCount++);
      await sleep(500);
    }
    throw new Error('An instance did not start.');
  }

  /** Resolves when a slow handler has started and has not opened its transaction, or after a lease without one. */
  async waitForSlowHandler(): Promise<void> {
    this.child.send('report slow handler', () => {});
    await once(this.child, 'message', { signal: AbortSignal.timeout(LEASE_MS) }).catch(() => {});
  }

  signal(name: NodeJS.Signals): void {
    this.child.kill(name);
  }

  async kill(): Promise<void> {
    if (this.child?.kill('SIGKILL')) await once(this.child, 'exit');
  }
}

const restart = async (target) => {
  await target.kill();
  await target.start();
};

async function deployNextVersion(instance: Instance) {
  instance.settings.version++;
  await restart(instance);
}

const createFreezeFault = (durationMs) => async (target) => {
  target.signal('SIGSTOP');
  await sleep(durationMs);
  target.signal('SIGCONT');
};

/** Only a handler that opens its transaction after the freeze reaches the fence. */
async function freezeInstance(instance: Instance) {
  await instance.waitForSlowHandler();
  await createFreezeFault(3 * LEASE_MS)(instance);
}

async function failOverReadOnly({ proxy }) {
  proxy.startFailover();
  await sleep(2 * LEASE_MS);
  proxy.endFailover();
}

async function silenceConnections({ proxy }) {
  proxy.silenceOpenConnections();
  await sleep(LEASE_MS);
}

/** Holds the lock for longer than the module's statement timeout of 10 s. */
async function lockEventsTable({ databaseUrl }) {
  const client = await new DataSource({ ...getConnectionOptions(databaseUrl), poolSize: 1 }).initialize();
  const runner = client.createQueryRunner();
  try {
    await runner.query(
      databaseUrl.startsWith('postgres') ? 'BEGIN; LOCK TABLE webhook_events' : 'LOCK TABLES webhook_events WRITE',
    );
    await sleep(12_000);
  } finally {
    // Closing the connection releases the lock.
    await runner.release();
    await client.destroy();
  }
}

/** Each `inject` resolves when its target has recovered. */
export const FAULTS = [
  { name: 'instance killed', target: 'instance', inject: restart },
  { name: 'instance frozen', target: 'instance', inject: freezeInstance },
  { name: 'version deployed', target: 'instance', inject: deployNextVersion },
  { name: 'Redis killed', target: 'redis', inject: restart },
  { name: 'Redis frozen', target: 'redis', inject: createFreezeFault(3000) },
  { name: 'Redis flushed', target: 'redis', inject: ({ url }) => sendRedisCommand(url, 'FLUSHALL') },
  { name: 'database killed', target: 'database', inject: restart },
  { name: 'read-only failover', target: 'database', inject: failOverReadOnly },
  { name: 'silent connections', target: 'database', inject: silenceConnections },
  { name: 'table locked', target: 'database', inject: lockEventsTable },
];
