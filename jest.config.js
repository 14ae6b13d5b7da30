import { areOrmsInstalled } from './test/adapters/installed.js';
import { chooseBackends } from './test/support/backends.js';
import { SWC_OPTIONS } from './test/support/swc.js';

const project = (displayName, backend, patterns) => ({
  displayName,
  globals: { TEST_BACKEND: backend },
  roots: ['<rootDir>/src', '<rootDir>/test'],
  extensionsToTreatAsEsm: ['.ts'],
  moduleNameMapper: { '^(\\.{1,2}/.*)\\.js$': '$1' },
  transform: { '\\.ts$': ['@swc/jest', SWC_OPTIONS] },
  ...patterns,
});

export default {
  // What is in test/behaviour runs on every back end, and test/adapters on every server; everything else runs once, on SQLite.
  projects: [
    project('once', 'sqlite', {
      testMatch: ['<rootDir>/test/**/*.test.ts'],
      testPathIgnorePatterns: ['<rootDir>/test/behaviour/', '<rootDir>/test/adapters/'],
    }),
    ...chooseBackends().chosen.map((name) =>
      project(name, name, {
        testMatch: [
          '<rootDir>/test/behaviour/**/*.test.ts',
          ...(areOrmsInstalled && name !== 'sqlite' ? ['<rootDir>/test/adapters/*.test.ts'] : []),
        ],
      }),
    ),
  ],
  globalSetup: './test/support/global-setup.js',
  globalTeardown: './test/support/global-teardown.js',
  reporters: ['default', './test/support/summary-reporter.js'],
  testTimeout: 90_000,
  maxWorkers: 2,
  // Node keeps every ES module that a test file has loaded.
  workerIdleMemoryLimit: '1GB',
};
