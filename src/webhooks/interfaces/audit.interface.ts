import type { WebhookStatus } from './webhook-status.interface.js';

/** Options of every change. */
export interface AuditOptions {
  /** Who makes the change, for the audit log. Default: `service`. */
  actor?: string;
  /** A repeated call with the same actor and key changes nothing, and returns the result of the first. */
  idempotencyKey?: string;
}

export interface AuditEntry {
  id: number;
  /** When the change started. */
  at: Date;
  actor: string;
  /** The name of the method, such as `retry`. */
  action: string;
  /** Set if the filter limited the change to one tenant. */
  tenant?: string;
  /** The filter or arguments as JSON values. `search`, `payload` and `error` are redacted. */
  filter: Record<string, unknown>;
  /** The number of events, or other items, that were changed. Absent until the first step has ended. */
  count?: number;
  /** `started`: it is running, has steps left, or its process died. A `failed` change may be applied in part. */
  state: 'started' | 'completed' | 'failed';
  completedAt?: Date;
}

export interface AuditEntryDetail extends AuditEntry {
  /** The current statuses of the events that were changed. */
  statusCounts: Record<WebhookStatus, number>;
}

export interface AuditFilter {
  actor?: string;
  action?: string;
  tenant?: string;
  /** The row id of an event that the change applied to. */
  event?: number;
  /** Started at this time or later. */
  from?: Date;
  /** Started before this time. */
  to?: Date;
  /** Default: 50. At most 500. */
  limit?: number;
  cursor?: string;
}

export interface AuditPage {
  /** Newest first. */
  entries: AuditEntry[];
  /** The cursor for the next page. Absent on the last page. */
  next?: string;
}
