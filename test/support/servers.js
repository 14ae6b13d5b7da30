// Throwaway database and Redis servers on free loopback ports, for the tests, the fault run and the benchmark.
import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  chownSync,
  existsSync,
  mkdtempSync,
  openSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { Redis } from 'ioredis';
import { queryOnce } from './databases.js';

const isRoot = process.getuid?.() === 0;
const DEBIAN_POSTGRES = '/usr/lib/postgresql';

function findExecutables(name) {
  const versions = existsSync(DEBIAN_POSTGRES) ? readdirSync(DEBIAN_POSTGRES).reverse() : [];
  const directories = [
    ...(process.env.PATH ?? '').split(delimiter),
    '/usr/sbin',
    ...versions.map((version) => join(DEBIAN_POSTGRES, version, 'bin')),
  ];
  return directories.map((directory) => join(directory, name)).filter((path) => existsSync(path));
}

const getInnodbFlags = ({ directory, port, durable }) => [
  '--no-defaults',
  ...(isRoot ? ['--user=root'] : []),
  `--datadir=${directory}/data`,
  `--socket=${directory}/socket`,
  `--pid-file=${directory}/pid`,
  `--tmpdir=${directory}`,
  `--port=${port}`,
  '--bind-address=127.0.0.1',
  '--max-connections=500',
  ...(durable ? ['--innodb-buffer-pool-size=1G'] : ['--innodb-flush-log-at-trx-commit=2', '--skip-log-bin']),
];

const SERVERS = {
  mysql: {
    installHint: 'micromamba create -p ~/mysql -c conda-forge mysql-server=8.4, and add ~/mysql/bin to PATH',
    // MariaDB installs a mysqld too.
    findExecutable: () =>
      findExecutables('mysqld').find((path) => !execFileSync(path, ['--version']).includes('MariaDB')),
    getInitCommand: (config) => [config.executable, [...getInnodbFlags(config), '--initialize-insecure']],
    getFlags: (config) => [...getInnodbFlags(config), '--mysqlx=OFF'],
    getUrl: (port) => `mysql://root@127.0.0.1:${port}/mysql`,
  },
  mariadb: {
    installHint: 'apt-get install mariadb-server',
    findExecutable: () => findExecutables('mariadbd')[0],
    getInitCommand: ({ directory }) => [
      findExecutables('mariadb-install-db')[0],
      ['--no-defaults', `--datadir=${directory}/data`, '--auth-root-authentication-method=normal', '--skip-test-db'],
    ],
    getFlags: getInnodbFlags,
    getUrl: (port) => `mariadb://root@127.0.0.1:${port}/mysql`,
  },
  postgres: {
    installHint: 'apt-get install postgresql',
    findExecutable: () => findExecutables('postgres')[0],
    // PostgreSQL does not start as root.
    user: isRoot ? { uid: 65_534, gid: 65_534 } : undefined,
    getInitCommand: ({ executable, directory }) => [
      join(dirname(executable), 'initdb'),
      ['-D', `${directory}/data`, '-U', 'postgres', '--auth=trust', '--encoding=UTF8', '--no-locale', '--no-sync'],
    ],
    getFlags: ({ directory, port, durable }) => [
      ...`-D ${directory}/data -k ${directory} -h 127.0.0.1 -p ${port} -N 300`.split(' '),
      durable ? '--shared-buffers=1GB' : '--fsync=off',
    ],
    getUrl: (port) => `postgres://postgres@127.0.0.1:${port}/postgres`,
  },
  // In transaction mode, with three server connections to the database at `upstreamUrl`.
  pgbouncer: {
    installHint: 'apt-get install pgbouncer',
    findExecutable: () => findExecutables('pgbouncer')[0],
    user: isRoot ? { uid: 65_534, gid: 65_534 } : undefined,
    getFlags({ directory, port, upstreamUrl }) {
      const { hostname, port: upstreamPort, pathname, username, password } = new URL(upstreamUrl);
      const credentials = `user=${username}${password ? ` password=${password}` : ''}`;
      const lines = [
        '[databases]',
        `pooled = host=${hostname} port=${upstreamPort} dbname=${pathname.slice(1)} ${credentials}`,
        '[pgbouncer]',
        'listen_addr = 127.0.0.1',
        `listen_port = ${port}`,
        'unix_socket_dir =',
        'auth_type = any',
        'pool_mode = transaction',
        'default_pool_size = 3',
      ];
      writeFileSync(join(directory, 'pgbouncer.ini'), lines.join('\n'));
      return [join(directory, 'pgbouncer.ini')];
    },
    getUrl: (port) => `postgres://postgres@127.0.0.1:${port}/pooled`,
  },
  redis: {
    installHint: 'apt-get install redis-server',
    findExecutable: () => findExecutables('redis-server')[0] ?? findExecutables('valkey-server')[0],
    getFlags: ({ directory, port }) => [
      '--bind',
      '127.0.0.1',
      '--port',
      String(port),
      '--dir',
      directory,
      '--save',
      '',
    ],
    getUrl: (port) => `redis://127.0.0.1:${port}`,
  },
};

