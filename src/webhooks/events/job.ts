import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import type { Content } from './content.js';

/** `queued` waits for its ordering key, `blocked` for flow control, and `cancelled` for its execution to stop. */
export type JobState = 'ready' | 'queued' | 'blocked' | 'delayed' | 'running' | 'cancelled' | 'parked' | 'dead';

/** What a worker recorded before it started a job whose earlier lease had expired. */
export const PROBE = { none: 0, started: 1, startedLast: 2, runningAlone: 3 } as const;

export interface JobId {
  /** The event's row id. */
  event: number;
  /** The index of the handler's entry in the event's `progress`. */
  ordinal: number;
}

/** The order of G7: event time, then rank, then row id. */
export interface JobOrder {
  sort_key: number;
  event: number;
}

/** A row of `webhook_jobs`. Times are in milliseconds, by the database's clock. */
export interface Job extends JobId, JobOrder {
  lane: string;
  plan: string;
  state: JobState;
  list_key: string | null;
  received_at: number;
  due_at: number | null;
  key_hash: string | null;
  chain_key: string | null;
  concurrency_key: string | null;
  throttle_key: string | null;
  /** 0 unless the state is `running` or `cancelled`. */
  lease: number;
  claims: number;
  committed: number;
  crashes: number;
  probe: number;
  /** The largest batch that may include the job, or 0 for any. */
  batch_limit: number;
  bytes: number;
}

/** A job to insert. The other columns are copied from its event. */
export interface NewJob extends Pick<Job, 'ordinal' | 'lane' | 'plan' | 'lease' | 'claims' | 'committed' | 'crashes'> {
  handler: string;
  state: 'ready' | 'delayed' | 'running' | 'parked' | 'dead';
  dueInMs: number | null;
  hasKeyFunctions: boolean;
  isStrict: boolean;
  chainKey: string | null;
  batchLimit: number;
}

/** The columns of `webhook_events` from which its jobs and status are derived. */
export interface EventRecord {
  id: number;
  source: string;
  tenant: string;
  event_id: string;
  id_scope: string;
  type: string;
  key_hash: string | null;
  status: WebhookStatus;
  /** Replaced by every transition, which is conditional on the value that it read. */
  revision: number;
  runs: number;
  replays: number;
  progress: string | null;
  commits: string | null;
}

export interface ClaimedEvent extends EventRecord, Content {
  ordering_key: string | null;
  occurred_at: Date | string | null;
  received_at: Date | string;
  event_rank: number;
  chunks: number;
  /** 1 if a process of storage format 1 has retried, claimed or finished the event since its jobs were created. */
  has_stale_jobs?: number;
}

export interface ClaimedJob {
  job: Job;
  event: ClaimedEvent;
}

export function compareJobOrder(left: JobOrder, right: JobOrder): number {
  return left.sort_key - right.sort_key || left.event - right.event;
}

export function getJobKey({ event, ordinal }: JobId): string {
  return `${event}:${ordinal}`;
}
