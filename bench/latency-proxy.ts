// A loopback TCP proxy that adds `delayMs` to each round trip. It runs in a worker thread and posts its port.
import { connect, createServer, type AddressInfo } from 'node:net';
import { parentPort, workerData } from 'node:worker_threads';

const { port, delayMs } = workerData as { port: number; delayMs: number };

const proxy = createServer({ noDelay: true }, (client) => {
  const server = connect({ host: '127.0.0.1', port, noDelay: true });
  client.on('data', (bytes) => setTimeout(() => server.write(bytes), delayMs));
  server.pipe(client);
  for (const socket of [client, server]) {
    socket.on('error', () => socket.destroy());
    socket.on('close', () => [client, server].forEach((either) => either.destroy()));
  }
}).listen(0, '127.0.0.1', () => parentPort?.postMessage((proxy.address() as AddressInfo).port));
