// Runs TypeScript files outside Jest: node --import ./test/support/register-swc.js FILE
import { existsSync, readFileSync } from 'node:fs';
import { registerHooks } from 'node:module';
import { transformSync } from '@swc/core';
import { SWC_OPTIONS } from './swc.js';

registerHooks({
  resolve(specifier, context, resolveNext) {
    const sourceSpecifier = specifier.replace(/^(\..*)\.js$/, '$1.ts');
    const hasSource = sourceSpecifier !== specifier && existsSync(new URL(sourceSpecifier, context.parentURL));
    return resolveNext(hasSource ? sourceSpecifier : specifier, context);
  },
  load(url, context, loadNext) {
    if (!url.endsWith('.ts')) return loadNext(url, context);
    const { code } = transformSync(readFileSync(new URL(url), 'utf8'), SWC_OPTIONS);
    return { format: 'module', source: code, shortCircuit: true };
  },
});
