import type { Counted, EventDetail, WebhookStatus } from '../../src/webhooks/admin/api-types.js';
import { dependsOnStatus } from '../../src/webhooks/common/change-actions.js';
import { sleep } from '../../src/webhooks/common/time.js';
import { callApi, iterateChangeSteps, iterateSteps, type Query } from '../api.js';
import { formatCount, formatNumber } from '../format.js';
import { createHref } from '../router.js';
import {
  requestConfirmation,
  startConfirmedOperation,
  startOperation,
  type OperationContext,
  type OperationStatus,
} from './operation-store.js';

const OUTCOME_POLL_MIN_MS = 250;
const OUTCOME_POLL_MAX_MS = 5000;

const ACTIONS = {
  retry: { verb: 'Retry', pastTense: 'Retried', effect: 'Only the handlers that have not succeeded run.' },
  replay: { verb: 'Replay', pastTense: 'Replayed', effect: 'The handler runs again, and its effects are repeated.' },
  backfill: { verb: 'Backfill', pastTense: 'Backfilled', effect: 'The handler runs on events it has never run on.' },
  discard: {
    verb: 'Discard',
    pastTense: 'Discarded',
    effect: 'No further handler runs, and another delivery of the same event is a duplicate.',
  },
  erase: { verb: 'Erase', pastTense: 'Erased', effect: 'The payload, headers and errors are deleted permanently.' },
};
type Action = keyof typeof ACTIONS;
type StatusCounts = Partial<Record<WebhookStatus, number>>;

/** Limits a change to the events that the user has confirmed. */
interface Precondition {
  maxCount: number;
  ifUnchangedSince?: string;
  to?: string;
}

const isDestructive = (action: Action): boolean => action === 'discard' || action === 'erase';

/** For example "280 succeeded, 20 dead". */
function formatStatusCounts(statusCounts: StatusCounts): string {
  return Object.entries(statusCounts)
    .filter(([, count]) => count > 0)
    .map(([status, count]) => `${formatNumber(count)} ${status}`)
    .join(', ');
}

/** Polls the statuses of the changed events until all of them are final. */
export async function monitorOutcome(
  summary: string,
  context: OperationContext,
  loadStatusCounts: () => Promise<StatusCounts>,
): Promise<OperationStatus> {
  context.startMonitoring();
  for (let delayMs = OUTCOME_POLL_MIN_MS; ; delayMs = Math.min(delayMs * 1.5, OUTCOME_POLL_MAX_MS)) {
    context.signal.throwIfAborted();
    try {
      const statusCounts = await loadStatusCounts();
      const { pending = 0, processing = 0, dead = 0, unhandled = 0 } = statusCounts;
      const text = `${summary} Now: ${formatStatusCounts(statusCounts)}.`;
      const link = dead > 0 ? { href: createHref('/dead'), text: 'View dead events' } : undefined;
      if (pending + processing === 0) return { text, link, isFailure: dead + unhandled > 0 };
      const totalCount = Object.values(statusCounts).reduce((sum, count) => sum + count);
      context.report({ text, link, fraction: 1 - (pending + processing) / totalCount });
    } catch (error) {
      context.report({ text: `${summary} The outcome is not known yet. ${(error as Error).message}` });
    }
    await sleep(delayMs);
  }
}

async function applyChange(
  action: Action,
  filter: Query,
  precondition: Precondition,
  context: OperationContext,
): Promise<OperationStatus> {
  const { pastTense } = ACTIONS[action];
  const { maxCount } = precondition;
  const ifUnchangedSince = dependsOnStatus(action, filter) ? precondition.ifUnchangedSince : undefined;
  const query = { ...filter, ...precondition, ifUnchangedSince };
  let changedCount = 0;
  let lastStep: Counted | undefined;
  const getProgressText = (): string => `${pastTense} ${formatNumber(changedCount)} of ${formatCount(maxCount)}`;
  const reportProgress = (): void =>
    context.report({ text: `${getProgressText()}…`, fraction: changedCount / maxCount });
  reportProgress();
  try {
    for await (lastStep of iterateChangeSteps(`POST ${action}`, query, context.signal)) {
      changedCount += lastStep.count;
      reportProgress();
    }
  } catch (error) {
    return { text: `${changedCount > 0 ? `${getProgressText()}. ` : ''}${(error as Error).message}`, isFailure: true };
  }

  const summary = `${pastTense} ${formatCount(changedCount)}.`;
  if (lastStep?.next) return { text: `${summary} Stopped before the others.` };
  const skippedText = `Skipped ${formatCount(maxCount - changedCount)} that had changed in the meantime.`;
  const text = changedCount < maxCount ? `${summary} ${skippedText}` : summary;
  if (changedCount === 0 || isDestructive(action)) return { text, isFailure: changedCount === 0 };
  if (context.signal.aborted) return { text };
  const auditQuery = { id: lastStep?.auditId };
  return monitorOutcome(text, context, async () => (await callApi('GET audit/:id', auditQuery, context)).statusCounts);
}

/** Counts the events that match `filter`, asks for confirmation, and changes no others. */
export function changeMatchingEvents(action: Action, filter: Query, description: string): void {
  const { verb, effect } = ACTIONS[action];
  startOperation(`${verb}: ${description}`, async (context) => {
    let precondition: Precondition | undefined;
    try {
      for await (const step of iterateSteps(`POST ${action}`, { ...filter, dryRun: true }, context.signal)) {
        precondition ??= { maxCount: 0, to: step.asOf, ifUnchangedSince: step.countedAt };
        precondition.maxCount += step.count;
        context.report({ text: `Counted ${formatCount(precondition.maxCount)}…` });
      }
    } catch (error) {
      if (context.signal.aborted) return undefined;
      throw error;
    }
    if (!precondition?.maxCount) return { text: `There is no event to ${action}.` };
    context.report({ text: 'Waiting for confirmation.', fraction: 0 });
    const confirmLabel = `${verb} ${formatCount(precondition.maxCount)}`;
    const isConfirmed = await requestConfirmation({
      title: `${confirmLabel}?`,
      paragraphs: [description, effect],
      confirmLabel,
      isDestructive: isDestructive(action),
    });
    return isConfirmed ? applyChange(action, filter, precondition, context) : undefined;
  });
}

/** Changes one event, unless it has changed since `event` was loaded. */
export function changeEvent(action: Action, event: EventDetail, handler?: string): void {
  const { verb, effect } = ACTIONS[action];
  const { id, eventId, status, asOf } = event;
  const subject = handler ? `${handler} on ${eventId}` : eventId;
  const cancelsHandlers = action === 'erase' && status !== 'succeeded' && status !== 'discarded';
  const title = `${verb}: ${subject}`;
  const execute = (context: OperationContext): Promise<OperationStatus> =>
    applyChange(action, { id, handler }, { maxCount: 1, ifUnchangedSince: asOf }, context);
  if (action === 'retry') return startOperation(title, execute);
  const cancellationWarning = `This event is ${status}. Erasing also cancels it: its unfinished handlers will never run, and it cannot be retried.`;
  const confirmation = {
    title: `${verb} ${subject}?`,
    paragraphs: [effect, cancelsHandlers && cancellationWarning],
    confirmLabel: cancelsHandlers ? 'Erase and cancel' : verb,
    isDestructive: isDestructive(action),
  };
  startConfirmedOperation(title, confirmation, execute);
}
