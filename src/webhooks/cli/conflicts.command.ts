import type { Command } from 'commander';
import type { ConflictFilter } from '../interfaces/management.interface.js';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import { addPageOptions, parsePositiveInteger } from './arguments.js';
import { formatTable, type Terminal } from './terminal.js';

const HEADINGS = ['#', 'RECEIVED', 'STATUS', 'SOURCE', 'TENANT', 'TYPE', 'ID', 'ORIGINAL'];

async function listConflicts(terminal: Terminal, options: AdminOptions & ConflictFilter): Promise<void> {
  const { source, tenant, eventId, accepted, limit, cursor } = options;
  const filter = { source, tenant, eventId, accepted, limit, cursor };
  const { conflicts, next } = await new AdminClient(options).call('GET conflicts', filter);
  if (conflicts.length === 0) return terminal.printNote('No conflict matches.');
  const rows = conflicts.map((item) => [
    item.id,
    item.receivedAt,
    item.status,
    item.source,
    item.tenant,
    item.type,
    item.eventId,
    item.originalId,
  ]);
  terminal.printResults(conflicts, formatTable([HEADINGS, ...rows]));
  if (next) terminal.printNote(`For older conflicts, add --cursor ${next}.`);
}

export function addConflictCommands(program: Command, terminal: Terminal): void {
  addPageOptions(
    addAdminCommand(program, 'conflicts', 'list deliveries that have the id of a stored event and different content'),
  )
    .option('--source <name>', 'only this source')
    .option('--tenant <tenant>', 'only this tenant')
    .option('--event-id <id>', "only this provider's id")
    .option('--accepted', 'list the accepted conflicts instead')
    .action((options: AdminOptions & ConflictFilter) => listConflicts(terminal, options));

  addAdminCommand(program, 'show-conflict', 'show a conflict with its payload')
    .argument('<id>', 'from "conflicts"', parsePositiveInteger)
    .action(async (id: number, options: AdminOptions) => {
      const conflict = await new AdminClient(options).call('GET conflicts/:id', {}, { id });
      terminal.printResult(conflict, JSON.stringify(conflict, undefined, 2).split('\n'));
    });

  addAdminCommand(program, 'accept-conflict', 'store a conflict as a separate event, which then runs')
    .argument('<id>', 'from "conflicts"', parsePositiveInteger)
    .action(async (id: number, options: AdminOptions) => {
      const result = await new AdminClient(options).call('POST conflicts/:id/accept', {}, { id });
      terminal.printResult(result, [
        `Conflict ${id} ${result.duplicate ? 'was already' : 'is'} accepted as event ${result.id}.`,
      ]);
    });
}
