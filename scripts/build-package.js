// Compiles the module twice: Nest 11 apps under jest need CommonJS, Nest 12 apps need ESM.
import { execSync } from 'node:child_process';
import { rmSync, writeFileSync } from 'node:fs';

const compile = (flags) => execSync(`tsc -p tsconfig.package.json ${flags}`, { stdio: 'inherit' });

rmSync('dist', { recursive: true, force: true });
compile('--outDir dist/esm');
compile('--outDir dist/cjs --module commonjs --moduleResolution bundler');
// The CLI runs as ESM only, because commander has no CommonJS build.
rmSync('dist/cjs/src/webhooks/cli', { recursive: true });
writeFileSync('dist/cjs/package.json', '{ "type": "commonjs" }\n');
