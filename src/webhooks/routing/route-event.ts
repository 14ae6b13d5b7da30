import { isFinished, isRunnable, parseCommits, PARSER_HANDLER, type HandlerProgress } from '../events/progress.js';
import { ensureEntry, isLeased, type EventDraft } from './event-draft.js';
import {
  getParserRoute,
  includesName,
  MAX_DEPLOY_MS,
  type RegistrySnapshot,
  type Route,
  type RoutingPlan,
} from './registry-snapshot.js';

export interface Routing {
  digest: string;
  /** By ordinal. Undefined where no current version has the entry's handler. */
  routes: (Route | undefined)[];
}

/** Whether the handler may have had an effect, which makes the choice of it final. */
export function hasStarted(draft: EventDraft, entry: HandlerProgress, ordinal: number): boolean {
  const job = draft.jobs.get(ordinal);
  if (entry.isStarted || entry.attempts > 0 || ['deferred', 'succeeded', 'skipped', 'dead'].includes(entry.state))
    return true;
  return (
    isLeased(draft, ordinal) ||
    (job?.crashes ?? 0) > 0 ||
    parseCommits(draft.commits).some(({ name }) => name === entry.name)
  );
}

/**
 * Whether a handler that never ran is gone, while a new one is parked because it may be another removed handler's
 * new name. Superseding both could lose the work of the first, so both stay parked.
 */
function isRenameAmbiguous({ progress }: EventDraft, plan: RoutingPlan, started: readonly HandlerProgress[]): boolean {
  if (plan.orphans.length === 0) return false;
  const unstarted = progress.handlers.filter((entry) => !started.includes(entry));
  return (
    unstarted.some(({ name }) => !includesName([...plan.run, ...plan.parked], name)) &&
    unstarted.some(({ name, state }) => state !== 'waiting' && includesName(plan.parked, name))
  );
}

/** The state of an entry that the plan does not run, and that has not started. */
function getExcludedState(
  entry: HandlerProgress,
  draft: EventDraft,
  plan: RoutingPlan,
  registry: RegistrySnapshot,
): HandlerProgress['state'] {
  const isReplaced = (name: string): boolean => registry.getAbsence(name) === 'replaced';
  if (!includesName(plan.parked, entry.name)) return isReplaced(entry.name) ? 'superseded' : 'parked';
  if (plan.orphans.length === 0) return 'parked';
  // The entry was chosen together with a handler that has since been removed, so it is not that one's new name.
  if (entry.state === 'waiting') return 'waiting';
  const orphans = draft.progress.handlers.filter(({ name }) => plan.orphans.includes(name));
  return orphans.every((orphan) => isFinished(orphan) && isReplaced(orphan.name)) ? 'superseded' : 'parked';
}

/** A started handler that no worker has waits `MAX_DEPLOY_MS`, and is then dead with a message that names the fix. */
function trackOrphan(entry: HandlerProgress, route: Route | undefined, nowMs: number): void {
  if (!isRunnable(entry)) return;
  entry.orphanedAt = route ? undefined : (entry.orphanedAt ?? nowMs);
  if (entry.orphanedAt !== undefined && nowMs - entry.orphanedAt >= MAX_DEPLOY_MS) entry.state = 'dead';
}

/** Synchronizes the entries of an unfinished event with the handlers that the workers have (G13). */
export function routeEvent(draft: EventDraft, registry: RegistrySnapshot, nowMs: number): Routing {
  const { event, type, progress } = draft;
  if (draft.isUnparsed) {
    ensureEntry(draft, [PARSER_HANDLER]);
    return { digest: '', routes: [getParserRoute(event.source)] };
  }

  const started = progress.handlers.filter((entry, ordinal) => hasStarted(draft, entry, ordinal));
  // An operator's choice says nothing about which version the event belongs to.
  const startedNames = started.filter((entry) => !entry.isForced || entry.generation).map(({ name }) => name);
  const plan = registry.getPlanAfterStart(event.source, type, startedNames);
  for (const { name, names } of progress.isReopened ? [] : [...plan.run, ...plan.parked]) {
    if (!progress.handlers.some((entry) => names.includes(entry.name)))
      progress.handlers.push({ name, state: 'parked', attempts: 0 });
  }

  const isAmbiguous = isRenameAmbiguous(draft, plan, started);
  const routes = progress.handlers.map((entry, ordinal) => {
    const chosen = plan.run.find(({ names }) => names.includes(entry.name));
    const route = chosen ?? registry.findRoute(event.source, type, entry.name);
    if (started.includes(entry) || entry.isForced) {
      if (!isLeased(draft, ordinal)) trackOrphan(entry, route, nowMs);
      return route;
    }
    // `formerNames` can join two entries that were made under different names.
    const routeEntries = progress.handlers.filter(({ name }) => route?.names.includes(name));
    const primaryEntry =
      routeEntries.find((other) => started.includes(other) || other.isForced) ?? routeEntries[0] ?? entry;
    if (primaryEntry !== entry) entry.state = 'superseded';
    else if (progress.isReopened && entry.state === 'superseded') return route;
    else {
      const state = chosen ? 'waiting' : getExcludedState(entry, draft, plan, registry);
      entry.state = isAmbiguous && state === 'superseded' ? 'parked' : state;
    }
    return route;
  });
  return { digest: plan.digest, routes };
}
