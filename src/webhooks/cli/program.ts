import { Command, CommanderError } from 'commander';
import { getErrorMessage } from '../common/text.js';
import { addAuditCommands } from './audit.command.js';
import { addConflictCommands } from './conflicts.command.js';
import { EXIT_CODES, CliError } from './cli.error.js';
import { addForwardCommand } from './forward.command.js';
import { addHandlerCommands } from './handlers.command.js';
import { addMigrateCommand } from './migrate.command.js';
import { addMutationCommands } from './mutation.command.js';
import { addQuarantineCommands } from './quarantine.command.js';
import { addQueryCommands } from './query.command.js';
import { addReconcileCommands } from './reconcile.command.js';
import { addReencryptCommand } from './reencrypt.command.js';
import { addSendCommands } from './send.command.js';
import { Terminal, type Streams } from './terminal.js';

const EXIT_CODE_HELP = `
Exit codes: 0 done, 1 rejected or failed, 2 wrong usage, 3 the app or database could not be reached.`;

/** Runs `webhook-inbox` with these arguments, and returns its exit code. */
export async function runCli(args: readonly string[], streams: Streams): Promise<number> {
  const terminal = new Terminal(streams);
  const program = new Command('webhook-inbox')
    .description('Send test webhooks, and inspect and manage a webhook inbox.')
    .option('--json', 'print results as JSON, one value a line')
    .on('option:json', () => (terminal.json = true))
    .addHelpText('after', EXIT_CODE_HELP)
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ writeOut: (text) => streams.stdout.write(text), writeErr: (text) => streams.stderr.write(text) })
    .exitOverride();
  for (const addCommands of [
    addSendCommands,
    addQueryCommands,
    addMutationCommands,
    addHandlerCommands,
    addReconcileCommands,
    addConflictCommands,
    addQuarantineCommands,
    addReencryptCommand,
    addAuditCommands,
    addForwardCommand,
    addMigrateCommand,
  ])
    addCommands(program, terminal);

  try {
    await program.parseAsync(args, { from: 'user' });
    return EXIT_CODES.done;
  } catch (error) {
    // Commander has printed its own message.
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT_CODES.done : EXIT_CODES.usage;
    terminal.printNote(`error: ${getErrorMessage(error)}`);
    return EXIT_CODES[error instanceof CliError ? error.kind : 'failed'];
  }
}
