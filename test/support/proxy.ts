import { registerCleanup } from './app.js';
import { startProxyServer } from './proxy-server.js';

/** A proxy that is closed when the test ends. */
export async function startProxy(serverUrl: string) {
  const proxy = await startProxyServer(serverUrl);
  registerCleanup(() => proxy.close());
  return proxy;
}