export const getUrlVariable = (kind) => `TEST_${kind.toUpperCase()}_URL`;
export const isInstalled = (kind) => SERVERS[kind].findExecutable() !== undefined;
export const getInstallHint = (kind) => SERVERS[kind].installHint;

export async function getFreePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

export async function sendRedisCommand(url, ...command) {
  const redis = new Redis(url, { retryStrategy: () => null, commandTimeout: 2000 }).on('error', () => {});
  try {
    return await redis.call(...command);
  } finally {
    redis.disconnect();
  }
}

/** With `durable`, every commit is flushed to disk, as in production. */
export async function startServer(kind, { durable = false, upstreamUrl, extraFlags = [] } = {}) {
  const { findExecutable, getInitCommand, getFlags, getUrl, user, installHint } = SERVERS[kind];
  const executable = findExecutable();
  if (!executable) throw new Error(`${kind} is not installed. Install it with: ${installHint}`);
  const directory = mkdtempSync(join(tmpdir(), `webhook-inbox-${kind}-`));
  if (user) chownSync(directory, user.uid, user.gid);
  const config = { executable, directory, port: await getFreePort(), durable, upstreamUrl };
  const url = getUrl(config.port);
  if (getInitCommand) await promisify(execFile)(...getInitCommand(config), { ...user, cwd: directory });

  const logDescriptor = openSync(join(directory, 'log'), 'a');
  let child;
  const isRunning = () => child?.exitCode === null && child.signalCode === null;
  const isResponding = () =>
    (kind === 'redis' ? sendRedisCommand(url, 'PING') : queryOnce(url, 'SELECT 1')).then(Boolean, () => false);
  // PostgreSQL's child processes each have their own process group, so each must be signalled.
  const getProcessIds = () => {
    const childrenPath = `/proc/${child.pid}/task/${child.pid}/children`;
    return [
      child.pid,
      ...(existsSync(childrenPath) ? readFileSync(childrenPath, 'utf8').split(' ').filter(Boolean).map(Number) : []),
    ];
  };

  const server = {
    url,
    get pid() {
      return child.pid;
    },
    async start() {
      for (let attempt = 0; attempt < 600; attempt++) {
        // Startup fails until the remaining processes of a killed server release its files.
        if (!isRunning())
          child = spawn(executable, [...getFlags(config), ...extraFlags], {
            ...user,
            cwd: directory,
            stdio: ['ignore', logDescriptor, logDescriptor],
          });
        await sleep(200);
        if (await isResponding()) return;
      }
      throw new Error(`${kind} did not start:\n${readFileSync(join(directory, 'log'), 'utf8').slice(-2000)}`);
    },
    signal(name) {
      for (const pid of isRunning() ? getProcessIds() : []) {
        try {
          process.kill(pid, name);
        } catch {
          // The process has already exited.
        }
      }
    },
    async kill() {
      if (!isRunning()) return;
      server.signal('SIGKILL');
      await once(child, 'exit');
    },
    async stop() {
      await server.kill();
      rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
    },
  };
  process.once('exit', () => server.signal('SIGKILL'));
  await server.start();
  return server;
}
