import type { Command } from 'commander';
import type { ReconcileLine } from '../admin/api-types.js';
import { SECOND } from '../common/time.js';
import type { PollScope } from '../interfaces/management.interface.js';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import { createIntegerParser, parseTimeOrAge } from './arguments.js';
import { CliError } from './cli.error.js';
import { formatTable, type Terminal } from './terminal.js';

interface ReconcileOptions extends AdminOptions, PollScope {
  since?: string;
  timeout?: number;
}

async function reconcileSources(terminal: Terminal, options: ReconcileOptions): Promise<void> {
  const onLine = (line: ReconcileLine): void => {
    if (!('progress' in line)) return;
    const { source, checked, found } = line.progress;
    terminal.printProgress(`${source}: checked ${checked}, found ${found} so far`);
  };
  const { source, tenant, since, timeout } = options;
  const query = { source, tenant, since, timeoutMs: timeout && timeout * SECOND };
  const lastLine = await new AdminClient(options).call('POST reconcile', query, { onLine });
  if (!('results' in lastLine)) throw new CliError('unreachable', 'The response ended before the result.');
  const { results } = lastLine;
  const rows = results.map(({ gap, ...poll }) => {
    const errorText = poll.error ?? (gap && `could not check ${gap.from} to ${gap.to}`);
    return [poll.source, poll.tenant, poll.since, poll.checked, poll.found, errorText];
  });
  terminal.printResults(results, formatTable([['SOURCE', 'TENANT', 'SINCE', 'CHECKED', 'FOUND', 'PROBLEM'], ...rows]));
  if (results.some(({ error }) => error !== undefined)) throw new CliError('failed', 'A poll failed.');
}

export function addReconcileCommands(program: Command, terminal: Terminal): void {
  const addScopedCommand = (name: string, description: string): Command =>
    addAdminCommand(program, name, description)
      .option('--source <name>', 'default: every source that has the reconcile option')
      .option('--tenant <tenant>', 'default: all');

  addScopedCommand('reconcile', 'poll the providers now for events that they never delivered')
    .option(
      '--since <time>',
      'a time, a date or an age such as 2d (default: where the last poll ended)',
      parseTimeOrAge,
    )
    .option(
      '--timeout <seconds>',
      'fail if the provider yields nothing for this long (default: 60)',
      createIntegerParser(1, 86_400),
    )
    .action((options: ReconcileOptions) => reconcileSources(terminal, options));

  addScopedCommand('cancel-reconcile', 'stop the polls that are running').action(async (options: ReconcileOptions) => {
    const { source, tenant } = options;
    const result = await new AdminClient(options).call('POST reconcile/cancel', { source, tenant });
    terminal.printResult(result, [`Cancelled ${result.count} of the running polls.`]);
  });
}
