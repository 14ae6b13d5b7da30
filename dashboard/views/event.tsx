import type { ComponentChildren, JSX } from 'preact';
import type { EventDetail, Related } from '../../src/webhooks/admin/api-types.js';
import { callApi } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { AuditTable } from '../components/audit-table.js';
import { Badge, EventLink } from '../components/event-table.js';
import { PayloadViewer } from '../components/payload-viewer.js';
import { ResourceStatus } from '../components/resource-status.js';
import { PropertyList, Table } from '../components/table.js';
import { TextViewer } from '../components/text-viewer.js';
import { Time } from '../components/time.js';
import { changeEvent } from '../operations/event-changes.js';
import { createEventsHref } from '../router.js';
import { usePermissions } from '../session.js';
import { useResource } from '../use-resource.js';
import { EventHandlers } from './event-handlers.js';

const UNFINISHED_REFRESH_MS = 1000;
const FINISHED_REFRESH_MS = 15_000;

function EventProperties({ event }: { event: EventDetail }): JSX.Element {
  const { source, tenant, type, orderingKey } = event;
  const renderLink = (text: string | undefined, filter: object): ComponentChildren =>
    text && <a href={createEventsHref({ source, ...filter })}>{text}</a>;
  const renderTime = (at: string | undefined): ComponentChildren => at && <Time at={at} />;
  return (
    <div class="card">
      <PropertyList
        properties={{
          Status: <Badge state={event.status} />,
          'Event id': <span class="identifier">{event.eventId}</span>,
          Type: renderLink(type, { type }),
          Source: renderLink(source, {}),
          Tenant: renderLink(tenant, { tenant }),
          'Ordering key': renderLink(orderingKey, { tenant, orderingKey }),
          Occurred: renderTime(event.occurredAt),
          Received: renderTime(event.receivedAt),
          Finished: renderTime(event.processedAt),
          'Next execution': renderTime(event.dueAt),
          Trace: event.traceId,
        }}
      />
    </div>
  );
}

/** Always the same buttons, above everything whose height depends on the status, so that none ever moves. */
function EventActions({ event }: { event: EventDetail }): JSX.Element {
  const { status, cleared } = event;
  const getDisabledReason = (...statuses: string[]): string | false =>
    cleared ? `The payload was ${cleared}.` : statuses.includes(status) && `The status is ${status}.`;
  return (
    <div class="toolbar">
      <ActionButton
        variant="primary"
        disabledReason={getDisabledReason('succeeded', 'processing')}
        onActivate={() => changeEvent('retry', event)}
      >
        Retry now
      </ActionButton>
      <ActionButton
        variant="danger"
        disabledReason={getDisabledReason('succeeded', 'discarded')}
        onActivate={() => changeEvent('discard', event)}
      >
        Discard
      </ActionButton>
      <ActionButton
        variant="danger"
        disabledReason={cleared === 'erased' && getDisabledReason()}
        onActivate={() => changeEvent('erase', event)}
      >
        Erase
      </ActionButton>
    </div>
  );
}

function EventContent({ event: { id, cleared, headers } }: { event: EventDetail }): JSX.Element {
  if (!usePermissions().readContent) return <p class="muted">Your role cannot read payloads, headers or errors.</p>;
  if (cleared) return <p class="muted">The payload and headers were {cleared}.</p>;
  const headerLines = Object.entries(headers).map(([name, value]) => `${name}: ${String(value)}`);
  return (
    <>
      <PayloadViewer id={id} />
      <details>
        <summary>Headers</summary>
        <TextViewer label="Headers" text={headerLines.join('\n')} />
      </details>
    </>
  );
}

function OrderingKeyEvents({ event, related }: { event: EventDetail; related: Related }): JSX.Element {
  const { source, tenant, orderingKey } = event;
  return (
    <>
      <h2>Events of this ordering key, in execution order</h2>
      <Table
        label="Events of this ordering key"
        rows={related.events}
        getKey={({ id }) => id}
        isCurrent={({ id }) => id === event.id}
        columns={{
          Event: ({ id, eventId }) => <EventLink id={id} eventId={eventId} />,
          Type: ({ type }) => type,
          Occurred: ({ occurredAt }) => occurredAt && <Time at={occurredAt} />,
          Received: ({ receivedAt }) => <Time at={receivedAt} />,
          Status: ({ status }) => <Badge state={status} />,
        }}
      />
      {related.more && (
        <p>
          <a href={createEventsHref({ source, tenant, orderingKey })}>All events of this ordering key</a>
        </p>
      )}
    </>
  );
}

export function EventView({ id }: { id: number }): JSX.Element {
  const canChange = usePermissions().change;
  const resource = useResource(
    ['event', id],
    (signal) =>
      Promise.all([
        callApi('GET events/:id', { id, payload: false }, { signal }),
        callApi('GET events/:id/related', { id }, { signal }),
      ]),
    {
      refreshMs: ([{ status }]) =>
        status === 'pending' || status === 'processing' ? UNFINISHED_REFRESH_MS : FINISHED_REFRESH_MS,
    },
  );
  if (!resource.data) return <ResourceStatus resource={resource} />;
  const [event, related] = resource.data;
  const { error, handlers } = event;
  return (
    <>
      {canChange && <EventActions event={event} />}
      <ResourceStatus resource={resource} />
      <EventProperties event={event} />
      {error && !handlers.some(({ name }) => error.startsWith(`${name}: `)) && <p class="notice error">{error}</p>}
      <h2>Handlers</h2>
      <EventHandlers event={event} matchingNames={related.handlers} />
      <h2>Payload</h2>
      <EventContent event={event} />
      <h2>History</h2>
      <AuditTable entries={event.history} />
      {event.orderingKey && <OrderingKeyEvents event={event} related={related} />}
    </>
  );
}
