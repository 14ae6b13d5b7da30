import { setTimeout as sleep } from 'node:timers/promises';
import type { Dispatcher } from 'undici';
import { getTimeMs } from './apps/work.js';
import type { SignedRequest } from './events.js';

/** Rejects unless the response has `status`. undici's lowest interface, which uses the least CPU. */
export function sendRequest(dispatcher: Dispatcher, request: SignedRequest, status = 200): Promise<void> {
  return new Promise((resolve, reject) => {
    dispatcher.dispatch(
      { method: 'POST', path: request.path, headers: request.headers, body: request.body },
      {
        onRequestStart: () => undefined,
        onResponseStart(_controller, statusCode) {
          if (statusCode !== status) reject(new Error(`The response status was ${statusCode}, not ${status}.`));
        },
        onResponseData: () => undefined,
        onResponseEnd: () => resolve(),
        onResponseError: (_controller, error) => reject(error),
      },
    );
  });
}

/** Each connection sends its next request as soon as it has a response. */
export async function sendAtMaxRate(
  connections: Dispatcher[],
  requests: SignedRequest[],
  status?: number,
): Promise<void> {
  const queue = requests.values();
  await Promise.all(
    connections.map(async (connection) => {
      for (const request of queue) await sendRequest(connection, request, status);
    }),
  );
}

/** Sends on a fixed schedule. Each time counts from when its request was due, so that a stall delays all behind it. */
export async function sendAtFixedRate(
  pool: Dispatcher,
  requests: SignedRequest[],
  perSecond: number,
  status?: number,
): Promise<number[]> {
  const startedAt = getTimeMs();
  const latencies: Promise<number>[] = [];
  for (const [index, request] of requests.entries()) {
    const dueAt = startedAt + (index * 1000) / perSecond;
    while (getTimeMs() < dueAt) await sleep(1);
    latencies.push(sendRequest(pool, request, status).then(() => getTimeMs() - dueAt));
  }
  return Promise.all(latencies);
}

export function getPercentile(values: number[], fraction: number): number {
  return values.toSorted((left, right) => left - right)[Math.floor(values.length * fraction)] ?? NaN;
}
