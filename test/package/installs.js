// Installs the package into new apps outside the checkout, and runs the README's example in each.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { after, before, test } from 'node:test';
import { promisify } from 'node:util';
import { PRISMA_GENERATE_ENV } from '../support/prisma.js';
import { chooseBackends } from '../support/backends.js';
import { getConnectionOptions, createDatabase, queryOnce } from '../support/databases.js';
import startServers from '../support/global-setup.js';
import stopServers from '../support/global-teardown.js';
import { startProgram } from '../support/program.js';
import { getUrlVariable } from '../support/servers.js';
import { commonJsApp, esmApp, ormApp } from './apps.js';

const checkout = join(import.meta.dirname, '../..');
const tempDirectory = mkdtempSync(join(tmpdir(), 'webhook-inbox-package-'));
const readme = readFileSync(join(checkout, 'README.md'), 'utf8');
/** Receives the scaffold's telemetry, which would otherwise go to a hosted collector. */
const collector = createServer((request, response) => request.resume().on('end', () => response.end()));
let packed;

const readFixture = (name) => readFileSync(join(import.meta.dirname, 'app', name), 'utf8');

async function runCommand(cwd, [command, ...args], env = {}) {
  const options = { cwd, env: { ...process.env, ...env }, timeout: 600_000, maxBuffer: 2 ** 26 };
  const { stdout } = await promisify(execFile)(command, args, options).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

async function listenOnLoopback(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server.address().port;
}

const installPackages = (directory, packages) => runCommand(directory, ['npm', 'install', ...packages]);
const runTests = (directory, script, args = [], env) =>
  runCommand(directory, ['npm', 'run', script, '--', ...args, '--testTimeout', '60000'], env);

/** TypeORM 0.3.27's peer range ends at better-sqlite3 12, which may need compiling, so the checkout's is linked in. */
async function installWithLinkedSqlite(directory, packages) {
  const link = join(directory, 'node_modules/better-sqlite3');
  rmSync(link, { force: true });
  await installPackages(directory, packages);
  symlinkSync(join(checkout, 'node_modules/better-sqlite3'), link);
}

function writeReadmeFiles(directory, transform = (code) => code) {
  for (const [, path, code] of readme.matchAll(/```ts\n\/\/ (src\/\S+)\n(.*?)```/gs)) {
    writeFileSync(join(directory, path), transform(code));
  }
}

/** Follows the README in a new scaffold, with `packageSpec` in place of the package's name. */
async function createScaffoldApp(name, packageSpec) {
  const nest = join(checkout, 'node_modules/.bin/nest');
  await runCommand(tempDirectory, [
    nest,
    'new',
    name,
    '--package-manager',
    'npm',
    '--observe',
    '--skip-git',
    '--skip-install',
  ]);
  const directory = join(tempDirectory, name);
  // The scaffold's linter is not under test, and its unlocked peer ranges can fail the install.
  await runCommand(directory, ['npm', 'pkg', 'delete', 'devDependencies.oxlint', 'devDependencies.oxlint-tsgolint']);
  const [, commands] = readme.match(/```sh\n(npm install nestjs-webhook-inbox .*?)```/s);
  await runCommand(directory, ['sh', '-ec', commands.replace('nestjs-webhook-inbox', packageSpec)]);
  writeReadmeFiles(directory);
  return directory;
}

async function createCommonJsApp(name, packageSpec) {
  const { manifest, packages, compilerOptions } = commonJsApp;
  const directory = join(tempDirectory, name);
  const removeExtensions = (code) => code.replace(/(from '\.\/.*)\.js'/g, "$1'");
  mkdirSync(join(directory, 'src'), { recursive: true });
  writeFileSync(join(directory, 'package.json'), JSON.stringify({ name, private: true, ...manifest }));
  writeFileSync(join(directory, 'tsconfig.json'), JSON.stringify({ compilerOptions, include: ['src'] }));
  writeFileSync(join(directory, 'src/main.ts'), removeExtensions(readFixture('main.ts')));
  writeReadmeFiles(directory, removeExtensions);
  await runCommand(directory, ['sh', '-c', readme.match(/^echo .* \.env$/m)[0]]);
  await installWithLinkedSqlite(directory, [...packages, packageSpec]);
  return directory;
}

/** Compiles and starts the README's app, and runs the README's `send` command against it. */
async function runQuickStart(t, directory) {
  const portProbe = createServer();
  const PORT = await listenOnLoopback(portProbe);
  await once(portProbe.close(), 'close');
  const app = startProgram('npm', ['start'], { cwd: directory, env: { PORT } });
  t.after(app.stop);
  await app.waitForOutput(/successfully started/);
  const [command] = readme.match(/^echo .* webhook-inbox send .*$/m);
  const localCommand = command.replace('localhost:3000', `127.0.0.1:${PORT}`).replace('npx', 'npx --no --');
  assert.equal((await runCommand(directory, ['sh', '-c', localCommand])).match(/^200 /gm).length, 3);
  await app.waitForOutput(/Credited 500/);
  assert.equal((await app.stop()).match(/Credited/g).length, 1);
}

async function runOnServers(t, directory) {
  const { chosen, omitted } = chooseBackends();
  for (const line of omitted) t.diagnostic(`Left out ${line}`);
  const databases = await Promise.all(
    chosen.map((name) => createDatabase(name === 'sqlite' ? undefined : process.env[getUrlVariable(name)])),
  );
  t.after(() => Promise.all(databases.map(({ drop }) => drop())));
  writeFileSync(join(directory, 'src/servers.spec.ts'), readFixture('servers.spec.ts'));
  const DATABASES = JSON.stringify(databases.map(({ url }) => getConnectionOptions(url)));
  // Nest's Fastify adapter requires an ES module, which Jest loads only with this flag.
  const NODE_OPTIONS = '--experimental-vm-modules';
  await runTests(directory, 'test', ['servers'], { DATABASES, NODE_OPTIONS, WEBHOOK_SECRET: 'local-secret' });
}

before(async () => {
  Object.assign(process.env, {
    OBSERVE_ENDPOINT: `http://127.0.0.1:${await listenOnLoopback(collector)}`,
    npm_config_audit: 'false',
    npm_config_fund: 'false',
  });
  await startServers();
  [packed] = JSON.parse(
    await runCommand(checkout, ['npm', 'pack', '--json', '--silent', '--pack-destination', tempDirectory]),
  );
});

after(async () => {
  collector.close();
  await stopServers();
  rmSync(tempDirectory, { recursive: true, force: true });
});

void test('the tarball contains only the module', () => {
  const allowedPathPattern =
    /^(dist\/(esm|cjs)\/(src\/webhooks\/|migrations\/|package\.json)|docs\/|[A-Z]+(\.md)?$|package\.json)/;
  const unexpectedFiles = packed.files.filter(({ path }) => !allowedPathPattern.test(path));
  assert.deepEqual(unexpectedFiles, []);
});

for (const [name, createApp, install, { serverPackages }, testScripts] of [
  ['nest-11-commonjs-jest', createCommonJsApp, installWithLinkedSqlite, commonJsApp, ['test']],
  ['nest-12-scaffold', createScaffoldApp, installPackages, esmApp, ['test', 'test:e2e']],
]) {
  void test(name, async (t) => {
    const directory = await createApp(name, join(tempDirectory, packed.filename));
    assert.ok(
      !existsSync(join(directory, 'node_modules/bullmq')),
      'BullMQ was installed although it is an optional peer',
    );
    await t.test("runs the README's app", (t) => runQuickStart(t, directory));
    for (const script of testScripts) {
      await t.test(`passes npm run ${script}, with the README's files`, () => runTests(directory, script));
    }
    await install(directory, serverPackages);
    await t.test('runs on the database servers and Redis', (t) => runOnServers(t, directory));
  });
}

void test("the README's lines for Prisma and Drizzle compile, and credit once", async (t) => {
  if (!chooseBackends().chosen.includes('postgres')) return t.skip('It needs PostgreSQL.');
  const directory = join(tempDirectory, 'orms');
  mkdirSync(directory);
  writeFileSync(join(directory, 'package.json'), JSON.stringify({ private: true, type: 'module' }));
  await installPackages(directory, ['--ignore-scripts', ...ormApp.packages, join(tempDirectory, packed.filename)]);
  writeFileSync(join(directory, 'schema.prisma'), readFixture('schema.prisma'));
  await runCommand(directory, ['npx', '--no', '--', 'prisma', 'generate'], PRISMA_GENERATE_ENV);

  for (const [orm, preamble] of Object.entries(ormApp.preambles)) {
    const [, lines] = readme.match(new RegExp(`// ${orm}\n(.*?)\`\`\``, 's'));
    const [moduleLine, declaration, handlerLine] = lines.split('\n\n');
    const source = readFixture('orm-app.ts')
      .replace('// SET-UP', `${preamble}\n${declaration}\nconst webhooksModule = ${moduleLine}`)
      .replace('// HANDLER', handlerLine);
    writeFileSync(join(directory, 'main.ts'), source);
    const config = { compilerOptions: ormApp.compilerOptions, files: ['main.ts'] };
    writeFileSync(join(directory, 'tsconfig.json'), JSON.stringify(config));
    await runCommand(directory, [join(checkout, 'node_modules/.bin/tsc')]);
    const { url, drop } = await createDatabase(process.env[getUrlVariable('postgres')]);
    t.after(drop);
    await queryOnce(url, 'CREATE TABLE credits (id SERIAL PRIMARY KEY, amount INTEGER NOT NULL)');
    await runCommand(directory, [process.execPath, 'dist/main.js', url]);
    assert.deepEqual(await queryOnce(url, 'SELECT amount FROM credits'), [{ amount: 500 }]);
  }
});

void test('an install from a git URL builds itself and runs', async (t) => {
  const repository = join(tempDirectory, 'repository');
  const filter = (path) => !['node_modules', '.git'].includes(basename(path));
  cpSync(checkout, repository, { recursive: true, filter });
  const git = ['git', '-c', 'user.name=test', '-c', 'user.email=test@example.com'];
  for (const args of [['init'], ['add', '.'], ['commit', '-m', 'Copy']])
    await runCommand(repository, [...git, ...args]);
  await runQuickStart(t, await createScaffoldApp('from-git', `git+file://${repository}`));
});
