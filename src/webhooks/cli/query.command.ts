import type { Command } from 'commander';
import type { EventDetail, EventSummary, Feed } from '../admin/api-types.js';
import { MAX_PAGE_SIZE } from '../common/limits.js';
import { SECOND, sleep } from '../common/time.js';
import { AdminClient, addAdminCommand, type AdminOptions } from './admin-client.js';
import { parseRowId, createIntegerParser } from './arguments.js';
import { formatAuditEntries } from './audit.command.js';
import { CliError } from './cli.error.js';
import { getFilter, addFilterOptions } from './filters.js';
import { formatTable, type Terminal } from './terminal.js';

const HEADINGS = ['#', 'RECEIVED', 'STATUS', 'SOURCE', 'TYPE', 'ID', 'ERROR'];

const indentLines = (text: string): string[] => text.split('\n').map((line) => `  ${line}`);
const formatSeconds = (ms: number): string => `${Math.round(ms / SECOND)} s`;

function printEvents(terminal: Terminal, events: readonly EventSummary[], headings: string[][] = []): void {
  const rows = events.map((item) => [
    item.id,
    item.receivedAt,
    item.status,
    item.source,
    item.type,
    item.eventId,
    item.error,
  ]);
  terminal.printResults(events, formatTable([...headings, ...rows]));
}

async function listEvents(terminal: Terminal, options: AdminOptions & { limit: number }): Promise<void> {
  const admin = new AdminClient(options);
  const events: EventSummary[] = [];
  let cursor: string | undefined;
  do {
    const limit = Math.min(options.limit - events.length, MAX_PAGE_SIZE);
    const page = await admin.call('GET events', { ...getFilter(options), cursor, limit });
    events.push(...page.events);
    cursor = page.next;
    if (page.searchedTo) terminal.printProgress(`Searched back to ${page.searchedTo}, and found ${events.length}`);
  } while (cursor && events.length < options.limit);
  if (events.length === 0) return terminal.printNote('No event matches.');
  printEvents(terminal, events, [HEADINGS]);
  if (cursor) terminal.printNote('For older events, raise --limit.');
}

function describeEvent({
  handlers,
  headers,
  payload,
  unreadBody,
  history,
  asOf: _asOf,
  ...fields
}: EventDetail): string[] {
  const handlerLines = handlers.flatMap(({ name, state, attempts, commits, deferralReason, errors }) => [
    '',
    `${name}: ${state} (attempts: ${attempts}, commits: ${commits})`,
    ...(deferralReason ? indentLines(`Deferred: ${deferralReason}`) : []),
    ...errors.flatMap(({ at, attempt, message, stack }) =>
      indentLines(`${at} attempt ${attempt}: ${stack?.includes(message) ? stack : message}`),
    ),
  ]);
  const content = unreadBody ?? JSON.stringify(payload, undefined, 2) ?? '(none)';
  const headerLines = formatTable(Object.entries(headers)).flatMap(indentLines);
  const sections = [['', 'Headers'], headerLines, ['', 'Payload'], indentLines(content)];
  const historyLines = history.length > 0 ? ['', 'Changes', ...formatAuditEntries(history).flatMap(indentLines)] : [];
  return [...formatTable(Object.entries(fields)), ...handlerLines, ...historyLines, ...sections.flat()];
}

async function tailEvents(terminal: Terminal, options: AdminOptions & { count?: number }): Promise<void> {
  const admin = new AdminClient(options);
  const filter = getFilter(options);
  let feed: Feed = await admin.call('GET feed', filter);
  terminal.printNote('Waiting for events. Ctrl+C stops.');
  for (let remainingCount = options.count ?? Infinity; remainingCount > 0; remainingCount -= feed.events.length) {
    if (!feed.more) await sleep(SECOND / 2);
    const cursor = feed.next;
    feed = await admin.call('GET feed', { ...filter, cursor }).catch((error: unknown) => {
      // Waits for an app that restarts, then shows what it stored meanwhile.
      if (!(error instanceof CliError && error.kind === 'unreachable')) throw error;
      terminal.printProgress(error.message, 30 * SECOND);
      return { events: [], next: cursor, more: false };
    });
    printEvents(terminal, feed.events.slice(0, remainingCount));
  }
}

async function showStats(terminal: Terminal, options: AdminOptions & { exact?: boolean }): Promise<void> {
  const stats = await new AdminClient(options).call('GET stats', { exact: options.exact });
  const capped: readonly string[] = stats.capped;
  const counts = Object.entries(stats.counts).map(([name, count]) => [
    name,
    `${count}${capped.includes(name) ? '+' : ''}`,
  ]);
  const ages = [
    ['oldest waiting', formatSeconds(stats.oldestWaitingMs)],
    ['oldest due', formatSeconds(stats.oldestDueMs)],
  ];
  terminal.printResult(stats, formatTable([...counts, ...ages]));
}

export function addQueryCommands(program: Command, terminal: Terminal): void {
  addFilterOptions(addAdminCommand(program, 'events', 'list events, newest first'))
    .option('--limit <count>', 'the maximum number of events', createIntegerParser(1, 100_000), 20)
    .action((options: AdminOptions & { limit: number }) => listEvents(terminal, options));

  addAdminCommand(program, 'show', "show an event with its payload, and each handler's attempts")
    .argument('<id>', 'from "events"', parseRowId)
    .action(async (id: number, options: AdminOptions) => {
      const event = await new AdminClient(options).call('GET events/:id', {}, { id });
      terminal.printResult(event, describeEvent(event));
    });

  addFilterOptions(addAdminCommand(program, 'tail', 'print events as they arrive'), { times: false })
    .option('--count <count>', 'stop after this many', createIntegerParser(1, 1e9))
    .action((options: AdminOptions) => tailEvents(terminal, options));

  addAdminCommand(program, 'stats', 'count events by status, and show how long they have waited')
    .option('--exact', 'count past 10,000, which takes longer')
    .action((options: AdminOptions) => showStats(terminal, options));
}
