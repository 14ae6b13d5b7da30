import { tryRead } from '../common/text.js';
import { toDate } from '../common/time.js';
import type { Content, Envelope } from '../events/content.js';
import { applyJobCommits, parseCommits, parseProgress, PARSER_HANDLER } from '../events/progress.js';
import { getBodyText, parseEnvelope, parsePayload, toWebhook } from '../events/stored-event.js';
import type { EventDetail, EventSummary, HandlerOutcome, ReconcileResult } from '../interfaces/management.interface.js';
import type { Reconciliation } from '../maintenance/tenant-poll.service.js';
import type { Provider } from '../providers/core/provider.js';
import { CLEARED, type SummaryRow } from '../repositories/access-paths.js';
import type { DetailRow } from '../repositories/event.repository.js';
import { EMPTY_REGISTRY, type RegistrySnapshot } from '../routing/registry-snapshot.js';
import { getWaitReason } from './wait-reason.js';

const REDACTED_CONTENT = '(Not shown, since it may hold a signature.)';

const toOptionalDate = (value: Date | string | null): Date | undefined => (value === null ? undefined : toDate(value));

export function toSummary(row: SummaryRow): EventSummary {
  return {
    id: row.id,
    eventId: row.event_id,
    source: row.source,
    tenant: row.tenant || undefined,
    type: row.type,
    orderingKey: row.ordering_key ?? undefined,
    status: row.status,
    occurredAt: toOptionalDate(row.occurred_at),
    receivedAt: toDate(row.received_at),
    processedAt: toOptionalDate(row.processed_at),
    dueAt: row.status === 'pending' ? toOptionalDate(row.due_at) : undefined,
    runs: row.runs,
    error: row.last_error ?? undefined,
    cleared: row.cleared === CLEARED.no ? undefined : row.cleared === CLEARED.pruned ? 'pruned' : 'erased',
  };
}

function getHandlerOutcomes(row: DetailRow, registry: RegistrySnapshot): HandlerOutcome[] {
  const entries = tryRead(() => parseProgress(row.progress).handlers) ?? [];
  const commits = parseCommits(applyJobCommits(row.commits, entries, row.jobs));
  // Format 1 recorded a commit at once, and progress only when the run ended.
  for (const { name } of commits) {
    const state = row.status === 'succeeded' ? 'succeeded' : 'waiting';
    if (!entries.some((entry) => entry.name === name)) entries.push({ name, state, attempts: 0 });
  }
  const outcomes = entries.map(({ name, state, attempts, deferralReason, errors = [] }, ordinal): HandlerOutcome => {
    const job = row.jobs.find((candidate) => candidate.ordinal === ordinal);
    return {
      name,
      state: job?.state === 'running' ? 'running' : state,
      attempts,
      waitingFor: job && getWaitReason(job, name, row.source, registry),
      dueAt: job?.state === 'delayed' ? new Date(job.due_at ?? 0) : undefined,
      deferralReason,
      commits: commits.filter((commit) => commit.name === name).length,
      errors: errors.map((error) => ({ ...error, at: new Date(error.at) })),
    };
  });
  return outcomes.filter(({ name }) => name !== PARSER_HANDLER);
}

/** Without its provider, as for a removed source, the location of a payload's signature is unknown. */
export function getMaskedPayload(content: Content, provider: Provider | undefined): unknown {
  if (!provider) return REDACTED_CONTENT;
  try {
    return provider.maskPayload(parsePayload(content));
  } catch {
    return REDACTED_CONTENT;
  }
}

function getVisibleContent(
  row: DetailRow,
  isUnparsed: boolean,
  provider?: Provider,
): Pick<EventDetail, 'payload' | 'unreadBody'> {
  if (row.cleared !== CLEARED.no) return {};
  if (isUnparsed) return { unreadBody: provider?.canShowBody(row.body) ? getBodyText(row) : REDACTED_CONTENT };
  return { payload: getMaskedPayload(row, provider) };
}

export function toDetail(row: DetailRow, provider: Provider | undefined, registry = EMPTY_REGISTRY): EventDetail {
  const handlers = getHandlerOutcomes(row, registry);
  const waitingFor =
    handlers.find((handler) => handler.waitingFor)?.waitingFor ?? (registry.workerCount > 0 ? 'slot' : 'worker');
  // An event whose envelope is corrupt is `dead`, and an operator must still be able to see its error.
  const envelope: Envelope = tryRead(() => parseEnvelope(row)) ?? { headers: {} };
  const { id: eventId, ...originalFields } = toWebhook(row, envelope);
  return {
    ...toSummary(row),
    ...originalFields,
    eventId,
    ...getVisibleContent(row, envelope.unread !== undefined, provider),
    handlers,
    waitingFor: row.status === 'pending' ? waitingFor : undefined,
    traceId: envelope.trace?.[0],
  };
}

export function toReconcileResult(poll: Reconciliation): ReconcileResult {
  const { source, tenant, checked, found, error, gap } = poll;
  return {
    source,
    tenant,
    ranAt: new Date(poll.ranAt),
    since: new Date(poll.since),
    checked,
    found,
    error,
    gap: gap && { from: new Date(gap.from), to: new Date(gap.to) },
  };
}
