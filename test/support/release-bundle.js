// The previous release as one module, for the upgrade tests and the benchmark.
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { resolve } from 'node:path';
import { transformSync } from '@swc/core';
import { build } from 'esbuild';
import { SWC_OPTIONS } from './swc.js';

/** The last release that wrote storage format 1. */
export const RELEASE_COMMIT = 'd8f415611fa554922ba82b109071e93c5c53d996';
export const BUNDLE_PATH = resolve(`build/release/${RELEASE_COMMIT}.js`);

/** Compiles the release into one module, unless an earlier run has. The rename is atomic for concurrent test workers. */
export async function buildRelease() {
  if (existsSync(BUNDLE_PATH)) return;
  mkdirSync('build/release', { recursive: true });
  const sourceDirectory = mkdtempSync(resolve('build/release/source-'));
  const archive = execFileSync('git', ['archive', RELEASE_COMMIT, 'src/webhooks', 'migrations'], {
    maxBuffer: 2 ** 26,
  });
  execFileSync('tar', ['-x', '-C', sourceDirectory], { input: archive });
  const compile = ({ path }) => ({ contents: transformSync(readFileSync(path, 'utf8'), SWC_OPTIONS).code });
  await build({
    stdin: {
      contents: "export * from './index.js'; export { defineProvider, hmac } from './providers/index.js';",
      resolveDir: `${sourceDirectory}/src/webhooks`,
    },
    outfile: `${sourceDirectory}/bundle.js`,
    bundle: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    plugins: [{ name: 'compile', setup: (bundler) => bundler.onLoad({ filter: /\.ts$/ }, compile) }],
  });
  renameSync(`${sourceDirectory}/bundle.js`, BUNDLE_PATH);
  rmSync(sourceDirectory, { recursive: true });
}
