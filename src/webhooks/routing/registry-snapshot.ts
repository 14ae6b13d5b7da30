import { toIndexKey } from '../common/index-keys.js';
import { DEFAULT_GROUP } from '../common/limits.js';
import { MINUTE } from '../common/time.js';
import { computeShortId, getTenantId } from '../events/job-lists.js';
import { PARSER_HANDLER } from '../events/progress.js';
import { hasKeyFunctions, type HandlerRegistration, type WorkerVersion } from '../events/registration.js';
import type { PauseScope } from '../interfaces/handler-operations.interface.js';
import { createTypeMatcher } from '../providers/core/type-patterns.js';

/** Two versions that overlap for longer than this are different programs, not the two sides of a deploy. */
export const MAX_DEPLOY_MS = 15 * MINUTE;

const MAX_CACHED_PLANS = 5000;

/** A handler on one source. */
export interface Route extends HandlerRegistration {
  name: string;
  queueId: string;
}

/** Which handlers run on an event (G13). */
export interface RoutingPlan {
  run: Route[];
  /** Matching handlers of versions that were not chosen. One of them may be a chosen handler under another name. */
  parked: Route[];
  /** Started handlers that no version has. */
  orphans: string[];
  digest: string;
}

/** Why no current version has a handler: its version may be restarting, was a separate program, or was replaced. */
export type Absence = 'restarting' | 'conflict' | 'replaced';

/** Versions whose handler matches other types get another queue, so that none claims a job that it has no method for. */
export function getQueueId({ names, types }: Pick<HandlerRegistration, 'names' | 'types'>, source: string): string {
  return computeShortId(names[0] ?? '', source, ...types.toSorted());
}

export function toRoute(handler: HandlerRegistration, source: string): Route {
  return { ...handler, name: handler.names.at(-1) ?? '', queueId: getQueueId(handler, source) };
}

export function getParserRoute(source: string): Route {
  return toRoute({ names: [PARSER_HANDLER], sources: [source], types: [], limits: {} }, source);
}

export const includesName = (handlers: readonly HandlerRegistration[], name: string): boolean =>
  handlers.some(({ names }) => names.includes(name));

const includesHandler = (handlers: readonly HandlerRegistration[], { names }: HandlerRegistration): boolean =>
  names.some((name) => includesName(handlers, name));

/** A method with several matching decorators runs once, with the options of the first. */
function deduplicateHandlers<Handler extends HandlerRegistration>(handlers: readonly Handler[]): Handler[] {
  return handlers.filter((handler, index) => !includesHandler(handlers.slice(0, index), handler));
}

/** A group without workers keeps its last version, so that its work waits for it. */
function getCurrentVersions(versions: readonly WorkerVersion[]): WorkerVersion[][] {
  const namedHandlers = versions.filter(({ group }) => group !== DEFAULT_GROUP).flatMap(({ handlers }) => handlers);
  return [...Map.groupBy(versions, ({ group }) => group).values()].map((group) => {
    const live = group.filter(({ workers }) => workers.length > 0);
    if (live.length > 0) return live.sort((left, right) => right.liveSince - left.liveSince);
    const last = group.reduce((latest, version) => (version.seenAt > latest.seenAt ? version : latest));
    if (last.group !== DEFAULT_GROUP) return [last];
    // Handlers that have moved to named groups are no longer the default group's.
    return [{ ...last, handlers: last.handlers.filter((handler) => !includesHandler(namedHandlers, handler)) }];
  });
}

/** The registry at one moment, and the routing decisions that follow from it. It does no I/O. */
export class RegistrySnapshot {
  /** For each group, its current versions, newest first. */
  readonly groups: WorkerVersion[][];
  /** Changes whenever a routing decision may. */
  readonly signature: string;
  private readonly plans = new Map<string, RoutingPlan>();
  private readonly pausedTenantIds: Set<string>;
  private readonly matchers = new Map<HandlerRegistration, (type: string) => boolean>();

  /** `restartMs` is how long a version may be without a worker before it counts as replaced. */
  constructor(
    readonly versions: readonly WorkerVersion[],
    readonly pauses: readonly PauseScope[],
    private readonly nowMs: number,
    private readonly restartMs: number,
  ) {
    this.groups = getCurrentVersions(versions);
    const current = this.groups.flat().map(({ id }) => id);
    const restarting = versions.filter((version) => this.mayBeRestarting(version)).map(({ id }) => id);
    this.signature = computeShortId(...current, '', ...restarting);
    this.pausedTenantIds = new Set(
      pauses.flatMap((scope) =>
        'source' in scope && scope.tenant !== undefined ? getTenantId(scope.source, toIndexKey(scope.tenant)) : [],
      ),
    );
  }

  get isEmpty(): boolean {
    return this.versions.length === 0;
  }

  get workerCount(): number {
    return this.versions.reduce((sum, { workers }) => sum + workers.length, 0);
  }

