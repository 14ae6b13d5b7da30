import type { JSX } from 'preact';
import type { Stats, WebhookStatus } from '../../src/webhooks/admin/api-types.js';
import { callApi } from '../api.js';
import { ActivityChart } from '../components/activity-chart.js';
import { EventTable } from '../components/event-table.js';
import { ResourceStatus } from '../components/resource-status.js';
import { SearchBox } from '../components/search-box.js';
import { readSubmittedForm } from '../components/time-input.js';
import { formatDuration, formatNumber } from '../format.js';
import { createEventsHref, createHref, navigateTo, type RouteQuery } from '../router.js';
import { usePermissions } from '../session.js';
import { useResource } from '../use-resource.js';

const RANGES = ['1h', '6h', '24h', '7d'];
const REFRESH_MS = 10_000;

function StatusTiles({ stats: { counts, capped, oldestWaitingMs } }: { stats: Stats }): JSX.Element {
  const renderTile = (label: string, statuses: WebhookStatus[], note: string, href?: string): JSX.Element => {
    const count = statuses.reduce((sum, status) => sum + counts[status], 0);
    return (
      <a class="card tile" href={href ?? createEventsHref({ status: statuses })}>
        <span>{label}</span>
        <strong class={label === 'Dead' && count > 0 ? 'error' : undefined}>
          {formatNumber(count) + (statuses.some((status) => capped.includes(status)) ? '+' : '')}
        </strong>
        <span class="muted">{note}</span>
      </a>
    );
  };
  const backlogNote = counts.pending + counts.processing > 0 ? `oldest ${formatDuration(oldestWaitingMs)}` : 'empty';
  return (
    <div class="tiles">
      {renderTile('Backlog', ['pending', 'processing'], backlogNote)}
      {renderTile('Dead', ['dead'], 'no automatic retry', usePermissions().readContent ? '#/dead' : undefined)}
      {renderTile('Unhandled', ['unhandled'], 'no matching handler')}
      {renderTile('Succeeded', ['succeeded'], 'of all stored events')}
    </div>
  );
}

export function OverviewView({ query: { range = '1h' } }: { query: RouteQuery }): JSX.Element {
  const resource = useResource(
    ['overview', range],
    (signal) =>
      Promise.all([callApi('GET activity', { range }, { signal }), callApi('GET events', { limit: 5 }, { signal })]),
    { refreshMs: REFRESH_MS, keepsPreviousData: true },
  );
  const [activity, latest] = resource.data ?? [];
  const submitSearch = (event: Event): void =>
    navigateTo(createEventsHref({ search: readSubmittedForm(event).search!.trim() }));
  return (
    <>
      <ResourceStatus resource={resource} />
      <form role="search" onSubmit={submitSearch}>
        <SearchBox />
      </form>
      {activity && latest && (
        <>
          <StatusTiles stats={activity.stats} />
          <div class="section-heading">
            <h2>Activity</h2>
            <nav class="tabs" aria-label="Time range">
              {RANGES.map((name) => (
                <a href={createHref('/', { range: name })} aria-current={name === range || undefined}>
                  {name}
                </a>
              ))}
            </nav>
          </div>
          {activity.partial && <p class="notice warning">The chart omits the latest events. Select a shorter range.</p>}
          <ActivityChart activity={activity} />
          <h2>Latest events</h2>
          <EventTable label="Latest events" events={latest.events} emptyText="No event has been received yet." />
        </>
      )}
    </>
  );
}
