import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { getErrorMessage } from '../common/text.js';
import { parseJson } from '../providers/core/json.js';
import type { RequestDraft } from '../signing/signed-request.js';
import { CliError } from './cli.error.js';

/** Windows PowerShell's `>` and Notepad's "Unicode" write UTF-16 behind a byte order mark. */
const ENCODING_BY_FIRST_BYTE: Record<number, string> = { 0xff: 'utf-16le', 0xfe: 'utf-16be' };

async function runWithUsageError<T>(read: () => T | Promise<T>, describeCause: (cause: string) => string): Promise<T> {
  try {
    return await read();
  } catch (error) {
    throw new CliError('usage', describeCause(getErrorMessage(error)));
  }
}

/** The payload in a JSON file, or with `raw` the file's bytes. `-` is standard input. */
export async function readEventFile(path: string, raw: boolean, stdin: NodeJS.ReadableStream): Promise<RequestDraft> {
  const bytes = await runWithUsageError(
    () => (path === '-' ? buffer(stdin) : readFile(path)),
    (cause) => `Could not read ${path}: ${cause}`,
  );
  if (raw) return { raw: bytes };
  const json = await runWithUsageError(
    () => new TextDecoder(ENCODING_BY_FIRST_BYTE[bytes[0] ?? 0] ?? 'utf-8', { fatal: true }).decode(bytes),
    () => `${path} is not UTF-8 or UTF-16 text. Save it as UTF-8, or send its bytes as they are with --raw.`,
  );
  const payload = await runWithUsageError(
    () => parseJson(json),
    (cause) => `${path} is not JSON (${cause}). Fix it, or send its bytes as they are with --raw.`,
  );
  return { payload, json };
}
