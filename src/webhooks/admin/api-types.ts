/**
 * The admin API, for its clients. Every parameter goes in the query, for POST too, and a request has no body.
 * A call reads for a bounded time: while a response has `next`, call again with it as `cursor`.
 */
import type * as Audit from '../interfaces/audit.interface.js';
import type { HandlerOverview } from '../interfaces/handler-operations.interface.js';
import type * as Service from '../interfaces/management.interface.js';
import type * as Storage from '../interfaces/storage.interface.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';

/** The type after JSON serialization and parsing. */
export type Json<T> = T extends Date ? string : T extends object ? { [Key in keyof T]: Json<T[Key]> } : T;

/** Times are ISO 8601 with a zone, or a date alone for midnight UTC. Lists are joined with commas. */
export type FilterQuery = Json<Service.EventFilter>;
export type StepQuery = FilterQuery & { cursor?: string };
/** The header `Idempotency-Key` has the same effect. */
export type IdempotentQuery = Pick<Audit.AuditOptions, 'idempotencyKey'>;
/** To confirm a dry run, pass its `asOf` as `to`, its `countedAt` as `ifUnchangedSince` and its count as `maxCount`. */
export type ChangeQuery = StepQuery &
  IdempotentQuery &
  Json<Pick<Service.ChangeOptions, 'dryRun' | 'maxCount' | 'ifUnchangedSince'>>;

/** `handler`, or `source` with an optional `tenant`. */
export type PauseQuery = { handler?: string; source?: string; tenant?: string };

export type EventSummary = Json<Service.EventSummary>;
export type EventPage = Json<Service.EventPage>;
export type AuditEntry = Json<Audit.AuditEntry>;
export interface EventDetail extends Json<Service.EventDetail> {
  /** The last 50 changes, newest first. */
  history: AuditEntry[];
  /** When the event was read, for `ifUnchangedSince`. */
  asOf: string;
}
export type Counted = Json<Service.Counted>;
export type ErrorGroups = Json<Service.ErrorGroups>;
export type ReconcileResult = Json<Service.ReconcileResult>;
export type RunningPoll = Json<Service.RunningPoll>;
export type { Stats } from '../interfaces/management.interface.js';
export type { WebhookStatus };

export interface Session {
  actor: string;
  role: 'viewer' | 'reader' | 'operator';
  tenant?: string;
  permissions: { readContent: boolean; change: boolean; allTenants: boolean };
}

export interface Feed {
  /** Oldest first. */
  events: EventSummary[];
  next: string;
  /** Whether to call again at once. */
  more: boolean;
}

export interface Related {
  /** The events of the same source, tenant and ordering key, in the order in which they run. */
  events: EventSummary[];
  /** Whether the key has others, further from this event. */
  more: boolean;
  /** The names of the handlers that match this event. */
  handlers: string[];
}

/** The data to sign a stored event again. */
export interface StoredRequest {
  source: string;
  /** The name of the provider's definition, such as `stripe`. */
  provider: string;
  /** The source's path for this tenant, without the app's global prefix. */
  path: string;
  eventId: string;
  type: string;
  tenant?: string;
  /** Without the signature. */
  headers: Record<string, string>;
  /** With any signature in it masked. */
  payload?: unknown;
  /**
   * The bytes as received, in base64. Absent for one event of a batch, a polled or ingested event, and where they
   * hold a signature: compose the request from `eventId`, `type` and `payload` then.
   */
  body?: string;
}

export interface Setup {
  sources: { name: string; provider: string; path: string; reconciles: boolean }[];
  quarantine: boolean;
  encryption: boolean;
  handlers: { name: string; sources: readonly string[]; types: readonly string[] }[];
}

export type ActivityRange = '1h' | '6h' | '24h' | '7d';
export type ActivityMetric =
  'received' | 'duplicate' | 'conflict' | 'refused' | 'succeeded' | 'failed' | 'dead' | 'found' | 'waiting';

export interface Activity {
  stepMs: number;
  /**
   * Oldest first. `failed` counts attempts; `waiting` is the largest backlog, and in the last point the current one.
   */
  points: ({ at: string } & Record<ActivityMetric, number>)[];
  /** The sums of the points. `waiting` is their maximum. */
  totals: Record<ActivityMetric, number>;
  stats: Service.Stats;
  asOf: string;
  /** Set if a tenant has too many events in the range to read in one call. The latest points are then too low. */
  partial?: true;
}

