import type { Command } from 'commander';
import type { AdminRoutes, AuditEntry } from '../admin/api-types.js';
import { SECOND, sleep } from '../common/time.js';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import { addPageOptions, parsePositiveInteger, parseRowId, parseTimeOrAge } from './arguments.js';
import { CliError } from './cli.error.js';
import { formatTable, type Terminal } from './terminal.js';

type AuditOptions = AdminOptions & AdminRoutes['GET audit']['query'];

export function formatAuditEntries(entries: readonly AuditEntry[]): string[] {
  const rows = entries.map(({ id, at, actor, action, count, state, filter }) => [
    id,
    at,
    actor,
    action,
    count,
    state,
    JSON.stringify(filter),
  ]);
  return formatTable([['#', 'TIME', 'ACTOR', 'ACTION', 'COUNT', 'STATE', 'FILTER'], ...rows]);
}

function formatStatusCounts(statusCounts: Record<string, number>): string {
  const counts = Object.entries(statusCounts).filter(([, count]) => count > 0);
  return counts.map(([status, count]) => `${count} ${status}`).join(', ') || 'no events';
}

/** Waits until no event of the audit entry is `pending` or `processing`. Throws if one is `dead`. */
export async function waitForOutcome(terminal: Terminal, admin: AdminClient, id: number): Promise<void> {
  for (; ; await sleep(SECOND / 2)) {
    const { statusCounts } = await admin.call('GET audit/:id', {}, { id });
    const summary = formatStatusCounts(statusCounts);
    if (statusCounts.pending + statusCounts.processing === 0) {
      terminal.printResult({ statusCounts }, [`Outcome: ${summary}.`]);
      if (statusCounts.dead > 0)
        throw new CliError('failed', 'Some events are dead. "events --status dead" lists them.');
      return;
    }
    terminal.printProgress(`Waiting: ${summary}`);
  }
}

async function listEntries(terminal: Terminal, options: AuditOptions): Promise<void> {
  const { actor, action, tenant, event, from, to, limit, cursor } = options;
  const filter = { actor, action, tenant, event, from, to, limit, cursor };
  const { entries, next } = await new AdminClient(options).call('GET audit', filter);
  if (entries.length === 0) return terminal.printNote('No audit entry matches.');
  terminal.printResults(entries, formatAuditEntries(entries));
  if (next) terminal.printNote(`For older entries, add --cursor ${next}.`);
}

export function addAuditCommands(program: Command, terminal: Terminal): void {
  addPageOptions(addAdminCommand(program, 'audit', 'list the changes that operators made, newest first'))
    .option('--actor <name>', 'only this actor')
    .option('--action <name>', 'only this action, such as retry')
    .option('--tenant <tenant>', 'only changes that were limited to this tenant')
    .option('--event <id>', 'only changes of this event', parseRowId)
    .option('--from <time>', 'started since: a time, a date or an age such as 2h', parseTimeOrAge)
    .option('--to <time>', 'started before', parseTimeOrAge)
    .action((options: AuditOptions) => listEntries(terminal, options));

  addAdminCommand(program, 'show-audit', 'show a change, with the current statuses of its events')
    .argument('<id>', 'from "audit"', parsePositiveInteger)
    .action(async (id: number, options: AdminOptions) => {
      const entry = await new AdminClient(options).call('GET audit/:id', {}, { id });
      terminal.printResult(entry, [
        ...formatAuditEntries([entry]),
        '',
        `Now: ${formatStatusCounts(entry.statusCounts)}.`,
      ]);
    });
}
