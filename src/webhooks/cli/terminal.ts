import { createInterface } from 'node:readline';
import { sanitizeForLog } from '../common/text.js';
import { SECOND } from '../common/time.js';
import { CliError } from './cli.error.js';

export interface Streams {
  stdin: NodeJS.ReadableStream & { isTTY?: boolean };
  stdout: NodeJS.WritableStream;
  stderr: NodeJS.WritableStream;
}

const writeLines = (stream: NodeJS.WritableStream, lines: readonly string[]): unknown =>
  stream.write(lines.map((line) => `${sanitizeForLog(line, Infinity)}\n`).join(''));

/** Returns lines with aligned columns. */
export function formatTable(rows: readonly (readonly (string | number | null | undefined)[])[]): string[] {
  const cells = rows.map((row) => row.map((cell) => sanitizeForLog(String(cell ?? ''), 200)));
  const widths: number[] = [];
  for (const row of cells) row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)));
  return cells.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}

/** Results go to standard output and all else to standard error. Control characters in a sender's text are escaped. */
export class Terminal {
  json = false;
  private nextProgressAt = 0;

  constructor(readonly streams: Streams) {}

  /** With `--json`, the value on one line; otherwise the lines. */
  printResult(value: unknown, lines: readonly string[]): void {
    this.printResults([value], lines);
  }

  printResults(values: readonly unknown[], lines: readonly string[]): void {
    writeLines(this.streams.stdout, this.json ? values.map((value) => JSON.stringify(value)) : lines);
  }

  printNote(line: string): void {
    writeLines(this.streams.stderr, [line]);
  }

  /** Prints a note, at most once per `intervalMs`. */
  printProgress(line: string, intervalMs = SECOND): void {
    if (performance.now() < this.nextProgressAt) return;
    this.nextProgressAt = performance.now() + intervalMs;
    this.printNote(line);
  }

  /** Throws unless the user confirms. */
  async confirm(question: string): Promise<void> {
    const { stdin, stderr } = this.streams;
    if (!stdin.isTTY) throw new CliError('usage', `${question} Nothing was changed: add --yes to confirm.`);
    stderr.write(`${sanitizeForLog(question)} Continue? [y/N] `);
    const lines = createInterface({ input: stdin });
    const { value } = await lines[Symbol.asyncIterator]().next();
    lines.close();
    if (!/^y(es)?$/i.test(String(value).trim())) throw new CliError('failed', 'Nothing was changed.');
  }
}
