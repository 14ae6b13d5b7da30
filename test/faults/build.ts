import { readFileSync } from 'node:fs';
import { transformSync } from '@swc/core';
import { build } from 'esbuild';
import { SWC_OPTIONS } from '../support/swc.js';

/** Each mutation removes one safeguard from the source, to show that the fault run then fails. */
export const MUTATIONS = {
  // The heartbeat often aborts a resumed execution before the fencing check, so it is disabled too.
  fencing: [
    { file: /transaction-backend\.ts$/, from: 'throw new LeaseLostError();', to: ';' },
    { file: /driver-backend\.ts$/, from: 'if (!script ||', to: 'if (true ||' },
    { file: /worker\/task\.ts$/, from: '(this.lostJobs ??= new Set()).add(job);', to: 'return;' },
  ],
  poller: [{ file: /poller\.service\.ts$/, from: 'this.loop.start();', to: '' }],
  'key-lock': [{ file: /claim\.repository\.ts$/, from: 'keyHolders.length === 0 ? null', to: 'true ? null' }],
};

/** Bundles the app into one file, so that a killed instance restarts quickly. Returns the bundle's path. */
export async function buildInstance(without?: keyof typeof MUTATIONS): Promise<string> {
  const outfile = `build/faults/${without ?? 'unmodified'}.js`;
  const compile = (bundler) =>
    bundler.onLoad({ filter: /\.ts$/ }, ({ path }) => {
      let source = readFileSync(path, 'utf8');
      for (const { from, to } of (MUTATIONS[without] ?? []).filter(({ file }) => file.test(path))) {
        if (!source.includes(from)) throw new Error(`${path} does not contain the text to mutate: ${from}`);
        source = source.replace(from, to);
      }
      return { contents: transformSync(source, SWC_OPTIONS).code };
    });
  await build({
    entryPoints: ['test/faults/instance.ts'],
    outfile,
    bundle: true,
    packages: 'external',
    platform: 'node',
    format: 'esm',
    plugins: [{ name: 'compile', setup: compile }],
  });
  return outfile;
}
