import type { JSX } from 'preact';
import type { EventSummary } from '../../src/webhooks/admin/api-types.js';
import { formatSource } from '../format.js';
import { Table } from './table.js';
import { Time } from './time.js';

export function Badge({ state }: { state: string }): JSX.Element {
  return (
    <span class="badge" data-state={state}>
      {state}
    </span>
  );
}

export function EventLink({ id, eventId }: { id: number; eventId?: string }): JSX.Element {
  return (
    <a class="identifier" href={`#/events/${id}`}>
      {eventId ?? `event ${id}`}
    </a>
  );
}

interface EventTableProps {
  label: string;
  events: readonly EventSummary[];
  emptyText?: string;
}

export function EventTable({ label, events, emptyText }: EventTableProps): JSX.Element {
  return (
    <Table
      label={label}
      rows={events}
      getKey={({ id }) => id}
      emptyText={emptyText}
      columns={{
        Event: ({ id, eventId }) => <EventLink id={id} eventId={eventId} />,
        Type: ({ type }) => type,
        Source: formatSource,
        Received: ({ receivedAt }) => <Time at={receivedAt} />,
        Status: ({ status, error }) => (
          <>
            <Badge state={status} /> {error && <span class="error-text clamped">{error}</span>}
          </>
        ),
      }}
    />
  );
}
