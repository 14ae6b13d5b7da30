import type { IncomingMessage, ServerResponse } from 'node:http';
import { promisify } from 'node:util';
import { brotliDecompress, unzip, zstdDecompress } from 'node:zlib';
import { EventLoopBarrier } from '../common/event-loop-barrier.js';
import { Semaphore } from '../common/semaphore.js';
import { SECOND } from '../common/time.js';
import type { LimitOptions } from '../interfaces/webhooks-options.interface.js';
import type { BodyFailureReason } from '../telemetry/telemetry.service.js';
import { Reservation, type Usage } from './reservation.js';

export interface RawBody {
  bytes: Buffer;
  /** The bytes on the wire, if they were compressed. */
  compressed?: Buffer;
  reservation: Reservation;
}

export class BodyError extends Error {
  constructor(
    readonly reason: BodyFailureReason,
    message: string,
  ) {
    super(message);
  }
}

const LINGER_MS = 2 * SECOND;
const RESPONSE_POLL_MS = SECOND;
/** With a limit, the database stores one group of requests while this process verifies the next. */
const MAX_REQUESTS_PER_ITERATION = 32;

type Decompress = (bytes: Buffer, options: { maxOutputLength: number }) => Promise<Buffer>;

const DECOMPRESSORS = new Map<string, Decompress>([
  ['gzip', promisify(unzip)],
  ['x-gzip', promisify(unzip)],
  ['deflate', promisify(unzip)],
  ['br', promisify(brotliDecompress)],
  ['zstd', promisify(zstdDecompress)],
]);

const CONSUMED_MESSAGE =
  'its body was read before this module saw it, so its signature cannot be checked. If you pass your own Express ' +
  'app to ExpressAdapter, add its body parsers after NestFactory.create, or keep them off the webhook paths. ' +
  'Also exclude those paths from any middleware or hook that reads the request or waits for its "end" event';

const createTooLargeError = (maxBytes: number): BodyError =>
  new BodyError('too-large', `its body is above ${maxBytes} bytes; maxBodyBytes on the source raises that`);

const createClientAbortedError = (): BodyError => new BodyError('slow', 'the client closed the connection');

/** Many clients miss a response if the socket closes while they write, so their input is discarded for `LINGER_MS`. */
function discardRemainingBody(request: IncomingMessage): void {
  request.resume();
  setTimeout(() => request.complete || request.destroy(), LINGER_MS).unref();
}

const hasResponseEnded = (request: IncomingMessage, response: ServerResponse): boolean =>
  response.writableEnded || response.destroyed || request.socket?.destroyed;

/**
 * Calls `listener` once. Serverless adapters emit no `close`, an aborted response emits no `finish`, and a pipelined
 * response on a closed socket may emit neither, so the state is also polled.
 */
function onResponseEnd(request: IncomingMessage, response: ServerResponse, listener: () => void): void {
  if (hasResponseEnded(request, response)) return listener();
  const notify = (): void => {
    clearInterval(timer);
    response.off('finish', notify).off('close', notify);
    listener();
  };
  const timer = setInterval(() => hasResponseEnded(request, response) && notify(), RESPONSE_POLL_MS).unref();
  response.on('finish', notify).on('close', notify);
}

/** Google Cloud Functions and Firebase consume the stream before the app runs, and leave its bytes in `rawBody`. */
function getConsumedBody({ rawBody }: IncomingMessage & { rawBody?: unknown }, maxBytes: number): Buffer {
  if (!Buffer.isBuffer(rawBody)) throw new BodyError('consumed', CONSUMED_MESSAGE);
  if (rawBody.length > maxBytes) throw createTooLargeError(maxBytes);
  return rawBody;
}

/** Reads request bodies within `limits`. */
export class BodyReader {
  private readonly usage: Usage = { requests: 0, bytes: 0 };
  private readonly decompressions = new Semaphore(2);
  private readonly barrier = new EventLoopBarrier(MAX_REQUESTS_PER_ITERATION);

  constructor(private readonly limits: Required<LimitOptions>) {}

  /** The reservation is held at least until both the read and the response have ended. Rejects with a `BodyError`. */
  async read(request: IncomingMessage, response: ServerResponse, maxBytes: number): Promise<RawBody> {
    const reservation = new Reservation(this.usage, this.limits);
    const release = reservation.retain();
    try {
      if (this.usage.requests > this.limits.requests) {
        throw new BodyError('overloaded', `${this.limits.requests} requests are open already (limits.requests)`);
      }
      // A stream that a middleware of the app has started would emit its data during the wait.
      if (this.usage.requests > 1 && request.readableFlowing === null) await this.barrier.wait();
      let bytes: Buffer;
      if (request.readableEnded || request.readableDidRead || request.readableEncoding) {
        bytes = getConsumedBody(request, maxBytes);
        if (!reservation.reserveBytes(bytes.length)) throw this.createOverloadedError();
      } else bytes = await this.readStream(request, maxBytes, reservation);

      const decompress = DECOMPRESSORS.get(request.headers['content-encoding']?.toLowerCase() ?? '');
      const inflated =
        decompress &&
        (await this.decompressions.run(async () => {
          if (hasResponseEnded(request, response)) throw createClientAbortedError();
          return decompress(bytes, { maxOutputLength: maxBytes }).catch((error: NodeJS.ErrnoException) => {
            if (error.code === 'ERR_BUFFER_TOO_LARGE') throw createTooLargeError(maxBytes);
          });
        }));
      if (inflated && !reservation.reserveBytes(inflated.length)) throw this.createOverloadedError();
      onResponseEnd(request, response, release);
      // A body that does not decompress is verified as it arrived: a proxy or host may have decompressed it.
      return inflated ? { bytes: inflated, compressed: bytes, reservation } : { bytes, reservation };
    } catch (error) {
      release();
      discardRemainingBody(request);
      throw error;
    }
  }

  private readStream(request: IncomingMessage, maxBytes: number, reservation: Reservation): Promise<Buffer> {
    if (request.destroyed) throw createClientAbortedError();
    if (Number(request.headers['content-length']) > maxBytes) throw createTooLargeError(maxBytes);
    const { bodyTimeoutMs } = this.limits;
    const { promise, resolve, reject } = Promise.withResolvers<Buffer>();
    const chunks: Buffer[] = [];
    let byteCount = 0;

    const finish = (error?: BodyError): void => {
      clearTimeout(timer);
      request.off('data', onData).off('end', finish).off('close', onClose);
      if (error) reject(error);
      else resolve(Buffer.concat(chunks, byteCount));
    };
    const onData = (chunk: Buffer): void => {
      byteCount += chunk.length;
      if (byteCount > maxBytes) finish(createTooLargeError(maxBytes));
      else if (reservation.reserveBytes(chunk.length)) chunks.push(chunk);
      else finish(this.createOverloadedError());
    };
    const onClose = (): void => finish(createClientAbortedError());
    const timer = setTimeout(
      () => finish(new BodyError('slow', `its body took over ${bodyTimeoutMs} ms to arrive (limits.bodyTimeoutMs)`)),
      bodyTimeoutMs,
    );
    request.on('data', onData).on('end', finish).on('close', onClose).resume();
    return promise;
  }

  private createOverloadedError(): BodyError {
    return new BodyError('overloaded', `bodies of over ${this.limits.bytes} bytes are held already (limits.bytes)`);
  }
}
