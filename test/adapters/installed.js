import { existsSync } from 'node:fs';

export const areOrmsInstalled = existsSync(new URL('generated/mysql/client/client.ts', import.meta.url));

export const MISSING_ORMS = 'the ORM adapters: run "npm run install:orms".';

if (process.env.CI && !areOrmsInstalled) throw new Error(`CI must test ${MISSING_ORMS}`);
