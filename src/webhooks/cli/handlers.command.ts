import type { Command } from 'commander';
import type { PauseQuery } from '../admin/api-types.js';
import { SECOND } from '../common/time.js';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import { formatTable, type Terminal } from './terminal.js';

const HEADINGS = ['HANDLER', 'GROUP', 'WAITING', 'RUNNING', 'PARKED', 'DEAD', 'LAG', 'PROCESSES'];

const PAUSE_COMMANDS = {
  pause: {
    pastTense: 'Paused',
    description: 'start no further jobs of a handler, source or tenant; events are still stored',
  },
  resume: { pastTense: 'Resumed', description: 'end a pause' },
};

function formatScope(scope: PauseQuery): string {
  return Object.entries(scope)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name} "${value}"`)
    .join(', ');
}

async function listHandlers(terminal: Terminal, options: AdminOptions): Promise<void> {
  const overview = await new AdminClient(options).call('GET handlers', {});
  const rows = overview.handlers.map((handler) => [
    handler.name,
    handler.group,
    handler.waitingCount,
    handler.runningCount,
    handler.parkedCount,
    handler.deadCount,
    `${Math.round(handler.lagMs / SECOND)} s`,
    handler.processes.length,
  ]);
  const pauseLines = overview.pauses.map((scope) => `Paused: ${formatScope(scope)}`);
  terminal.printResult(overview, [...formatTable([HEADINGS, ...rows]), ...pauseLines]);
}

export function addHandlerCommands(program: Command, terminal: Terminal): void {
  addAdminCommand(program, 'handlers', "list every worker's handlers with their backlog, and the pauses").action(
    (options: AdminOptions) => listHandlers(terminal, options),
  );

  for (const name of ['pause', 'resume'] as const) {
    addAdminCommand(program, name, PAUSE_COMMANDS[name].description)
      .option('--handler <name>', 'a handler, as "handlers" prints it')
      .option('--source <name>', 'a source')
      .option('--tenant <tenant>', 'one tenant of --source')
      .action(async (options: AdminOptions & PauseQuery) => {
        const scope = { handler: options.handler, source: options.source, tenant: options.tenant };
        await new AdminClient(options).call(`POST ${name}`, scope);
        terminal.printResult(scope, [`${PAUSE_COMMANDS[name].pastTense} ${formatScope(scope)}.`]);
      });
  }

  addAdminCommand(
    program,
    'remove-group',
    'delete a worker group that has no live worker, so that events stop waiting for it',
  )
    .argument('<name>', 'from "handlers"')
    .action(async (name: string, options: AdminOptions) => {
      await new AdminClient(options).call('POST groups/remove', { name });
      terminal.printResult({ name }, [`Removed the group "${name}".`]);
    });
}
