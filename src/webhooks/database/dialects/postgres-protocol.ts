import { once } from 'node:events';
import { connect } from 'node:net';

/** The fields of a pg client that identify its server and backend. */
export interface PostgresClient {
  host: string;
  port: number;
  processID: number;
  secretKey: number;
}

const CANCEL_REQUEST_CODE = 80_877_102;

/**
 * Sends the protocol's CancelRequest. Unlike `statement_timeout`, it needs no session state, which a transaction
 * pooler would leak to other clients, and no free connection.
 */
export async function sendCancelRequest(client: PostgresClient, timeoutMs: number): Promise<void> {
  const { host, port, processID, secretKey } = client;
  const message = Buffer.alloc(16);
  [message.length, CANCEL_REQUEST_CODE, processID, secretKey].forEach((field, index) =>
    message.writeInt32BE(field, 4 * index),
  );
  const address = host.startsWith('/') ? { path: `${host}/.s.PGSQL.${port}` } : { host, port };
  const socket = connect({ ...address, signal: AbortSignal.timeout(timeoutMs) }).resume();
  socket.write(message);
  // The server closes the socket once it has signalled the backend.
  await once(socket, 'close');
}

/** `text` is such as `2026-01-31 23:59:59.12+05:30`. The offset can have seconds, which `Date` does not parse. */
function parseTimestamp(text: string): Date {
  const [, date, time, sign, hours, minutes = 0, seconds = 0] =
    /^(\S+) ([\d:.]+)([+-])(\d+):?(\d+)?:?(\d+)?/.exec(text) ?? [];
  const offsetMs = ((Number(hours) * 60 + Number(minutes)) * 60 + Number(seconds)) * 1000;
  return new Date(Date.parse(`${date}T${time}Z`) + (sign === '+' ? -offsetMs : offsetMs));
}

const TYPE_ID = { boolean: 16, bytea: 17, int2: 21, int4: 23, float4: 700, float8: 701, timestamptz: 1184 };

const PARSERS: Record<number, (text: string) => unknown> = {
  [TYPE_ID.boolean]: (text) => text === 't',
  [TYPE_ID.bytea]: parseBytes,
  [TYPE_ID.int2]: Number,
  [TYPE_ID.int4]: Number,
  [TYPE_ID.float4]: Number,
  [TYPE_ID.float8]: Number,
  [TYPE_ID.timestamptz]: parseTimestamp,
};

/** Reads both values of the server's `bytea_output`. */
function parseBytes(text: string): Buffer {
  if (text.startsWith('\\x')) return Buffer.from(text.slice(2), 'hex');
  const decodeEscape = (_match: string, octal: string): string =>
    octal === '\\' ? octal : String.fromCodePoint(Number.parseInt(octal, 8));
  return Buffer.from(text.replaceAll(/\\(\\|\d{3})/g, decodeEscape), 'latin1');
}

/** Passed with every query, since the app can replace pg's global parsers. Any other type is returned as a string. */
export const POSTGRES_TYPES = {
  getTypeParser: (typeId: number): ((text: string) => unknown) => PARSERS[typeId] ?? String,
};
