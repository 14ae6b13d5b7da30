// Scenarios that put one load on several apps, and the rows of the result table.
import type { BenchmarkApp, Load, Throughput } from './app-process.js';
import type { AppSettings } from './apps/work.js';
import type { AppSpec, Harness, Scenario } from './benchmark-harness.js';

export type ResultRow = [workload: string, reference: string, inbox: string, ratio: string];

export const formatRate = (rate: number): string => `${Math.round(rate).toLocaleString('en')}/s`;
export const formatMs = (ms: number): string => `${ms.toFixed(ms < 10 ? 2 : 0)} ms`;
const formatRatio = (ratio: number): string => `${ratio.toFixed(2)} x`;
const formatThroughput = ({ rate, appCpu, databaseCpu }: Throughput): string =>
  `${formatRate(rate)} (${Math.round(appCpu)} + ${Math.round(databaseCpu)} µs)`;

export function compareThroughputs(workload: string, reference: Throughput | undefined, inbox: Throughput): ResultRow {
  if (!reference) return [workload, '', formatThroughput(inbox), ''];
  return [workload, formatThroughput(reference), formatThroughput(inbox), formatRatio(inbox.rate / reference.rate)];
}

export function compareDurations(workload: string, referenceMs: number, inboxMs: number): ResultRow {
  return [workload, formatMs(referenceMs), formatMs(inboxMs), formatRatio(inboxMs / referenceMs)];
}

/** Returns one row for each reference, whose key is its label. */
async function compareApps(
  harness: Harness,
  workload: string,
  inbox: AppSpec,
  references: Record<string, AppSpec>,
  unscaledLoad: Load,
): Promise<ResultRow[]> {
  const load = harness.scaleLoad(unscaledLoad);
  const entries = harness.options.inboxOnly ? [] : Object.entries(references);
  const apps: BenchmarkApp[] = [];
  for (const spec of [inbox, ...entries.map(([, reference]) => reference)])
    apps.push(await harness.startWarmApp(spec, load));
  const [measured, ...others] = (await harness.measureMedians(apps, (app) => app.measureThroughput(load))) as [
    Throughput,
    ...Throughput[],
  ];
  if (entries.length === 0) return [compareThroughputs(workload, undefined, measured)];
  return entries.map(([label], index) => compareThroughputs(`${workload}, against ${label}`, others[index], measured));
}

/** The inbox against other apps with the same settings. */
export function compareWithApps(
  workload: string,
  appNames: AppSettings['app'][],
  spec: Partial<AppSpec>,
  load: Load,
): Scenario {
  const references = Object.fromEntries(appNames.map((app) => [app, { ...spec, app }]));
  return (harness) => compareApps(harness, workload, { ...spec, app: 'inbox' }, references, load);
}

/** The inbox with `options` against the inbox without them. */
export function compareWithDefaults(
  workload: string,
  spec: Partial<AppSpec>,
  options: Partial<AppSpec>,
  load: Load = { eventCount: 10_000 },
): Scenario {
  const defaults: AppSpec = { ...spec, app: 'inbox' };
  return (harness) => compareApps(harness, workload, { ...defaults, ...options }, { defaults }, load);
}
