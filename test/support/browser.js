import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const EXECUTABLE_NAMES = ['chromium', 'chromium-browser', 'google-chrome'];

/** Launches the executable at `CHROMIUM`, or one on `PATH`, or else an installed Chrome. */
export function launchBrowser() {
  const candidatePaths = process.env.PATH.split(delimiter).flatMap((directory) =>
    EXECUTABLE_NAMES.map((name) => join(directory, name)),
  );
  const executablePath = process.env.CHROMIUM ?? candidatePaths.find((path) => existsSync(path));
  return chromium.launch({
    ...(executablePath ? { executablePath } : { channel: 'chrome' }),
    args: ['--disable-background-networking', '--disable-component-update', '--disable-sync'],
  });
}
