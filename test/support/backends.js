import { getInstallHint, isInstalled, getUrlVariable } from './servers.js';

/** The servers that each back end needs. */
export const BACKENDS = {
  sqlite: [],
  mysql: ['mysql', 'redis'],
  mariadb: ['mariadb', 'redis'],
  postgres: ['postgres', 'redis'],
};

/** Returns the back ends in `TEST_BACKENDS` whose servers are available, and a reason for each omitted one. */
export function chooseBackends() {
  const requested = process.env.TEST_BACKENDS?.split(',') ?? Object.keys(BACKENDS);
  const unknownBackend = requested.find((name) => !(name in BACKENDS));
  if (unknownBackend !== undefined)
    throw new Error(`TEST_BACKENDS accepts ${Object.keys(BACKENDS).join(',')}, not "${unknownBackend}".`);
  const chosen = [];
  const omitted = [];
  for (const [name, servers] of Object.entries(BACKENDS)) {
    const missingServer = servers.find((kind) => !process.env[getUrlVariable(kind)] && !isInstalled(kind));
    if (!requested.includes(name)) omitted.push(`${name}: not in TEST_BACKENDS.`);
    else if (missingServer)
      omitted.push(
        `${name}: set ${getUrlVariable(missingServer)}, or install ${missingServer} (${getInstallHint(missingServer)}).`,
      );
    else chosen.push(name);
  }
  if (process.env.CI && omitted.length > 0) throw new Error(`CI must test every back end.\n${omitted.join('\n')}`);
  return { chosen, omitted };
}
