import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('../..', import.meta.url));
const temporaryDirectory = mkdtempSync(join(tmpdir(), 'webhook-inbox-types-'));
const declarations = join(temporaryDirectory, 'declarations');

/** Returns the compiler's output, which is empty on success. */
const runCompiler = (compiler: string, cwd: string, ...flags: string[]) =>
  new Promise<string>((resolve) => {
    const command = [join(root, 'node_modules/.bin', compiler), ...flags];
    execFile(process.execPath, command, { cwd }, (error, output) => resolve(output || (error?.message ?? '')));
  });

beforeAll(async () => {
  const flags = ['--emitDeclarationOnly', '--noCheck', '--outDir', declarations];
  expect(await runCompiler('tsc', root, '-p', 'tsconfig.package.json', ...flags)).toBe('');
});
afterAll(() => rmSync(temporaryDirectory, { recursive: true }));

/** Compiles `fixture` as ESM and as CommonJS in an app that has the package's published types. */
function compileFixture(
  fixture: string,
  omittedPackages: string[],
  compilerOptions: object,
  extensions = ['mts', 'cts'],
) {
  const app = mkdtempSync(join(temporaryDirectory, 'app-'));
  const packageDirectory = join(app, 'node_modules/nestjs-webhook-inbox');
  mkdirSync(packageDirectory, { recursive: true });
  for (const name of readdirSync(join(root, 'node_modules'))) {
    if (!omittedPackages.includes(name)) symlinkSync(join(root, 'node_modules', name), join(app, 'node_modules', name));
  }
  cpSync(join(root, 'package.json'), join(packageDirectory, 'package.json'));
  for (const format of ['esm', 'cjs'])
    cpSync(declarations, join(packageDirectory, 'dist', format), { recursive: true });
  writeFileSync(join(packageDirectory, 'dist/cjs/package.json'), '{ "type": "commonjs" }');
  for (const extension of extensions) cpSync(join(root, 'test/types', `${fixture}.ts`), join(app, `app.${extension}`));

  // As the package's own source, so that errors in it are reported even though libraries are not checked.
  cpSync(join(declarations, 'src/webhooks/interfaces/event-maps.interface.d.ts'), join(app, 'event-maps.ts'));
  const options = { strict: true, noEmit: true, skipLibCheck: true, experimentalDecorators: true, target: 'es2023' };
  const config = { compilerOptions: { ...options, types: ['node'], ...compilerOptions } };
  writeFileSync(join(app, 'tsconfig.json'), JSON.stringify(config));
  // TypeScript 7 has no node10 resolution.
  return runCompiler('ignoreDeprecations' in compilerOptions ? 'tsc6' : 'tsc', app);
}

const PACKAGES = ['stripe', '@octokit'];

test("with Stripe's and Octokit's types, the payload type is inferred from the event type", async () => {
  expect(await compileFixture('with-packages', [], { module: 'nodenext' })).toBe('');
});

test('without those packages everything compiles, and declared maps and schemas are still checked', async () => {
  expect(await compileFixture('without-packages', PACKAGES, { module: 'nodenext' })).toBe('');
});

test('the types also compile with node10 module resolution, which Nest 11 projects use', async () => {
  const options = { module: 'commonjs', moduleResolution: 'node10', ignoreDeprecations: '6.0' };
  expect(await compileFixture('without-packages', PACKAGES, options, ['ts'])).toBe('');
});