  /** When the passing of time alone will next change a decision. */
  get validUntilMs(): number {
    const restarting = this.versions.filter((version) => this.mayBeRestarting(version));
    return Math.min(...restarting.map(({ seenAt }) => seenAt + this.restartMs));
  }

  get handlers(): HandlerRegistration[] {
    return this.groups.flat().flatMap(({ handlers }) => handlers);
  }

  /** The plan for an event on which no handler has started. */
  getPlan(source: string, type: string): RoutingPlan {
    if (this.plans.size >= MAX_CACHED_PLANS) this.plans.clear();
    // Senders choose the type, so only short ones are cached.
    if (type.length > 200) return this.createPlan(source, type, []);
    return this.plans.getOrInsertComputed(`${source} ${type}`, () => this.createPlan(source, type, []));
  }

  /** The plan in which the handlers that have started stay. */
  getPlanAfterStart(source: string, type: string, startedNames: readonly string[]): RoutingPlan {
    const plan = this.getPlan(source, type);
    const isUnaffected = startedNames.every((name) => includesName(plan.run, name));
    return isUnaffected ? plan : { ...this.createPlan(source, type, startedNames), digest: plan.digest };
  }

  /** The handler of this present or former name that matches the event, in any current version. */
  findRoute(source: string, type: string, name: string): Route | undefined {
    const { run, parked } = this.getPlan(source, type);
    return [...run, ...parked].find(({ names }) => names.includes(name));
  }

  getAbsence(name: string): Absence {
    let absence: Absence = 'replaced';
    for (const own of this.versions.filter(({ handlers }) => includesName(handlers, name))) {
      for (const other of this.versions) {
        if (other.group !== own.group || includesName(other.handlers, name)) continue;
        const otherUntil = other.workers.length > 0 ? Infinity : other.seenAt;
        const overlapMs = Math.min(own.seenAt, otherUntil) - Math.max(own.liveSince, other.liveSince);
        if (overlapMs >= MAX_DEPLOY_MS && own.workers.length === 0) return 'conflict';
        if (overlapMs >= 0 && this.mayBeRestarting(own)) absence = 'restarting';
      }
    }
    return absence;
  }

  isQueuePaused(names: readonly string[], source: string): boolean {
    return this.pauses.some((scope) =>
      'handler' in scope ? names.includes(scope.handler) : scope.source === source && scope.tenant === undefined,
    );
  }

  isTenantPaused(tenantId: string): boolean {
    return this.pausedTenantIds.has(tenantId);
  }

  matches(handler: HandlerRegistration, source: string, type: string): boolean {
    const matchesType = this.matchers.getOrInsertComputed(handler, () => createTypeMatcher(handler.types));
    return handler.sources.includes(source) && matchesType(type);
  }

  private mayBeRestarting({ workers, seenAt }: WorkerVersion): boolean {
    return workers.length === 0 && this.nowMs < seenAt + this.restartMs;
  }

  private createPlan(source: string, type: string, startedNames: readonly string[]): RoutingPlan {
    const groups = this.groups.map((versions) =>
      versions.map(({ handlers }) =>
        deduplicateHandlers(handlers.filter((handler) => this.matches(handler, source, type))),
      ),
    );
    const matching = groups.flat(2);
    const orphans = startedNames.filter((name) => !includesName(matching, name));

    const chosen = groups.flatMap((sets, index) => {
      const group = this.groups[index]?.[0]?.group;
      const required = startedNames.filter((name) =>
        orphans.includes(name) ? this.mayHaveBelongedTo(group, name) : includesName(sets.flat(), name),
      );
      const candidates = sets.filter((set) => set.length > 0 && required.every((name) => includesName(set, name)));
      const containsOthers = (set: HandlerRegistration[]): boolean =>
        candidates.flat().every((handler) => includesHandler(set, handler));
      return candidates.find(containsOthers) ?? candidates[0] ?? [];
    });
    const run = deduplicateHandlers(chosen).map((handler) => toRoute(handler, source));
    const parked = deduplicateHandlers(matching.filter((handler) => !includesHandler(run, handler))).map((handler) =>
      toRoute(handler, source),
    );
    const serializeRoute = ({ queueId, limits }: Route): string =>
      JSON.stringify([queueId, hasKeyFunctions(limits), Boolean(limits.debounce), Boolean(limits.strictOrder)]);
    return {
      run,
      parked,
      orphans,
      digest: computeShortId(...run.map(serializeRoute).sort(), '', ...parked.map(serializeRoute).sort()),
    };
  }

  /** A name that no version ever registered, such as one from storage format 1, could be any group's. */
  private mayHaveBelongedTo(group: string | undefined, name: string): boolean {
    const owners = this.versions.filter(({ handlers }) => includesName(handlers, name));
    return owners.length === 0 || owners.some((owner) => owner.group === group);
  }
}

export const EMPTY_REGISTRY = new RegistrySnapshot([], [], 0, 0);
