import { Inject, Injectable } from '@nestjs/common';
import { toIndexKey } from '../common/index-keys.js';
import { booleanSchema } from '../common/schema.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { DatabaseService } from '../database/database.service.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type { HandlerRegistration } from '../events/registration.js';
import { SearchKeyService } from '../ingestion/search-key.service.js';
import type { ChangeOptions, Counted, EventFilter, EventSelector } from '../interfaces/management.interface.js';
import { STATUSES, type WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { createTypeMatcher } from '../providers/core/type-patterns.js';
import { CLEARED, type SummaryRow } from '../repositories/access-paths.js';
import { ConflictRepository } from '../repositories/conflict.repository.js';
import { buildErasure } from '../repositories/event-mutation.repository.js';
import type { BuildFollowUps } from '../repositories/transition.repository.js';
import { replayEntry } from '../routing/event-draft.js';
import { backfillEvent, discardEvent, eraseEvent, retryEvent } from '../routing/operator-mutations.js';
import { TransitionService, type Mutation } from '../routing/transition.service.js';
import { ConflictService } from './conflict.service.js';
import { parseInput, toSelection, type Selection } from './event-filter.js';
import { EventQueryService } from './event-query.service.js';
import { HandlerOverviewService } from './handler-overview.service.js';
import { SearchMatcherService } from './search-matcher.service.js';

/** One kind of change, and the events to which it applies. */
export interface Change {
  name: string;
  statuses: readonly WebhookStatus[];
  /** Events with this status are changed only if the filter has this status or their row id. */
  explicitStatus?: WebhookStatus;
  /** The filter must have at least one of these fields. */
  requiredFields?: readonly (keyof EventFilter)[];
  accepts?: (row: SummaryRow) => boolean;
  /** Whether the filter may be empty. */
  allowsAll?: boolean;
  /** Whether it applies to events whose payload is pruned. */
  allowsPruned?: boolean;
  mutate: Mutation;
  /** Whether only `mutate` can determine which events change, so that a dry run has to call it. */
  isSelective?: boolean;
  /** Whether `search` also matches the search keys that the index lacks, which reads every payload in scope. */
  recomputesSearchKeys?: boolean;
  buildFollowUps?: BuildFollowUps;
  /** Runs before each batch of events. */
  prepare?: (ids: number[]) => Promise<unknown>;
  /** Runs once, after the last batch of events. */
  finish?: (filter: EventFilter) => Promise<void>;
}

export function matchesEvent(
  { sources, types }: HandlerRegistration,
  row: Pick<SummaryRow, 'source' | 'type'>,
): boolean {
  return (
    sources.includes(row.source) &&
    (createTypeMatcher(types)(row.type) || types.some((type) => toIndexKey(type) === row.type))
  );
}

/** A condition that is missing by mistake would widen the change, so none may be undefined. */
function checkFilterScope({ name, requiredFields, allowsAll }: Change, filter: EventFilter): void {
  const fields = Object.keys(filter) as (keyof EventFilter)[];
  const undefinedField = fields.find((field) => filter[field] === undefined);
  if (undefinedField)
    throw new WebhookInputError(`${undefinedField} is undefined. Omit it if ${name} should apply to any value.`);
  if (fields.length === 0 && !allowsAll)
    throw new WebhookInputError(`${name} needs an event's row id, or a filter with a condition.`);
  if (requiredFields && !requiredFields.some((field) => fields.includes(field))) {
    throw new WebhookInputError(`${name} needs one of: ${requiredFields.join(', ')}.`);
  }
}

function resolveStatuses({ name, statuses, explicitStatus }: Change, selection: Selection): readonly WebhookStatus[] {
  const allowedStatuses = explicitStatus ? [...statuses, explicitStatus] : statuses;
  const invalidStatus = selection.statuses?.find((status) => !allowedStatuses.includes(status));
  if (!invalidStatus) return selection.statuses ?? (selection.ids ? allowedStatuses : statuses);
  const hint =
    name === 'retry' && invalidStatus === 'succeeded' ? ' To run a handler again deliberately, use replay.' : '';
  throw new WebhookInputError(
    `${name} does not apply to ${invalidStatus} events, only to: ${allowedStatuses.join(', ')}.${hint}`,
  );
}

/** Retries, replays, backfills, discards and erases events, in batches that commit one by one. */
@Injectable()
export class EventMutationService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly database: DatabaseService,
    private readonly transitions: TransitionService,
    private readonly conflicts: ConflictRepository,
    private readonly conflictService: ConflictService,
    private readonly queries: EventQueryService,
    private readonly handlers: HandlerOverviewService,
    private readonly searchKeys: SearchKeyService,
    private readonly searchMatcher: SearchMatcherService,
    private readonly log: WebhooksLogger,
  ) {}

  retry(target: EventSelector, options: ChangeOptions): Promise<Counted> {
    return this.applyChange(target, options, {
      name: 'retry',
      statuses: ['dead', 'unhandled', 'pending'],
      explicitStatus: 'discarded',
      accepts: (row) => this.settings.sources.has(row.source),
      mutate: (draft) => retryEvent(draft, typeof target !== 'object' || target.id !== undefined),
    });
  }

  async replay(name: string, target: EventSelector, options: ChangeOptions): Promise<Counted> {
    const registrations = await this.handlers.findHandlers(name);
    return this.applyChange(target, options, {
      name: 'replay',
      // An unhandled event would count as succeeded afterwards, though its other handlers had never run.
      statuses: ['succeeded', 'dead'],
      accepts: (row) => registrations.some((handler) => matchesEvent(handler, row)),
      mutate: (draft) => {
        replayEntry(draft, registrations[0]?.names ?? [name], draft.replays + 1);
        return true;
      },
    });
  }

  async backfill(name: string, filter: EventSelector, options: ChangeOptions, force = false): Promise<Counted> {
    parseInput(booleanSchema, force, 'force');
    const registrations = await this.handlers.findHandlers(name);
    return this.applyChange(filter, options, {
      name: 'backfill',
      statuses: ['succeeded', 'unhandled', 'dead', 'pending', 'processing'],
      allowsAll: true,
      isSelective: true,
      accepts: (row) => registrations.some((handler) => matchesEvent(handler, row)),
      mutate: (draft, registry) => backfillEvent(draft, registry, name, force),
    });
  }

  discard(target: EventSelector, options: ChangeOptions): Promise<Counted> {
    return this.applyChange(target, options, {
      name: 'discard',
      statuses: ['pending', 'processing', 'dead', 'unhandled'],
      allowsPruned: true,
      mutate: discardEvent,
    });
  }

  erase(target: EventSelector, options: ChangeOptions): Promise<Counted> {
    return this.applyChange(target, options, {
      name: 'erase',
      statuses: STATUSES,
      requiredFields: ['tenant', 'orderingKey', 'eventId', 'id', 'search'],
      allowsPruned: true,
      recomputesSearchKeys: true,
      // First, because a repeated erase skips events that are erased already.
      prepare: (ids) => this.conflicts.removeConflicts('row', { originalIds: ids }),
      mutate: eraseEvent,
      buildFollowUps: (whereChanged) => buildErasure(this.database.management, whereChanged),
      finish: (filter) => this.conflictService.eraseConflicts(filter),
    });
  }

  private async applyChange(target: EventSelector, options: ChangeOptions, change: Change): Promise<Counted> {
    const filter = typeof target === 'object' ? target : { id: target };
    const selection = toSelection(filter);
    checkFilterScope(change, filter);
    const statuses = resolveStatuses(change, selection);
    const maxCleared = change.allowsPruned ? CLEARED.pruned : CLEARED.no;
    const accepts = (row: SummaryRow): boolean =>
      row.cleared <= maxCleared && selection.accepts(row) && (change.accepts?.(row) ?? true);
    const searchedStatuses = statuses.length === STATUSES.length ? undefined : statuses;
    // An event may have changed since the search read it.
    const mutate: Mutation = (draft, registry) =>
      statuses.includes(draft.event.status) &&
      (draft.snapshot.details?.cleared ?? 0) <= maxCleared &&
      change.mutate(draft, registry);

    const transition = { db: this.database.management, buildFollowUps: change.buildFollowUps };
    // Only the events that will change may count towards `maxCount` or be linked to the audit entry.
    const selectChangingRows = async (rows: SummaryRow[]): Promise<SummaryRow[]> => {
      const changingIds = new Set<number>();
      const probe: Mutation = (draft, registry) => mutate(draft, registry) && Boolean(changingIds.add(draft.event.id));
      await this.transitions.applyTransition(
        rows.map(({ id }) => id),
        probe,
        { ...transition, dryRun: true },
      );
      return rows.filter(({ id }) => changingIds.has(id));
    };
    const applyToBatch = async (rows: SummaryRow[], previousCount: number): Promise<number> => {
      const ids = rows.map(({ id }) => id);
      if (!options.dryRun) await change.prepare?.(ids);
      const count = options.dryRun ? ids.length : await this.transitions.applyTransition(ids, mutate, transition);
      options.onProgress?.(previousCount + count);
      return count;
    };
    const { search } = selection;
    const sourceNames = selection.source ? [selection.source] : [...this.settings.sources.keys()];
    const filterBySearch =
      search && change.recomputesSearchKeys && sourceNames.some((name) => this.searchKeys.hasSearchKeys(name))
        ? (rows: SummaryRow[]) => this.searchMatcher.filterEvents(rows, search)
        : undefined;
    const result = await this.queries.sumOverEvents(
      { ...selection, search: filterBySearch ? undefined : search, statuses: searchedStatuses, accepts },
      options,
      applyToBatch,
      change.isSelective ? selectChangingRows : filterBySearch,
    );
    if (!result.next && !options.dryRun) await change.finish?.(filter);
    if (result.count > 0 && !options.dryRun)
      this.log.info(`Applied ${change.name} to ${result.count} of the stored events.`);
    return result;
  }
}
