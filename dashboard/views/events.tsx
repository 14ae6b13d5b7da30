import type { JSX } from 'preact';
import type { EventPage } from '../../src/webhooks/admin/api-types.js';
import { callApi, iterateSteps } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { EventTable } from '../components/event-table.js';
import { Pager } from '../components/pager.js';
import { ResourceStatus } from '../components/resource-status.js';
import { Time } from '../components/time.js';
import { formatCount, formatFilter, formatNumber } from '../format.js';
import { changeMatchingEvents } from '../operations/event-changes.js';
import { createEventsHref, type RouteQuery } from '../router.js';
import { usePermissions } from '../session.js';
import { useResource, type Resource } from '../use-resource.js';
import { EventFilterForm } from './event-filter-form.js';
import { MissingEventHint, PayloadSearch } from './payload-search.js';

const PAGE_SIZE = 50;
/** Counting reads every match, so it stops after this many steps and displays a lower bound. */
const MAX_COUNT_STEPS = 10;
const MAX_PAGE_STEPS = 100;
const CHANGEABLE_STATUSES = ['dead', 'unhandled', 'pending'];

/** A filter without an index may need several steps to fill a page. `isBackward` means that `cursor` is a `previous`. */
function useEventPage(filter: RouteQuery, cursor: string | undefined, isBackward: boolean): Resource<EventPage> {
  return useResource<EventPage>(
    ['events', filter, cursor],
    async (signal, showPartial) => {
      let page = await callApi('GET events', { ...filter, cursor, limit: PAGE_SIZE }, { signal });
      for (let stepCount = 1; page.searchedTo && stepCount < MAX_PAGE_STEPS; stepCount++) {
        showPartial(page);
        const { events, next, previous } = page;
        const query = { ...filter, cursor: isBackward ? previous : next, limit: PAGE_SIZE - events.length };
        const step = await callApi('GET events', query, { signal });
        page = isBackward
          ? { ...step, next, events: [...step.events, ...events] }
          : { ...step, previous, events: [...events, ...step.events] };
      }
      return page;
    },
    // Rows of another filter must never appear as matches.
    { keepsPreviousData: cursor !== undefined },
  );
}

function useEventCount(filter: RouteQuery): Resource<string> {
  return useResource<string>(['count', filter], async (signal) => {
    let totalCount = 0;
    let stepCount = 0;
    for await (const { count, next } of iterateSteps('GET count', filter, signal)) {
      totalCount += count;
      if (next && ++stepCount === MAX_COUNT_STEPS) return `at least ${formatCount(totalCount)}`;
    }
    return formatCount(totalCount);
  });
}

function BulkActions({ filter }: { filter: RouteQuery }): JSX.Element {
  const description = `Events with ${formatFilter(filter)}`;
  return (
    <div class="toolbar">
      <ActionButton onActivate={() => changeMatchingEvents('retry', filter, description)}>Retry all</ActionButton>
      <ActionButton variant="danger" onActivate={() => changeMatchingEvents('discard', filter, description)}>
        Discard all
      </ActionButton>
    </div>
  );
}

export function EventsView({ query: { cursor, direction, ...filter } }: { query: RouteQuery }): JSX.Element {
  const permissions = usePermissions();
  const pageResource = useEventPage(filter, cursor, direction === 'newer');
  const countResource = useEventCount(filter);
  const reload = (): void => {
    pageResource.reload();
    countResource.reload();
  };
  const { search, ...otherFilter } = filter;
  const { events, next, previous, searchedTo } = pageResource.data ?? {};
  const isLoaded = pageResource.updatedAt !== undefined;
  const filterText = formatFilter(otherFilter);
  const searchesPayloads = search && permissions.readContent;
  const getPageHref = (page: { cursor?: string; direction?: 'newer' }): string | false =>
    isLoaded && page.cursor !== undefined && createEventsHref({ ...filter, ...page });
  return (
    <>
      <ResourceStatus resource={{ ...pageResource, reload }} />
      <EventFilterForm filter={filter} onRepeat={reload} />
      {permissions.change && CHANGEABLE_STATUSES.includes(filter.status ?? '') && <BulkActions filter={filter} />}
      {search && <h2>Event id, ordering key or search key is “{search}”</h2>}
      {events && (events.length > 0 || cursor || next) && (
        <Pager
          newerHref={getPageHref({ cursor: previous, direction: 'newer' })}
          olderHref={getPageHref({ cursor: next })}
          summary={`${formatNumber(events.length)} shown${countResource.data ? ` of ${countResource.data}` : ''}`}
        >
          <EventTable label="Events" events={events} />
        </Pager>
      )}
      {searchedTo && (
        <p class="muted">
          Searched as far as <Time at={searchedTo} />
          {pageResource.isLoading ? '…' : '. The next page continues from there.'}
        </p>
      )}
      {isLoaded && events?.length === 0 && !next && (
        <p>
          No {cursor && 'further '}stored event matches{filterText && ` ${filterText}`}.{' '}
          {search && !permissions.readContent && 'Your role cannot search payloads. '}
          {!searchesPayloads && <MissingEventHint />}
        </p>
      )}
      {searchesPayloads && isLoaded && !cursor && (
        <PayloadSearch
          key={`${pageResource.key} ${pageResource.updatedAt}`}
          text={search}
          filter={otherFilter}
          exactMatches={events ?? []}
        />
      )}
    </>
  );
}
