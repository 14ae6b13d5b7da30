import { isFinished, type HandlerProgress } from '../events/progress.js';
import { isUnfinishedStatus } from '../interfaces/webhook-status.interface.js';
import { ensureEntry, restartEntry, type EventDraft } from './event-draft.js';
import { includesName, type RegistrySnapshot } from './registry-snapshot.js';
import { hasStarted } from './route-event.js';

/** With `releasesParked`, parked jobs run too, although each may be another handler's former name. */
export function retryEvent(draft: EventDraft, releasesParked: boolean): boolean {
  draft.isDiscarded = false;
  for (const entry of draft.progress.handlers) {
    if (isFinished(entry) || (entry.state === 'parked' && !releasesParked)) continue;
    if (entry.state === 'parked') entry.isForced = true;
    restartEntry(draft, entry);
  }
  return true;
}

export function discardEvent(draft: EventDraft): boolean {
  draft.isDiscarded = true;
  return true;
}

/** Keeps which handlers ran, and removes the texts that may quote the payload. */
export function eraseEvent(draft: EventDraft): boolean {
  for (const entry of draft.progress.handlers) entry.errors = entry.deferralReason = undefined;
  draft.loadError = undefined;
  draft.isSealed = true;
  draft.isDiscarded = draft.event.status !== 'succeeded';
  return true;
}

/** Adds the handler to an event that it has never run on. Returns false if the event must not change. */
export function backfillEvent(draft: EventDraft, registry: RegistrySnapshot, name: string, isForced: boolean): boolean {
  const { event, progress } = draft;
  const route = registry.findRoute(event.source, draft.type, name);
  if (!route || draft.isUnparsed || draft.loadError || progress.isHandledExternally) return false;
  const own = progress.handlers.filter((entry) => route.names.includes(entry.name));
  const isUnfinished = isUnfinishedStatus(event.status);
  if (own.length > 0) {
    if (!isForced || own.some(({ state }) => state !== 'parked')) return false;
  } else if (isUnfinished && !progress.isReopened) {
    // Routing adds the handler.
    return false;
  }
  const isUnknown = (entry: HandlerProgress, ordinal: number): boolean =>
    hasStarted(draft, entry, ordinal) && !includesName(registry.handlers, entry.name);
  if (!isForced && progress.handlers.some(isUnknown)) return false;

  const entry = ensureEntry(draft, route.names);
  restartEntry(draft, entry);
  entry.isForced = true;
  if (!isUnfinished) progress.isReopened = true;
  return true;
}
