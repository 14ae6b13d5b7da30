import { BACKENDS, chooseBackends } from './backends.js';
import { startServer, getUrlVariable } from './servers.js';

export default async function startServers() {
  const requiredServers = new Set(chooseBackends().chosen.flatMap((name) => BACKENDS[name]));
  const serversToStart = [...requiredServers].filter((kind) => !process.env[getUrlVariable(kind)]);
  globalThis.testServers = await Promise.all(
    serversToStart.map(async (kind) => {
      const server = await startServer(kind);
      process.env[getUrlVariable(kind)] = server.url;
      return server;
    }),
  );
}
