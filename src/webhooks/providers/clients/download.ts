import { SECOND } from '../../common/time.js';
import { runAbortable } from './run-abortable.js';

export interface DownloadOptions {
  /** Replaces the global `fetch` for the provider's keys, for example to use a proxy. */
  fetch?: typeof fetch;
}

const MAX_DOWNLOAD_BYTES = 64 * 1024;
const DOWNLOAD_TIMEOUT_MS = 10 * SECOND;

async function readLimitedText(body: AsyncIterable<Uint8Array>): Promise<string> {
  const chunks: Uint8Array[] = [];
  let byteCount = 0;
  for await (const chunk of body) {
    byteCount += chunk.length;
    if (byteCount > MAX_DOWNLOAD_BYTES) throw new Error(`the download is too large: over ${MAX_DOWNLOAD_BYTES} bytes`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

/**
 * Returns the body of a 200 response, or `undefined` for one of `notFoundStatuses`, and throws for any other.
 * It follows no redirect. The caller must check that `url` is on one of the provider's hosts.
 */
export async function downloadText(
  { fetch: fetchUrl = fetch }: DownloadOptions,
  providerName: string,
  url: string,
  { notFoundStatuses = [], ...init }: RequestInit & { notFoundStatuses?: readonly number[] } = {},
): Promise<string | undefined> {
  const signal = AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS);
  // A custom `fetch` may ignore the signal.
  return runAbortable(async () => {
    const { status, body } = await fetchUrl(url, { ...init, redirect: 'manual', signal });
    if (status === 200) return body ? readLimitedText(body) : '';
    await body?.cancel();
    if (notFoundStatuses.includes(status)) return undefined;
    throw new Error(`${providerName} responded with status ${status} to a request for ${new URL(url).pathname}`);
  }, signal);
}
