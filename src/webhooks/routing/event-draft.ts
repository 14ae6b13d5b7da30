import { toIndexKey } from '../common/index-keys.js';
import type { EventRecord, Job } from '../events/job.js';
import {
  applyJobCommits,
  isFinished,
  parseCommits,
  parseProgress,
  resetAttempts,
  type EventProgress,
  type HandlerProgress,
} from '../events/progress.js';
import type { EventSnapshot } from '../repositories/transition.repository.js';
import type { RegistrySnapshot } from './registry-snapshot.js';

/** How a job is replaced. Its lease, if it has one, ends. */
export interface JobChange {
  delayMs?: number;
  crashes?: number;
  batchLimit?: number;
  /** The job was claimed but its handler was never called, so the claim does not count. */
  isUnstarted?: boolean;
}

/** An event during a transition: a copy of its state that is changed in memory and then written. */
export interface EventDraft {
  readonly snapshot: EventSnapshot;
  readonly event: EventRecord;
  /** The exact type, where the column holds a shortened one. */
  readonly type: string;
  /** The request could not be parsed when it arrived. */
  readonly isUnparsed: boolean;
  readonly progress: EventProgress;
  /** By ordinal. */
  readonly jobs: ReadonlyMap<number, Job>;
  readonly jobChanges: Map<number, JobChange>;
  commits: string | null;
  replays: number;
  isDiscarded: boolean;
  /** The event keeps its status, and is not routed. */
  isSealed?: boolean;
  /** Why its stored state cannot be read, which makes it `dead`. */
  loadError?: string;
}

export function createDraft(
  snapshot: EventSnapshot,
  type: string,
  isUnparsed: boolean,
  progress = parseProgress(snapshot.event.progress),
): EventDraft {
  const { event } = snapshot;
  const commits = applyJobCommits(event.commits, progress.handlers, snapshot.jobs);
  const jobs = new Map(snapshot.jobs.map((job) => [job.ordinal, job]));
  const isDiscarded = event.status === 'discarded';
  return {
    snapshot,
    event,
    type,
    isUnparsed,
    progress,
    jobs,
    jobChanges: new Map(),
    commits,
    replays: event.replays,
    isDiscarded,
  };
}

/** Whether the entry's job is leased, and stays so after this transition. */
export function isLeased({ jobs, jobChanges }: EventDraft, ordinal: number): boolean {
  return (jobs.get(ordinal)?.lease ?? 0) !== 0 && !jobChanges.has(ordinal);
}

/** Resets the entry's attempts, and makes its job due now. */
export function restartEntry(draft: EventDraft, entry: HandlerProgress): void {
  const ordinal = draft.progress.handlers.indexOf(entry);
  resetAttempts(entry);
  if (!isLeased(draft, ordinal)) draft.jobChanges.set(ordinal, {});
}

/** The entry of the handler with these present and former names, which is added if there is none. */
export function ensureEntry({ progress }: EventDraft, names: readonly string[]): HandlerProgress {
  const own = progress.handlers.filter(({ name }) => names.includes(name));
  const existing = own.find(({ state }) => state !== 'superseded' && state !== 'parked') ?? own[0];
  if (existing) return existing;
  const entry: HandlerProgress = { name: names.at(-1) ?? '', state: 'waiting', attempts: 0 };
  progress.handlers.push(entry);
  return entry;
}

/** Runs one handler again under a new generation, which gives it a new idempotency key and a new commit. */
export function replayEntry(draft: EventDraft, names: readonly string[], generation: number): void {
  const entry = ensureEntry(draft, names);
  restartEntry(draft, entry);
  Object.assign(entry, { generation, isForced: true });
  Object.assign(draft.progress, { replays: generation, isReopened: true });
  draft.replays = generation;
}

/** Folds into `progress` what storage format 1 kept in the event's other columns. It changes nothing a second time. */
export function adoptFormat1State(draft: EventDraft, registry: RegistrySnapshot): void {
  const { event, progress } = draft;
  const { details } = draft.snapshot;
  if (!details) return;
  const findNames = (name: string): readonly string[] =>
    registry.findRoute(event.source, draft.type, name)?.names ?? [name];

  // A run that died after its commit left no progress.
  for (const { name } of parseCommits(event.commits)) {
    const names = findNames(name);
    if (progress.handlers.some((entry) => names.includes(entry.name))) continue;
    progress.handlers.push({ name, state: event.status === 'succeeded' ? 'succeeded' : 'waiting', attempts: 0 });
  }
  if (event.status === 'succeeded' && progress.handlers.length === 0) progress.isHandledExternally = true;
  for (const entry of progress.handlers) {
    if (entry.state === 'running') Object.assign(entry, { state: 'waiting', isStarted: true });
  }
  if (details.retries > (progress.retries ?? 0)) {
    for (const entry of progress.handlers) if (!isFinished(entry)) restartEntry(draft, entry);
    progress.retries = details.retries;
  }
  if (event.replays > (progress.replays ?? 0)) {
    const isReplayed = (name: string): boolean => toIndexKey(name) === details.replay_handler;
    const name = registry.handlers.flatMap(({ names }) => names).find(isReplayed) ?? details.replay_handler ?? '';
    replayEntry(draft, findNames(name), event.replays);
  }
  if (event.replays > 0) progress.isReopened = true;
}
