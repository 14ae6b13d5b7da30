import type { Command } from 'commander';
import type { ChangeQuery, Counted } from '../admin/api-types.js';
import { dependsOnStatus } from '../common/change-actions.js';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import { parsePositiveInteger, parseRowId, parseTimeOrAge } from './arguments.js';
import { waitForOutcome } from './audit.command.js';
import { CliError } from './cli.error.js';
import { addFilterOptions, getFilter } from './filters.js';
import type { Terminal } from './terminal.js';

interface ChangeOptions
  extends AdminOptions, Pick<ChangeQuery, 'dryRun' | 'maxCount' | 'ifUnchangedSince' | 'idempotencyKey'> {
  handler?: string;
  force?: boolean;
  yes?: boolean;
  wait?: boolean;
}

const CHANGES = {
  retry: { pastTense: 'Retried', description: 'run now the handlers that have not succeeded' },
  replay: {
    pastTense: 'Replayed',
    description: 'run one handler again on finished events; its transaction commits once more',
  },
  backfill: { pastTense: 'Backfilled', description: 'run a handler on the stored events that it has never run on' },
  discard: { pastTense: 'Discarded', description: 'cancel events that have not succeeded' },
  erase: {
    pastTense: 'Erased',
    description: 'delete payloads, headers and errors permanently, and discard unfinished events',
  },
};

type Change = keyof typeof CHANGES;

const formatEventCount = (count: number): string => `${count} event${count === 1 ? '' : 's'}`;

/** Returns the last step's response, with the count of all steps. */
async function runSteps(terminal: Terminal, admin: AdminClient, name: Change, query: ChangeQuery): Promise<Counted> {
  const verb = query.dryRun ? 'Counted' : CHANGES[name].pastTense;
  let total: Counted = { count: 0, asOf: '' };
  try {
    for await (const step of admin.callInSteps(`POST ${name}`, query)) {
      total = { ...step, count: total.count + step.count };
      if (step.next) terminal.printProgress(`${verb} ${total.count} so far`);
    }
    return total;
  } catch (error) {
    if (total.count > 0 && !query.dryRun)
      terminal.printNote(`${verb} at least ${formatEventCount(total.count)} before this failed.`);
    throw error;
  }
}

async function changeEvents(terminal: Terminal, name: Change, ids: number[], options: ChangeOptions): Promise<void> {
  const admin = new AdminClient(options);
  const { handler, force, maxCount, ifUnchangedSince, idempotencyKey } = options;
  const query: ChangeQuery = {
    ...getFilter(options),
    id: ids.length > 0 ? ids : undefined,
    maxCount,
    ifUnchangedSince,
    idempotencyKey,
  };
  Object.assign(query, { handler, force });
  const needsConfirmation = !options.yes && (ids.length !== 1 || name === 'erase');
  const dryRun =
    options.dryRun || needsConfirmation ? await runSteps(terminal, admin, name, { ...query, dryRun: true }) : undefined;
  if (dryRun) {
    const count = Math.min(dryRun.count, maxCount ?? Infinity);
    if (options.dryRun)
      return terminal.printResult({ count, dryRun: true }, [`Would ${name} ${formatEventCount(count)}.`]);
    if (count > 0) await terminal.confirm(`This will ${name} ${formatEventCount(count)}.`);
    // Excludes the events that arrive, finish or are changed while the user decides.
    Object.assign(query, { to: dryRun.asOf, maxCount: count });
    if (dependsOnStatus(name, query)) query.ifUnchangedSince ??= dryRun.countedAt;
  }
  const { count, auditId } = dryRun?.count === 0 ? dryRun : await runSteps(terminal, admin, name, query);
  terminal.printResult({ count }, [`${CHANGES[name].pastTense} ${formatEventCount(count)}.`]);
  if (dryRun && count < (query.maxCount ?? 0))
    terminal.printNote('The other events changed after they were counted, and were skipped.');
  if (count < new Set(ids).size) {
    throw new CliError('failed', `${name} does not apply to every event that was named. "show" prints their status.`);
  }
  if (options.wait && auditId) await waitForOutcome(terminal, admin, auditId);
}

export function addMutationCommands(program: Command, terminal: Terminal): void {
  for (const name of Object.keys(CHANGES) as Change[]) {
    const command = addFilterOptions(addAdminCommand(program, name, CHANGES[name].description))
      .argument('[ids...]', 'from "events"; or use filters', (text, ids: number[]) => [...ids, parseRowId(text)], [])
      .option('-y, --yes', 'do not ask for confirmation')
      .option('--dry-run', 'count, and change nothing')
      .option('--max-count <count>', 'change at most this many events', parsePositiveInteger)
      .option('--if-unchanged-since <time>', 'skip events that have finished or were changed since', parseTimeOrAge)
      .option('--idempotency-key <key>', 'a repeated command with this key changes nothing')
      .action((ids: number[], options: ChangeOptions) => changeEvents(terminal, name, ids, options));
    if (name === 'backfill') command.option('--force', 'include events that record a handler which no worker has');
    if (name === 'replay' || name === 'backfill')
      command.requiredOption('--handler <name>', 'the handler\'s name, as "show" prints it');
    if (name !== 'discard' && name !== 'erase')
      command.option('--wait', 'wait until the events have finished, and fail if one is dead');
  }
}
