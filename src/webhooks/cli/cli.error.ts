export const EXIT_CODES = { done: 0, failed: 1, usage: 2, unreachable: 3 } as const;

/** Ends the command with this message and exit code. */
export class CliError extends Error {
  constructor(
    readonly kind: Exclude<keyof typeof EXIT_CODES, 'done'>,
    message: string,
  ) {
    super(message);
  }
}