/** The rejections of one source, tenant and reason. */
export interface Rejection {
  firstAt: string;
  /** The time of the last one, whose `detail` this has. */
  at: string;
  source: string;
  /** From the URL, and unverified. */
  tenant?: string;
  reason: string;
  detail: string;
  count: number;
}

/** The body of every error response. */
export interface ApiError {
  statusCode: number;
  message: string;
}

/** `POST reconcile` responds with one of these per line. The last line has the results or the error. */
export type ReconcileLine =
  | { progress: { source: string; tenant?: string; checked: number; found: number } }
  | { results: ReconcileResult[] }
  | ApiError;

/** By method and path under `/webhook-admin/api/`. */
export interface AdminRoutes {
  'GET session': { query: object; response: Session };
  'GET events': { query: StepQuery & Pick<Service.ListOptions, 'limit' | 'order'>; response: EventPage };
  /** `payload: false` omits `payload` and `unreadBody`. */
  'GET events/:id': { query: { payload?: boolean }; response: EventDetail };
  'GET events/:id/related': { query: object; response: Related };
  'GET events/:id/request': { query: object; response: StoredRequest };
  /** Responds with bytes instead of JSON, and the headers `x-total-bytes` and `x-body-form` (`raw` or `masked`). */
  'GET events/:id/body': { query: { maxBytes?: number }; response: never };
  'GET conflicts': { query: Service.ConflictFilter; response: Json<Service.ConflictPage> };
  'GET conflicts/:id': { query: object; response: Json<Service.Conflict> };
  'POST conflicts/:id/accept': { query: IdempotentQuery; response: Service.Ingested };
  'GET count': { query: StepQuery; response: Counted };
  'GET errors': { query: StepQuery; response: ErrorGroups };
  /** Without a cursor it starts now. It lags by a second, for events whose commit is in progress. */
  'GET feed': { query: Omit<StepQuery, 'from' | 'to'>; response: Feed };
  /** Each count stops at 10,000 unless `exact` is set. */
  'GET stats': { query: { exact?: boolean }; response: Service.Stats };
  'GET activity': { query: { range?: ActivityRange }; response: Activity };
  'GET refusals': { query: object; response: { refusals: Rejection[] } };
  'GET reconciliations': { query: object; response: { reconciliations: ReconcileResult[]; running: RunningPoll[] } };
  'GET setup': { query: object; response: Setup };
  'GET audit': { query: Json<Audit.AuditFilter>; response: Json<Audit.AuditPage> };
  'GET audit/:id': { query: object; response: Json<Audit.AuditEntryDetail> };
  /** A caller with a tenant gets no `usedBytes`. */
  'GET quarantine': {
    query: Storage.QuarantineFilter;
    response: Json<Omit<Storage.QuarantinePage, 'usedBytes'>> & { usedBytes?: number };
  };
  'POST quarantine/clear': { query: Storage.QuarantineScope & IdempotentQuery; response: { count: number } };
  'POST reverify': {
    query: Storage.QuarantineScope & IdempotentQuery & { cursor?: string };
    response: Storage.ReverifyResult;
  };
  'POST retry': { query: ChangeQuery; response: Counted };
  'POST replay': { query: ChangeQuery & { handler: string }; response: Counted };
  'POST discard': { query: ChangeQuery; response: Counted };
  'POST erase': { query: ChangeQuery; response: Counted };
  'POST reconcile': {
    query: Service.PollScope & IdempotentQuery & { since?: string; timeoutMs?: number };
    response: ReconcileLine;
  };
  'POST reconcile/cancel': { query: Service.PollScope & IdempotentQuery; response: { count: number } };
  'GET handlers': { query: object; response: HandlerOverview };
  /** A caller with a tenant gets only the pauses of that tenant. */
  'GET pauses': { query: object; response: Pick<HandlerOverview, 'pauses'> };
  'POST pause': { query: PauseQuery & IdempotentQuery; response: object };
  'POST resume': { query: PauseQuery & IdempotentQuery; response: object };
  'POST backfill': { query: ChangeQuery & { handler: string; force?: boolean }; response: Counted };
  'POST groups/remove': { query: IdempotentQuery & { name: string }; response: object };
  'POST reencrypt': { query: IdempotentQuery & { cursor?: string }; response: Storage.ReencryptResult };
  'POST prune': { query: IdempotentQuery; response: Service.Pruned };
}
