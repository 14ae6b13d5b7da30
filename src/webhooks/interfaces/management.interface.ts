import type { WebhookHeaders } from '../providers/core/request-types.js';
import type { AuditOptions } from './audit.interface.js';
import type { WaitReason } from './handler-operations.interface.js';
import type { HandlerState, WebhookStatus } from './webhook-status.interface.js';

/** An event must meet every condition. Strings must match exactly. */
export interface EventFilter {
  /** Row ids. */
  id?: number | readonly number[];
  /** The provider's id. */
  eventId?: string;
  orderingKey?: string;
  /** The provider's id, the ordering key, or one of the event's `searchKeys`. With it, `erase` reads payloads. */
  search?: string;
  /** A case-sensitive substring of the payload. It reads each payload that the other conditions select. */
  payload?: string;
  source?: string;
  tenant?: string;
  /** A type, or a pattern as in `@OnWebhook`. */
  type?: string;
  status?: WebhookStatus | readonly WebhookStatus[];
  /** The last error, apart from the ids and long numbers in it. */
  error?: string;
  /** Received at this time or later. */
  from?: Date;
  /** Received before this time. */
  to?: Date;
}

/** An event's row id, or a filter. */
export type EventSelector = number | EventFilter;

/** For work that may have to read many events. */
export interface StepOptions {
  /** The `next` of the previous call, which must have had the same filter. */
  cursor?: string;
  /** Returns after about this long, with `next` if work remains. Default: no limit. */
  budgetMs?: number;
}

export interface ListOptions extends EventFilter, StepOptions {
  /** Default: 50. At most 500. */
  limit?: number;
  /** By time of arrival. Default: `newest` first. */
  order?: 'newest' | 'oldest';
}

export interface EventSummary {
  /** The row id. */
  id: number;
  /** The provider's id. In a list, an id above 191 characters is shortened; filters accept both forms. */
  eventId: string;
  source: string;
  tenant?: string;
  type: string;
  orderingKey?: string;
  status: WebhookStatus;
  occurredAt?: Date;
  receivedAt: Date;
  /** When it reached a final status. */
  processedAt?: Date;
  /** When a `pending` event runs next. Absent while it is queued behind its ordering key. */
  dueAt?: Date;
  /** The number of executions. */
  runs: number;
  /** The start of the last error. */
  error?: string;
  /** Why its payload and headers were deleted. */
  cleared?: 'pruned' | 'erased';
}

export interface EventPage {
  events: EventSummary[];
  /** The cursor for the next page. Absent at the end. */
  next?: string;
  /** The cursor for the previous page. Absent if the call had no cursor, or has paged back to the start. */
  previous?: string;
  /** Set if `budgetMs` expired before the page was full: the arrival time that the search has reached. */
  searchedTo?: Date;
}

export interface HandlerOutcome {
  name: string;
  state: HandlerState;
  attempts: number;
  /** Set while the handler has yet to run on the event. */
  waitingFor?: WaitReason;
  /** When its next attempt is due, if `waitingFor` is `retry`. */
  dueAt?: Date;
  /** The message of the `RetryLater` that deferred it. */
  deferralReason?: string;
  /** The number of commits of its `ctx.transaction`: one, and one more for each replay. */
  commits: number;
  /** The last 20, oldest first. Only the latest has a stack. */
  errors: { attempt: number; at: Date; message: string; stack?: string }[];
}

export interface EventDetail extends EventSummary {
  /** With any signature in it masked. */
  payload?: unknown;
  /** In place of `payload`, the text of a request that could not be parsed. */
  unreadBody?: string;
  headers: WebhookHeaders;
  handlers: HandlerOutcome[];
  /** For a `pending` event: what its first waiting handler waits for. */
  waitingFor?: WaitReason;
  traceId?: string;
}

export interface ChangeOptions extends StepOptions, AuditOptions {
  /** Changes at most this many events, over all steps. */
  maxCount?: number;
  /** Skips the events that have finished, or that an operator has changed, at or after this time. */
  ifUnchangedSince?: Date;
  /** Counts what would change, and changes nothing. */
  dryRun?: boolean;
  /** Called after each batch, with the count so far. */
  onProgress?: (count: number) => void;
}

