import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { ErrorGroups } from '../../src/webhooks/admin/api-types.js';
import { iterateSteps } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { EventLink } from '../components/event-table.js';
import { ResourceStatus } from '../components/resource-status.js';
import { Table } from '../components/table.js';
import { Time } from '../components/time.js';
import { formatCount, formatNumber } from '../format.js';
import { changeMatchingEvents } from '../operations/event-changes.js';
import { createEventsHref } from '../router.js';
import { usePermissions } from '../session.js';
import { useResource } from '../use-resource.js';

type ErrorGroup = ErrorGroups['groups'][number];
type GroupedEvents = ErrorGroups & { eventCount: number };

/** Grouping reads each event, so it continues past this count only on request. */
const DEFAULT_MAX_EVENT_COUNT = 20_000;
const MAX_DISPLAYED_GROUPS = 100;

async function loadGroups(
  maxEventCount: number,
  signal: AbortSignal,
  showPartial: (result: GroupedEvents) => void,
): Promise<GroupedEvents> {
  const groupsByError = new Map<string, ErrorGroup>();
  let result: GroupedEvents = { groups: [], eventCount: 0 };
  for await (const { groups, next } of iterateSteps('GET errors', {}, signal)) {
    let { eventCount } = result;
    for (const group of groups) {
      const newerGroup = groupsByError.get(group.error);
      groupsByError.set(group.error, newerGroup ? { ...newerGroup, count: newerGroup.count + group.count } : group);
      eventCount += group.count;
    }
    result = { groups: [...groupsByError.values()].sort((left, right) => right.count - left.count), eventCount, next };
    showPartial(result);
    if (eventCount >= maxEventCount) break;
  }
  return result;
}

function GroupActions({ error }: { error: string }): JSX.Element {
  const changeGroup = (action: 'retry' | 'discard'): void =>
    changeMatchingEvents(action, { status: 'dead', error }, `Dead events with the error “${error}”`);
  return (
    <div class="toolbar">
      <ActionButton onActivate={() => changeGroup('retry')}>Retry</ActionButton>
      <ActionButton variant="danger" onActivate={() => changeGroup('discard')}>
        Discard
      </ActionButton>
    </div>
  );
}

export function DeadEventsView(): JSX.Element {
  const canChange = usePermissions().change;
  const [maxEventCount, setMaxEventCount] = useState(DEFAULT_MAX_EVENT_COUNT);
  const resource = useResource<GroupedEvents>(['errors', maxEventCount], (...args) =>
    loadGroups(maxEventCount, ...args),
  );
  if (!resource.data) return <ResourceStatus resource={resource} />;
  const { groups, eventCount, next } = resource.data;
  return (
    <>
      <ResourceStatus resource={resource} />
      <div class="section-heading">
        <p>
          {next && 'The newest '}
          {formatCount(eventCount)}, grouped by error.
          {groups.length > MAX_DISPLAYED_GROUPS &&
            ` These are the ${MAX_DISPLAYED_GROUPS} largest of ${formatNumber(groups.length)} groups.`}
        </p>
        <div class="toolbar">
          {next && !resource.isLoading && <button onClick={() => setMaxEventCount(Infinity)}>Group all events</button>}
          {canChange && (
            <ActionButton
              disabledReason={eventCount === 0 && 'No event is dead.'}
              onActivate={() => changeMatchingEvents('retry', { status: 'dead' }, 'All dead events')}
            >
              Retry all
            </ActionButton>
          )}
        </div>
      </div>
      <Table
        label="Dead events by error"
        rows={groups.slice(0, MAX_DISPLAYED_GROUPS)}
        getKey={({ error }) => error}
        emptyText="No event is dead."
        columns={{
          Error: ({ error, latest }) => (
            <>
              <a href={createEventsHref({ status: 'dead', error })}>{error}</a>
              {latest.error !== error && <span class="muted clamped">Latest: {latest.error}</span>}
            </>
          ),
          Events: ({ count }) => formatNumber(count),
          Latest: ({ latest }) => <EventLink id={latest.id} eventId={latest.eventId} />,
          Received: ({ latest }) => <Time at={latest.receivedAt} />,
          Actions: canChange && (({ error }) => <GroupActions error={error} />),
        }}
      />
    </>
  );
}
