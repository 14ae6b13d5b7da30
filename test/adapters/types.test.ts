import { spawnSync } from 'node:child_process';
import { backend } from '../support/app.js';

// The types do not depend on the server, so one project compiles them.
(backend === 'postgres' ? test : test.skip)("each adapter infers its ORM's transaction type", () => {
  const { stdout, status } = spawnSync('node_modules/.bin/tsc', ['-p', 'test/adapters/types'], { encoding: 'utf8' });
  expect({ stdout, status }).toEqual({ stdout: '', status: 0 });
});
