import { parseProgress, PARSER_HANDLER } from '../events/progress.js';
import type { HandlerState, WebhookStatus } from '../interfaces/webhook-status.interface.js';
import type { EventState } from '../repositories/testing.repository.js';

export interface HandlerOutcome {
  name: string;
  state: HandlerState;
  attempts: number;
  /** The message of its latest failed attempt, even if a later one succeeded. */
  error: string | undefined;
  /** The message passed to `RetryLater`, while `state` is `deferred`. */
  deferralReason?: string;
}

export interface EventOutcome {
  /** The event's row id, for the methods of `WebhooksService`. */
  id: number;
  /** The provider's id. */
  eventId: string;
  source: string;
  tenant: string | undefined;
  type: string;
  status: WebhookStatus;
  /** Why it is `dead` or waiting for a retry. */
  error: string | undefined;
  handlers: HandlerOutcome[];
}

export function toOutcome({ id, source, type, status, ...row }: EventState): EventOutcome {
  const entries = parseProgress(row.progress).handlers.filter(({ name }) => name !== PARSER_HANDLER);
  const handlers = entries.map(({ name, state, attempts, errors, deferralReason }) => ({
    name,
    state,
    attempts,
    error: errors?.at(-1)?.message,
    ...(deferralReason && { deferralReason }),
  }));
  const error = row.last_error ?? undefined;
  return { id, eventId: row.event_id, source, tenant: row.tenant || undefined, type, status, error, handlers };
}

function describeErrors({ progress, last_error: lastError }: EventState): string[] {
  const lines = parseProgress(progress).handlers.flatMap(({ name, state, attempts, errors, deferralReason }) => {
    if (state === 'deferred')
      return `${name} keeps deferring with RetryLater. ${deferralReason ? `Reason: ${deferralReason}` : 'Check that the data it waits for exists.'}`;
    const lastFailure = errors?.at(-1);
    if (!lastFailure || state === 'succeeded') return [];
    const detail = lastFailure.stack?.includes(lastFailure.message) ? lastFailure.stack : lastFailure.message;
    return `${name} failed on attempt ${attempts}: ${detail}`;
  });
  return lines.length > 0 || lastError === null ? lines : [lastError];
}

/** Describes each event and its handlers' errors, for the message of a failing test. */
export function describeFailures(rows: readonly EventState[]): string {
  const descriptions = rows
    .slice(0, 10)
    .map((row) => [`${row.source} ${row.type} ${row.event_id} is ${row.status}.`, ...describeErrors(row)].join('\n  '));
  return [
    ...descriptions,
    ...(rows.length > descriptions.length ? [`And ${rows.length - descriptions.length} more.`] : []),
  ].join('\n');
}
