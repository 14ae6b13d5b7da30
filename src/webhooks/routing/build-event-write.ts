import { summarizeError } from '../common/error-groups.js';
import { toIndexKey } from '../common/index-keys.js';
import type { Job, JobState, NewJob } from '../events/job.js';
import { getTenantId } from '../events/job-lists.js';
import { getLastError, hasCommitted, isFinished, isRunnable, type HandlerProgress } from '../events/progress.js';
import { hasKeyFunctions } from '../events/registration.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import type { EventWrite } from '../repositories/transition.repository.js';
import { isLeased, type EventDraft } from './event-draft.js';
import { getQueueId, MAX_DEPLOY_MS, type Route } from './registry-snapshot.js';
import type { Routing } from './route-event.js';

const WAITING_STATES: readonly JobState[] = ['ready', 'queued', 'blocked', 'delayed'];

/** A job that is ready now, for a handler that has never been claimed. */
export function createJob(route: Route, ordinal: number, tenantId: string, plan: string): NewJob {
  return {
    ordinal,
    handler: toIndexKey(route.names[0] ?? ''),
    lane: route.queueId + tenantId,
    plan,
    state: 'ready',
    dueInMs: 0,
    hasKeyFunctions: hasKeyFunctions(route.limits),
    isStrict: Boolean(route.limits.strictOrder),
    chainKey: null,
    lease: 0,
    claims: 0,
    committed: 0,
    crashes: 0,
    batchLimit: 0,
  };
}

function getDelayMs(draft: EventDraft, entry: HandlerProgress, ordinal: number, nowMs: number): number {
  const change = draft.jobChanges.get(ordinal);
  const job = draft.jobs.get(ordinal);
  if (change) return change.delayMs ?? 0;
  if (job) return job.state === 'delayed' ? (job.due_at ?? 0) - nowMs : 0;
  const dueInMs = draft.event.status === 'pending' ? draft.snapshot.details?.dueInMs : 0;
  return (dueInMs ?? 0) + (entry.lagMs ?? 0);
}

/** The job that an unfinished entry should have. */
function deriveJob(
  draft: EventDraft,
  entry: HandlerProgress,
  ordinal: number,
  routing: Routing,
  nowMs: number,
): NewJob {
  const { event } = draft;
  const previous = draft.jobs.get(ordinal);
  const change = draft.jobChanges.get(ordinal);
  const known = routing.routes[ordinal];
  const absent = { name: entry.name, names: [entry.name], sources: [], types: [], limits: {} };
  const route: Route = known ?? { ...absent, queueId: getQueueId(absent, event.source) };
  const delayMs = getDelayMs(draft, entry, ordinal, nowMs);
  const { lease = 0, suspect = 0 } = draft.snapshot.details ?? {};

  const job: NewJob = {
    ...createJob(route, ordinal, getTenantId(event.source, event.tenant), routing.digest),
    chainKey: route.limits.debounce || !known ? (previous?.chain_key ?? null) : null,
    claims: previous ? previous.claims - Number(change?.isUnstarted ?? false) : event.runs,
    committed: Number(hasCommitted(draft.commits, route.names, entry.generation)),
    crashes: change ? (change.crashes ?? 0) : (previous?.crashes ?? Number(lease !== 0 || suspect !== 0)),
    batchLimit: (change ? change.batchLimit : previous?.batch_limit) ?? 0,
  };
  if (entry.state === 'dead') return { ...job, state: 'dead', dueInMs: null };
  if (entry.state === 'parked') return { ...job, state: 'parked', dueInMs: null, isStrict: false };
  if (!known)
    return { ...job, state: 'parked', dueInMs: Math.max((entry.orphanedAt ?? nowMs) + MAX_DEPLOY_MS - nowMs, 0) };
  return delayMs > 0 ? { ...job, state: 'delayed', dueInMs: delayMs } : job;
}

function isEquivalent(stored: Job, derived: NewJob): boolean {
  const isWaiting = WAITING_STATES.includes(stored.state) && WAITING_STATES.includes(derived.state);
  const isSameState =
    isWaiting || (stored.state === derived.state && (stored.due_at === null) === (derived.dueInMs === null));
  return (
    isSameState &&
    stored.lane === derived.lane &&
    stored.plan === derived.plan &&
    stored.committed === derived.committed
  );
}

function deriveStatus(draft: EventDraft, isRunning: boolean, isUnrouted: boolean): WebhookStatus {
  const entries = draft.progress.handlers;
  if (draft.isDiscarded) return 'discarded';
  if (draft.isSealed) return draft.event.status;
  if (draft.loadError) return 'dead';
  if (isRunning) return 'processing';
  if (isUnrouted || entries.some(isRunnable)) return 'pending';
  if (entries.some(({ state }) => state === 'dead')) return 'dead';
  if (entries.some(({ state }) => state === 'parked')) return 'pending';
  return entries.some(({ state, isStarted }) => state !== 'superseded' || isStarted) ? 'succeeded' : 'unhandled';
}

/** Derives the event's status and jobs from its entries. Without `routing`, its unfinished entries get no jobs. */
export function buildEventWrite(
  draft: EventDraft,
  routing: Routing | undefined,
  nowMs: number,
  isUnrouted = false,
): EventWrite {
  const { event, progress, jobs } = draft;
  const [deletedJobs, cancelledJobs, insertedJobs]: [Job[], Job[], NewJob[]] = [[], [], []];
  let isRunning = false;
  let isHeld = false;
  let runs = event.runs;

  for (const ordinal of new Set([...progress.handlers.keys(), ...jobs.keys()])) {
    const entry = progress.handlers[ordinal];
    const job = jobs.get(ordinal);
    const isNeeded = entry !== undefined && !draft.isDiscarded && !isFinished(entry);
    runs = Math.max(runs, (job?.claims ?? 0) - Number(draft.jobChanges.get(ordinal)?.isUnstarted ?? false));
    if (job && isLeased(draft, ordinal)) {
      // A cancelled job keeps its lease and its ordering key until its execution has stopped.
      if (!isNeeded && job.state === 'running') cancelledJobs.push(job);
      isRunning ||= isNeeded && job.state === 'running';
      isHeld = true;
      continue;
    }
    const derived = isNeeded && routing ? deriveJob(draft, entry, ordinal, routing, nowMs) : undefined;
    if (entry && derived) entry.lagMs = undefined;
    if (job && derived && !draft.jobChanges.has(ordinal) && isEquivalent(job, derived)) continue;
    if (job) deletedJobs.push(job);
    if (derived) insertedJobs.push(derived);
  }

  const status = deriveStatus(draft, isRunning, isUnrouted);
  const lastError = draft.loadError ?? getLastError(progress);
  const isEmpty = progress.handlers.length === 0 && !progress.retries;
  return {
    snapshot: draft.snapshot,
    status,
    progress: draft.loadError ? event.progress : isEmpty ? null : JSON.stringify(progress),
    commits: draft.commits,
    lastError: draft.isDiscarded ? undefined : lastError === undefined ? null : summarizeError(lastError),
    runs,
    replays: draft.replays,
    isUnrouted: isUnrouted && status === 'pending',
    keepsEventKey: isHeld,
    deletedJobs,
    cancelledJobs,
    insertedJobs,
  };
}
