import type { IncomingMessage } from 'node:http';
import { getErrorMessage } from '../common/text.js';
import { MINUTE } from '../common/time.js';
import type { OutgoingRequest } from '../providers/core/types.js';
import { openRequest } from '../signing/signed-request.js';
import { CliError } from './cli.error.js';

/** Sends the request, and returns the result of `read` for the response. */
export async function sendRequest<T>(
  request: OutgoingRequest,
  read: (response: IncomingMessage) => Promise<T>,
): Promise<T> {
  try {
    return await read(await openRequest(request, { timeout: 2 * MINUTE }));
  } catch (error) {
    if (error instanceof CliError) throw error;
    if ((error as NodeJS.ErrnoException).code === 'ERR_INVALID_CHAR')
      throw new CliError('usage', getErrorMessage(error));
    const { origin } = new URL(request.url);
    throw new CliError(
      'unreachable',
      `No response from ${origin} (${getErrorMessage(error)}). Is the app running there?`,
    );
  }
}
