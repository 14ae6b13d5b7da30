import { Inject, Injectable } from '@nestjs/common';
import { getErrorGroup } from '../common/error-groups.js';
import { createEnumSchema, createIntegerSchema, createOptionsSchema, textSchema } from '../common/schema.js';
import { toDate } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import type {
  Counted,
  ErrorGroup,
  ErrorGroups,
  EventDetail,
  EventFilter,
  EventPage,
  ListOptions,
  Stats,
  StatsOptions,
  StepOptions,
} from '../interfaces/management.interface.js';
import { isUnfinishedStatus, STATUSES } from '../interfaces/webhook-status.interface.js';
import { getPosition, type Position, type Search, type SummaryRow } from '../repositories/access-paths.js';
import { EventSearchRepository } from '../repositories/event-search.repository.js';
import { EventRepository } from '../repositories/event.repository.js';
import { StateRepository } from '../repositories/state.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import {
  checkId,
  limitSchema,
  parseCursor,
  parseInput,
  STEP_SHAPE,
  toCursor,
  toSelection,
  type Selection,
} from './event-filter.js';
import { toDetail, toSummary } from './event-views.js';

/** Marks a cursor that reads the page before its position. */
const BACKWARD_PREFIX = 'p';

export const PAGE_SHAPE = { limit: limitSchema, order: createEnumSchema(['newest', 'oldest']) };
const pageOptionsSchema = createOptionsSchema({ ...PAGE_SHAPE, ...STEP_SHAPE });
const statsOptionsSchema = createOptionsSchema({ countUpTo: createIntegerSchema(), tenant: textSchema });

/** Decides which rows of a batch are passed to `write`, and returns the count. */
export type BatchInterceptor = (rows: SummaryRow[], write: (rows: SummaryRow[]) => Promise<number>) => Promise<number>;
/**
 * The key of a `BatchInterceptor` in the options of `sumOverEvents`. It is a symbol, so that no caller of the service
 * can set it.
 */
export const BATCH_INTERCEPTOR = Symbol('batchInterceptor');

