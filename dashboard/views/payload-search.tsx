import type { JSX } from 'preact';
import { useRef } from 'preact/hooks';
import type { EventPage, EventSummary } from '../../src/webhooks/admin/api-types.js';
import { callApi } from '../api.js';
import { EventTable } from '../components/event-table.js';
import { ResourceError } from '../components/resource-status.js';
import { Time } from '../components/time.js';
import { formatCount, formatFilter } from '../format.js';
import { createEventsHref, type RouteQuery } from '../router.js';
import { useResource } from '../use-resource.js';

const MAX_MATCH_COUNT = 50;
/** Each step reads payloads for a bounded time on the server. After this many, the user decides whether to continue. */
const MAX_STEP_COUNT = 100;

/** Where an event that is not stored may be. */
export function MissingEventHint(): JSX.Element {
  return (
    <>
      If the provider sent it, check <a href="#/refusals">Rejections</a> and <a href="#/conflicts">Conflicts</a>, or
      fetch it under <a href="#/reconciliation">Reconciliation</a>.
    </>
  );
}

interface PayloadSearchProps {
  text: string;
  filter: RouteQuery;
  /** The matches by id or key, which are not listed again. */
  exactMatches: readonly EventSummary[];
}

/** Scans payloads from the newest back, and displays matches as they are found. */
export function PayloadSearch({ text, filter, exactMatches }: PayloadSearchProps): JSX.Element {
  const query = { ...filter, payload: text };
  const resumePage = useRef<EventPage>(undefined);
  const isStopRequested = useRef(false);
  const resource = useResource<EventPage>(
    ['payload-search', query],
    async (signal, showPartial) => {
      let page = resumePage.current ?? { events: [] };
      resumePage.current = undefined;
      isStopRequested.current = false;
      for (let stepCount = 0; stepCount < MAX_STEP_COUNT; stepCount++) {
        const limit = MAX_MATCH_COUNT - page.events.length;
        const step = await callApi('GET events', { ...query, cursor: page.next, limit }, { signal });
        showPartial((page = { ...step, events: [...page.events, ...step.events] }));
        if (!page.searchedTo || isStopRequested.current) break;
      }
      return page;
    },
    { ignoresChanges: true, showsEveryPartial: true },
  );
  const { events = [], next, searchedTo } = resource.data ?? {};
  const { isLoading, error } = resource;
  const otherMatches = events.filter(({ id }) => !exactMatches.some((match) => match.id === id));
  const toggleSearch = (): void => {
    isStopRequested.current = isLoading;
    if (isLoading) return;
    resumePage.current = resource.data;
    resource.reload();
  };
  const isComplete = !isLoading && !error && !next;
  const filterText = formatFilter(filter);
  return (
    <section>
      <h2>Payload contains “{text}”</h2>
      <ResourceError resource={resource} />
      <div class="section-heading">
        <p aria-live={isLoading ? 'off' : 'polite'}>
          {isLoading && 'Searching… '}
          Found {formatCount(otherMatches.length, exactMatches.length > 0 ? 'other event' : 'event')}.{' '}
          {searchedTo && (
            <>
              Searched back to <Time at={searchedTo} />; older payloads have not been searched.
            </>
          )}
          {isComplete && `Searched every stored payload${filterText && ` with ${filterText}`}. `}
          {isComplete && events.length + exactMatches.length === 0 && (
            <>
              The search is case-sensitive, and cannot match an erased or pruned payload. <MissingEventHint />
            </>
          )}
          {next && !searchedTo && <a href={createEventsHref(query)}>List all matches</a>}
        </p>
        {searchedTo && <button onClick={toggleSearch}>{isLoading ? 'Stop' : 'Search older events'}</button>}
      </div>
      <EventTable label="Payload matches" events={otherMatches} />
    </section>
  );
}
