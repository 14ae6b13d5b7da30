// Generates a Prisma 7 client for each database, since a client is tied to its schema's provider.
import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { PRISMA_GENERATE_ENV } from '../support/prisma.js';

const schema = readFileSync(join(import.meta.dirname, 'schema.prisma'), 'utf8');
const env = { ...process.env, ...PRISMA_GENERATE_ENV };

for (const provider of ['postgresql', 'mysql']) {
  const cwd = join(import.meta.dirname, 'generated', provider);
  mkdirSync(cwd, { recursive: true });
  writeFileSync(join(cwd, 'schema.prisma'), schema.replace('"postgresql"', `"${provider}"`));
  execFileSync(join(import.meta.dirname, 'node_modules/.bin/prisma'), ['generate'], { cwd, env, stdio: 'inherit' });
}