export interface Counted {
  count: number;
  /** Set if `budgetMs` expired: the cursor for the next call. */
  next?: string;
  /** Events received from this time on were excluded. Pass it as `to` to change no more than a dry run counted. */
  asOf: Date;
  /** Set by a dry run: when it began, for `ifUnchangedSince`. */
  countedAt?: Date;
  /** Set by a change: its entry in the audit log. */
  auditId?: number;
}

export interface ErrorGroup {
  /** The value for `filter.error` that selects this group. */
  error: string;
  count: number;
  /** The newest event of the group. */
  latest: EventSummary;
}

export interface ErrorGroups {
  /** The largest first. */
  groups: ErrorGroup[];
  next?: string;
}

export interface StatsOptions {
  /** Stops each count at this number, which bounds the duration. */
  countUpTo?: number;
  tenant?: string;
}

export interface Stats {
  counts: Record<WebhookStatus, number>;
  /** The statuses whose count stopped at `countUpTo`. */
  capped: WebhookStatus[];
  /** The age of the oldest `pending` or `processing` event, including those that wait for a retry. 0 if none. */
  oldestWaitingMs: number;
  /** The longest time that a due event has waited for a worker. 0 if none. */
  oldestDueMs: number;
}

export interface TrustedEvent {
  /** Default: what the source's provider reads from the payload and headers. */
  id?: string | number;
  /** Default: as for `id`. */
  type?: string;
  payload?: unknown;
  tenant?: string;
  headers?: WebhookHeaders;
}

export interface Ingested {
  /** The event's row id, or that of the stored event if `duplicate` is true. */
  id: number;
  duplicate: boolean;
}

export interface PollScope {
  /** Default: every source that has `reconcile`. */
  source?: string;
  tenant?: string;
}

export interface RunningPoll extends PollCounts {
  source: string;
  tenant?: string;
  startedAt: Date;
  elapsedMs: number;
}

export interface ReconcileNowOptions extends PollScope, AuditOptions {
  /** A poll fails if the provider's list yields nothing for this long. Default: 10 minutes. */
  timeoutMs?: number;
  /** Default: where the last poll ended. */
  since?: Date;
  /** Called twice a second for each poll that is running. */
  onProgress?: (progress: PollCounts & { source: string; tenant?: string }) => void;
}

/** One poll of one source and tenant. */
export interface ReconcileResult extends PollCounts {
  source: string;
  tenant?: string;
  ranAt: Date;
  since: Date;
  error?: string;
  /** The latest span that could not be checked, because the provider or `retention` no longer keeps it. */
  gap?: { from: Date; to: Date };
}

export interface Pruned {
  /** Events whose payload was removed. */
  payloads: number;
  /** Events that were deleted. */
  rows: number;
}

/** A verified delivery that has the id of a stored event and different content. */
export interface Conflict {
  /** The conflict's own id, for `acceptConflict`. */
  id: number;
  /** The provider's id. */
  eventId: string;
  source: string;
  tenant?: string;
  type: string;
  orderingKey?: string;
  occurredAt?: Date;
  receivedAt: Date;
  /** A `pruned` conflict has lost its payload to `retention`, and cannot be accepted. */
  status: 'open' | 'accepted' | 'pruned';
  /** The row id of the event that has the same provider id. */
  originalId: number;
  /** The row id of the event that `acceptConflict` stored. */
  acceptedId?: number;
  /** Masked. Only an `open` conflict has it, and a list omits it above 64 KiB: use `getConflict`. */
  payload?: unknown;
  /** Present whenever `payload` is. */
  headers?: WebhookHeaders;
}

export interface ConflictFilter extends Pick<ListOptions, 'source' | 'tenant' | 'eventId' | 'limit' | 'cursor'> {
  /** Lists the accepted conflicts instead of the others. Default: false. */
  accepted?: boolean;
}

export interface ConflictPage {
  /** Newest first. */
  conflicts: Conflict[];
  /** The cursor for the next page. Absent on the last page. */
  next?: string;
}

export interface PollCounts {
  /** The number of events that the provider listed. */
  checked: number;
  /** The number of those that were not stored yet. */
  found: number;
}

export interface Backlog extends Pick<Stats, 'oldestWaitingMs' | 'oldestDueMs'> {
  waiting: number;
  dead: number;
}

export interface BackfillOptions extends ChangeOptions {
  /** Includes events that record a handler which no worker has, and which may be this one under an earlier name. */
  force?: boolean;
}
