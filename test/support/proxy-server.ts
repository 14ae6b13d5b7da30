import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';

/** If `packet` is a query, returns one in the same protocol that makes the session read-only. */
function buildReadOnlyPacket(isPostgres: boolean, packet: Buffer): Buffer | undefined {
  if (isPostgres) {
    if (!'QP'.includes(packet.toString('latin1', 0, 1))) return undefined;
    const query = Buffer.from('Q\0\0\0\0SET default_transaction_read_only = on\0');
    query.writeInt32BE(query.length - 1, 1);
    return query;
  }
  if (packet[3] !== 0 || packet[4] !== 3) return undefined;
  // MySQL 8 puts two bytes of query attributes before the text.
  const query = Buffer.concat([
    packet.subarray(0, packet[5] === 0 ? 7 : 5),
    Buffer.from('SET SESSION TRANSACTION READ ONLY'),
  ]);
  query.writeUIntLE(query.length - 4, 0, 3);
  return query;
}

/** A TCP proxy for a test server, so that one test can make the server fail without affecting another. */
export async function startProxyServer(serverUrl: string) {
  const target = new URL(serverUrl);
  const sockets = new Set<Socket>();
  const silencedSockets = new WeakSet<Socket>();
  let state: 'up' | 'down' | 'silent' = 'up';
  let areNewSessionsReadOnly = false;
  let dropResponsePattern: RegExp | undefined;
  const destroySockets = () => sockets.forEach((socket) => socket.destroy());

  const proxy = createServer({ noDelay: true }, (client) => {
    if (state === 'down') return void client.resetAndDestroy();
    const server = connect({ host: target.hostname, port: Number(target.port), noDelay: true });
    const isSilent = () => state === 'silent' || silencedSockets.has(client);
    let shouldDropResponse = false;
    let needsReadOnly = areNewSessionsReadOnly;
    let deferredQuery: Buffer | undefined;
    for (const socket of [client, server]) {
      sockets.add(socket);
      socket.on('error', () => {});
      socket.on('close', () => {
        sockets.delete(socket);
        // On a silent connection, neither peer learns that the other has closed.
        if (!isSilent()) [client, server].forEach((peer) => peer.destroy());
      });
    }
    client.on('data', (bytes: Buffer) => {
      if (isSilent()) return;
      if (deferredQuery) return void (deferredQuery = Buffer.concat([deferredQuery, bytes]));
      if (dropResponsePattern?.test(bytes.toString('latin1')))
        [shouldDropResponse, dropResponsePattern] = [true, undefined];
      const injected = needsReadOnly ? buildReadOnlyPacket(target.protocol.startsWith('postgres'), bytes) : undefined;
      if (injected) [needsReadOnly, deferredQuery] = [false, bytes];
      server.write(injected ?? bytes);
    });
    server.on('data', (bytes) => {
      if (deferredQuery) server.write(deferredQuery);
      else if (shouldDropResponse) client.destroy();
      else if (!isSilent()) client.write(bytes);
      deferredQuery = undefined;
    });
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');

  return {
    url: Object.assign(new URL(serverUrl), { port: (proxy.address() as AddressInfo).port }).href,
    /** `down` rejects connections. `silent` keeps them open and forwards nothing. */
    set(next: typeof state) {
      state = next;
      if (next !== 'silent') destroySockets();
    },
    /** The open connections forward nothing from now on, while new ones work. */
    silenceOpenConnections() {
      for (const socket of sockets) silencedSockets.add(socket);
    },
    /** Closes every connection. Those opened before `endFailover` stay read-only, as on a demoted primary. */
    startFailover() {
      areNewSessionsReadOnly = true;
      destroySockets();
    },
    endFailover() {
      areNewSessionsReadOnly = false;
    },
    /** The next matching statement reaches the server, but the connection closes before its response arrives. */
    dropResponseTo(statement: RegExp) {
      dropResponsePattern = statement;
    },
    get isArmed() {
      return dropResponsePattern !== undefined;
    },
    close() {
      proxy.close();
      destroySockets();
    },
  };
}
