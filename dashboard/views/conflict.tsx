import type { JSX } from 'preact';
import { useMemo } from 'preact/hooks';
import { callApi, sendChange, type ApiResponse } from '../api.js';
import { ActionButton } from '../components/action-button.js';
import { Badge, EventLink } from '../components/event-table.js';
import { ResourceError, ResourceStatus } from '../components/resource-status.js';
import { PropertyList, Table } from '../components/table.js';
import { TextViewer } from '../components/text-viewer.js';
import { Time } from '../components/time.js';
import { formatSource } from '../format.js';
import { findDifferences, indentJson } from '../json-text.js';
import { monitorOutcome } from '../operations/event-changes.js';
import { startConfirmedOperation } from '../operations/operation-store.js';
import { usePermissions } from '../session.js';
import { useResource } from '../use-resource.js';

type Conflict = ApiResponse<'GET conflicts/:id'>;

const MAX_DIFFERENCE_COUNT = 200;
const MAX_VALUE_LENGTH = 500;
const MAX_PAYLOAD_LENGTH = 64_000;

function formatJson(value: unknown, maxLength: number): string {
  const text = JSON.stringify(value) ?? '(absent)';
  return text.length > maxLength ? `${text.slice(0, maxLength)}…` : text;
}

function acceptConflict({ id, eventId }: Conflict): void {
  const confirmation = {
    title: `Accept this delivery of ${eventId}?`,
    paragraphs: ['It is stored as a separate event. Its handlers run in addition to those of the original event.'],
    confirmLabel: 'Accept',
  };
  startConfirmedOperation(`Accept: conflict ${id}`, confirmation, async (context) => {
    const accepted = await sendChange('POST conflicts/:id/accept', { id });
    return monitorOutcome(`Stored as event ${accepted.id}.`, context, async () => {
      const { status } = await callApi('GET events/:id', { id: accepted.id, payload: false }, context);
      return { [status]: 1 };
    });
  });
}

function Comparison({ conflict: { originalId, payload } }: { conflict: Conflict }): JSX.Element {
  const resource = useResource(
    ['original', originalId],
    (signal) => callApi('GET events/:id', { id: originalId }, { signal }),
    { ignoresChanges: true },
  );
  const original = resource.data;
  const differences = useMemo(
    () => (original ? findDifferences(original.payload, payload).take(MAX_DIFFERENCE_COUNT).toArray() : []),
    [original, payload],
  );
  if (!original) return resource.error ? <ResourceError resource={resource} /> : <p class="muted">Loading…</p>;
  if (original.cleared) return <p class="muted">The payload of the original event was {original.cleared}.</p>;
  return (
    <>
      <Table
        label="Differences"
        rows={differences}
        getKey={({ path }) => path}
        emptyText="The displayed payloads are equal. They differ in a masked field, or the type differs."
        columns={{
          Field: ({ path }) => <span class="identifier">{path}</span>,
          Original: ({ left }) => <span class="identifier">{formatJson(left, MAX_VALUE_LENGTH)}</span>,
          Conflict: ({ right }) => <span class="identifier">{formatJson(right, MAX_VALUE_LENGTH)}</span>,
        }}
      />
      {differences.length === MAX_DIFFERENCE_COUNT && <p>These are the first {MAX_DIFFERENCE_COUNT} differences.</p>}
    </>
  );
}

export function ConflictView({ id }: { id: number }): JSX.Element {
  const permissions = usePermissions();
  const resource = useResource(['conflict', id], (signal) => callApi('GET conflicts/:id', { id }, { signal }));
  const conflict = resource.data;
  if (!conflict) return <ResourceStatus resource={resource} />;
  const { status, originalId, acceptedId, eventId, type, receivedAt, payload } = conflict;
  return (
    <>
      {permissions.change && (
        <div class="toolbar">
          <ActionButton
            variant="primary"
            disabledReason={status !== 'open' && `The conflict is ${status}.`}
            onActivate={() => acceptConflict(conflict)}
          >
            Accept
          </ActionButton>
        </div>
      )}
      <ResourceStatus resource={resource} />
      <div class="card">
        <PropertyList
          properties={{
            Status: <Badge state={status} />,
            'Original event': <EventLink id={originalId} eventId={eventId} />,
            'Accepted as': acceptedId && <EventLink id={acceptedId} />,
            Type: type,
            Source: formatSource(conflict),
            Received: <Time at={receivedAt} />,
          }}
        />
      </div>
      {!permissions.readContent && <p class="muted">Your role cannot read payloads.</p>}
      {payload !== undefined && (
        <>
          <h2>Differences from the original event</h2>
          <Comparison conflict={conflict} />
          <h2>Payload</h2>
          <TextViewer label="Payload" text={indentJson(formatJson(payload, MAX_PAYLOAD_LENGTH))} />
        </>
      )}
    </>
  );
}
