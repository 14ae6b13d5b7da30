import type { Command } from 'commander';
import type { QuarantineFilter, QuarantineScope, ReverifyResult } from '../interfaces/storage.interface.js';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import { addPageOptions } from './arguments.js';
import { CliError } from './cli.error.js';
import { formatTable, type Terminal } from './terminal.js';

type ScopeOptions = AdminOptions & QuarantineScope & { yes?: boolean };

async function listRequests(terminal: Terminal, options: AdminOptions & QuarantineFilter): Promise<void> {
  const { source, tenant, limit, cursor } = options;
  const { requests, next, maxBytes } = await new AdminClient(options).call('GET quarantine', {
    source,
    tenant,
    limit,
    cursor,
  });
  if (requests.length === 0)
    return terminal.printNote(maxBytes > 0 ? 'No request matches.' : 'The quarantine option is not set.');
  const rows = requests.map((item) => [item.id, item.receivedAt, item.source, item.tenant, item.reason, item.bytes]);
  terminal.printResults(requests, formatTable([['#', 'RECEIVED', 'SOURCE', 'TENANT', 'REASON', 'BYTES'], ...rows]));
  if (next) terminal.printNote(`For older requests, add --cursor ${next}.`);
}

async function reverifyRequests(terminal: Terminal, options: ScopeOptions): Promise<void> {
  const { source, tenant } = options;
  const total: ReverifyResult = { count: 0, stored: 0, duplicates: 0, failed: 0 };
  for await (const step of new AdminClient(options).callInSteps('POST reverify', { source, tenant })) {
    for (const name of ['count', 'stored', 'duplicates', 'failed'] as const) total[name] += step[name];
    total.error = step.error ?? total.error;
    if (step.next) terminal.printProgress(`Checked ${total.count + total.failed} so far`);
  }
  const { count, stored, duplicates, failed, error } = total;
  terminal.printResult(total, [
    `Verified: ${count} (stored: ${stored}, duplicates: ${duplicates}). Still in quarantine: ${failed}.`,
  ]);
  if (error) throw new CliError('failed', `Some requests could not be checked: ${error}`);
}

export function addQuarantineCommands(program: Command, terminal: Terminal): void {
  addPageOptions(addAdminCommand(program, 'quarantine', 'list the requests that failed verification'))
    .option('--source <name>', 'only this source')
    .option('--tenant <tenant>', 'only this tenant')
    .action((options: AdminOptions & QuarantineFilter) => listRequests(terminal, options));

  const addScopedCommand = (name: string, description: string): Command =>
    addAdminCommand(program, name, description)
      .requiredOption('--source <name>', "the source's name")
      .option('--tenant <tenant>', 'default: all');

  addScopedCommand(
    'reverify',
    'verify quarantined requests with the current secrets, and store those that pass',
  ).action((options: ScopeOptions) => reverifyRequests(terminal, options));

  addScopedCommand('clear-quarantine', 'delete quarantined requests')
    .option('-y, --yes', 'do not ask for confirmation')
    .action(async (options: ScopeOptions) => {
      const { source, tenant } = options;
      if (!options.yes) await terminal.confirm(`This will delete the quarantined requests of "${source}".`);
      const result = await new AdminClient(options).call('POST quarantine/clear', { source, tenant });
      terminal.printResult(result, [`Deleted ${result.count} of the quarantined requests.`]);
    });
}
