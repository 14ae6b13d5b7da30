import type { HandlerState } from '../interfaces/webhook-status.interface.js';
import type { Job } from './job.js';

export interface AttemptError {
  attempt: number;
  /** By the database's clock, in milliseconds. */
  at: number;
  message: string;
  /** Kept for the latest error alone. */
  stack?: string;
}

/** One handler's entry in the `progress` column. It outlives the handler's job. */
export interface HandlerProgress {
  name: string;
  state: HandlerState;
  attempts: number;
  /** The attempts before the last manual retry or replay. The name is part of the storage format. */
  forgiven?: number;
  /** Crashes that were attributed to this handler. */
  crashes?: number;
  /** The replay that it is running for. */
  generation?: number;
  deferredSince?: number;
  /** The message of the latest `RetryLater`. */
  deferralReason?: string;
  errors?: AttemptError[];
  /** Set where `attempts` does not show that the entry has begun. Routing then leaves it in place. */
  isStarted?: boolean;
  /** An operator asked for it, so routing neither parks nor supersedes it. */
  isForced?: boolean;
  /** When routing first found that no worker has this handler. */
  orphanedAt?: number;
  /** Format 1: how long after the event's `due_at` the handler is due. */
  lagMs?: number;
}

/** The `progress` column. */
export interface EventProgress {
  handlers: HandlerProgress[];
  /** The event had finished and was reopened for named handlers, so routing adds no others. */
  isReopened?: boolean;
  /** The event was ingested as handled, so `backfill` skips it. */
  isHandledExternally?: boolean;
  /** The values of the row's `retries` and `replays` that `handlers` reflects. */
  retries?: number;
  replays?: number;
}

export interface Commit {
  name: string;
  generation: number;
}

/** The internal handler that parses a request which was stored unparsed. No user's handler has an empty name. */
export const PARSER_HANDLER = '';

const MAX_STORED_ERRORS = 20;

export function parseProgress(text: string | null): EventProgress {
  return text === null ? { handlers: [] } : (JSON.parse(text) as EventProgress);
}

/** A fence marks only its job. Returns the `commits` column with the commits of these jobs in it. */
export function applyJobCommits(
  commits: string | null,
  entries: readonly HandlerProgress[],
  jobs: readonly Job[],
): string | null {
  const committed = jobs.flatMap((job) => (job.committed ? (entries[job.ordinal] ?? []) : []));
  return committed.reduce<string | null>(addCommit, commits);
}

function addCommit(commits: string | null, { name, generation = 0 }: HandlerProgress): string {
  const entry = ` ${encodeURIComponent(name)}#${generation}`;
  return commits !== null && `${commits} `.includes(`${entry} `) ? commits : (commits ?? '') + entry;
}

export function parseCommits(text: string | null): Commit[] {
  return (text?.split(' ').slice(1) ?? []).map((entry) => {
    const [name = '', generation] = entry.split('#');
    return { name: decodeURIComponent(name), generation: Number(generation) };
  });
}

/** `names` are the handler's present and former names. */
export function hasCommitted(commits: string | null, names: readonly string[], generation = 0): boolean {
  return parseCommits(commits).some((commit) => names.includes(commit.name) && commit.generation === generation);
}

export function isFinished({ state }: HandlerProgress): boolean {
  return state === 'succeeded' || state === 'skipped' || state === 'superseded';
}

export function isRunnable({ state }: HandlerProgress): boolean {
  return state === 'waiting' || state === 'deferred';
}

export function getAttemptsSinceReset({ attempts, forgiven: attemptsBeforeReset = 0 }: HandlerProgress): number {
  return attempts - attemptsBeforeReset;
}

export function resetAttempts(entry: HandlerProgress): void {
  entry.state = 'waiting';
  entry.forgiven = entry.attempts || undefined;
  entry.crashes = entry.lagMs = entry.deferredSince = entry.deferralReason = entry.orphanedAt = undefined;
}

export function addError(entry: HandlerProgress, at: number, message: string, stack?: string): void {
  const earlier = (entry.errors ?? []).slice(1 - MAX_STORED_ERRORS).map((error) => ({ ...error, stack: undefined }));
  const error = { attempt: entry.attempts, at, message: message.slice(0, 2000), stack: stack?.slice(0, 4000) };
  entry.errors = [...earlier, error];
}

/** The error that explains why the event is dead or waits for a retry. */
export function getLastError({ handlers }: EventProgress): string | undefined {
  const failed =
    handlers.find(({ state }) => state === 'dead') ??
    handlers.find((entry) => (entry.state === 'waiting' && entry.errors) || (isRunnable(entry) && entry.orphanedAt));
  if (!failed) {
    const deferred = handlers.find(({ state, deferralReason }) => state === 'deferred' && deferralReason);
    return deferred && `${deferred.name} deferred: ${deferred.deferralReason}`;
  }
  if (failed.orphanedAt !== undefined) {
    return `No handler for this event is named "${failed.name}". If it was renamed, list that name in formerNames and retry.`;
  }
  const message = failed.errors?.at(-1)?.message;
  return failed.name === PARSER_HANDLER ? message : `${failed.name}: ${message}`;
}
