import type { JSX } from 'preact';
import type { ApiResponse } from '../api.js';
import { formatFilter, formatNumber } from '../format.js';
import { Badge } from './event-table.js';
import { Table } from './table.js';
import { Time } from './time.js';

export function AuditTable({ entries }: Pick<ApiResponse<'GET audit'>, 'entries'>): JSX.Element {
  return (
    <Table
      label="Changes"
      rows={entries}
      getKey={({ id }) => id}
      emptyText="No change is recorded."
      columns={{
        Time: ({ at }) => <Time at={at} />,
        Actor: ({ actor }) => actor,
        Action: ({ action }) => action,
        Filter: ({ filter, tenant }) => formatFilter({ tenant, ...filter }),
        Count: ({ count }) => count !== undefined && formatNumber(count),
        State: ({ state }) => <Badge state={state} />,
      }}
    />
  );
}
