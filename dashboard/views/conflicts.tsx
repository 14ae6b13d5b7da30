import type { JSX } from 'preact';
import { callApi } from '../api.js';
import { Badge, EventLink } from '../components/event-table.js';
import { ForwardPager } from '../components/pager.js';
import { ResourceStatus } from '../components/resource-status.js';
import { Table } from '../components/table.js';
import { Time } from '../components/time.js';
import { formatSource } from '../format.js';
import { createHref, type RouteQuery } from '../router.js';
import { useResource } from '../use-resource.js';

export function ConflictsView({ query }: { query: RouteQuery }): JSX.Element {
  const resource = useResource(['conflicts', query], (signal) => callApi('GET conflicts', query, { signal }), {
    keepsPreviousData: true,
  });
  const showsAccepted = query.accepted === 'true';
  return (
    <>
      <ResourceStatus resource={resource} />
      <div class="section-heading">
        <p class="muted">
          Verified deliveries that have the id of a stored event and different content. They run only if accepted.
        </p>
        <nav class="tabs" aria-label="Conflict status">
          <a href="#/conflicts" aria-current={!showsAccepted || undefined}>
            Open
          </a>
          <a href={createHref('/conflicts', { accepted: true })} aria-current={showsAccepted || undefined}>
            Accepted
          </a>
        </nav>
      </div>
      {resource.data && (
        <ForwardPager path="/conflicts" query={query} next={resource.data.next}>
          <Table
            label="Conflicts"
            rows={resource.data.conflicts}
            getKey={({ id }) => id}
            emptyText={`There is no ${showsAccepted ? 'accepted' : 'open'} conflict.`}
            columns={{
              Conflict: ({ id }) => <a href={`#/conflicts/${id}`}>Conflict {id}</a>,
              Original: ({ originalId, eventId }) => <EventLink id={originalId} eventId={eventId} />,
              Type: ({ type }) => type,
              Source: formatSource,
              Received: ({ receivedAt }) => <Time at={receivedAt} />,
              Status: ({ status }) => <Badge state={status} />,
            }}
          />
        </ForwardPager>
      )}
    </>
  );
}