/** Reads, counts and groups stored events. */
@Injectable()
export class EventQueryService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly events: EventRepository,
    private readonly search: EventSearchRepository,
    private readonly state: StateRepository,
    private readonly registry: RegistryService,
  ) {}

  async getEvent(id: number): Promise<EventDetail | undefined> {
    checkId(id);
    const row = await this.events.readEvent(id);
    return row && toDetail(row, this.settings.sources.get(row.source)?.provider, await this.registry.getSnapshot());
  }

  async readStats(options: StatsOptions): Promise<Stats> {
    const { countUpTo, tenant } = parseInput(statsOptionsSchema, options, 'stats');
    const maxCount = countUpTo && countUpTo + 1;
    const { counts, ...ages } = tenant
      ? await this.readTenantStats(tenant, maxCount)
      : { counts: await this.events.countByStatus(STATUSES, maxCount), ...(await this.events.readBacklogAges()) };
    const capped = STATUSES.filter((status) => countUpTo && counts[status] > countUpTo);
    for (const status of capped) counts[status] = countUpTo as number;
    return { counts, capped, ...ages };
  }

  async listEvents({ limit, order, cursor, budgetMs, ...filter }: ListOptions): Promise<EventPage> {
    parseInput(pageOptionsSchema, { limit, order, cursor, budgetMs }, 'list');
    const pageSize = limit ?? 50;
    const isBackward = cursor?.startsWith(BACKWARD_PREFIX) ?? false;
    const { after } = parseCursor(isBackward ? cursor?.slice(BACKWARD_PREFIX.length) : cursor);
    const oldestFirst = (order === 'oldest') !== isBackward;
    const matchingRows: SummaryRow[] = [];
    // One row more than the page shows whether another page follows.
    const reached = await this.scanEvents(
      { ...toSelection(filter), after, oldestFirst },
      { budgetMs, firstStep: pageSize + 1 },
      (rows) => matchingRows.push(...rows) > pageSize,
    );
    const events = matchingRows.slice(0, pageSize).map(toSummary);
    const end = matchingRows.length > pageSize ? getPosition(matchingRows[pageSize - 1] as SummaryRow) : reached;
    // The position just past the cursor's, from which the opposite direction includes the cursor's event.
    const start = after && { at: after.at, id: Math.max(after.id + (oldestFirst ? 1 : -1), 0) };
    const [next, previous] = isBackward ? [start, end] : [end, start];
    return {
      events: isBackward ? events.reverse() : events,
      next: next && toCursor(next),
      previous: previous && BACKWARD_PREFIX + toCursor(previous),
      searchedTo: reached && matchingRows.length < pageSize ? new Date(reached.at) : undefined,
    };
  }

  /**
   * Sums the results of `apply` over the batches of events that had arrived when the operation began. It reads oldest
   * first, so that the events of an ordering key become due in their order.
   */
  async sumOverEvents(
    selection: Selection,
    options: StepOptions & { [BATCH_INTERCEPTOR]?: BatchInterceptor },
    apply: (rows: SummaryRow[], previousCount: number) => number | Promise<number>,
    narrowBatch?: (rows: SummaryRow[]) => Promise<SummaryRow[]>,
  ): Promise<Counted> {
    const { cursor, budgetMs, [BATCH_INTERCEPTOR]: interceptBatch } = options;
    const { after, until = new Date((await this.state.readDatabaseTime()).getTime() + 1) } = parseCursor(cursor);
    const asOf = selection.to && selection.to < until ? selection.to : until;
    let count = 0;
    const write = async (rows: SummaryRow[]): Promise<number> => apply(rows, count);
    const search = { ...selection, to: asOf, after, oldestFirst: true };
    const reached = await this.scanEvents(search, { budgetMs }, async (batch) => {
      const rows = narrowBatch && batch.length > 0 ? await narrowBatch(batch) : batch;
      if (rows.length > 0) count += await (interceptBatch ? interceptBatch(rows, write) : write(rows));
    });
    return { count, next: reached && toCursor(reached, asOf), asOf };
  }

  async groupByError(filter: EventFilter, options: StepOptions): Promise<ErrorGroups> {
    const search = { ...toSelection(filter), after: parseCursor(options.cursor).after };
    search.statuses ??= ['dead'];
    const groups = new Map<string, ErrorGroup>();
    const reached = await this.scanEvents(search, options, (rows) => {
      for (const row of rows) {
        if (!row.last_error) continue;
        const error = getErrorGroup(row.last_error);
        const group = groups.get(error) ?? { error, count: 0, latest: toSummary(row) };
        groups.set(error, group);
        group.count++;
      }
    });
    return { groups: [...groups.values()].sort((a, b) => b.count - a.count), next: reached && toCursor(reached) };
  }

  /** No index has both tenant and status, so this reads the rows that it counts. */
  private async readTenantStats(tenant: string, maxCount = Infinity): Promise<Omit<Stats, 'capped'>> {
    const now = (await this.state.readDatabaseTime()).getTime();
    const counts = Object.fromEntries(STATUSES.map((status) => [status, 0])) as Stats['counts'];
    const stats = { counts, oldestWaitingMs: 0, oldestDueMs: 0 };
    const getAgeMs = (time: Date | string): number => now - toDate(time).getTime();
    for (const status of STATUSES) {
      await this.scanEvents({ ...toSelection({ tenant, status }), oldestFirst: true }, {}, (rows) => {
        for (const row of isUnfinishedStatus(status) ? rows : []) {
          stats.oldestWaitingMs = Math.max(stats.oldestWaitingMs, getAgeMs(row.received_at));
          if (status === 'pending')
            stats.oldestDueMs = Math.max(stats.oldestDueMs, getAgeMs(row.due_at ?? row.received_at));
        }
        return (counts[status] += rows.length) >= maxCount;
      });
    }
    return stats;
  }

  /**
   * Passes the selected events to `visit` until it returns true or `budgetMs` has passed. Returns the position reached.
   */
  private async scanEvents(
    selection: Selection & Search,
    { budgetMs, firstStep }: { budgetMs?: number; firstStep?: number },
    visit: (rows: SummaryRow[]) => boolean | void | Promise<void>,
  ): Promise<Position | undefined> {
    if (budgetMs !== undefined) parseInput(STEP_SHAPE.budgetMs, budgetMs, 'budgetMs');
    const deadline = performance.now() + (budgetMs ?? Infinity);
    for await (const { rows, reached } of this.search.scanEvents(selection, firstStep)) {
      if ((await visit(rows.filter(selection.accepts))) || performance.now() >= deadline) return reached;
    }
    return undefined;
  }
}
