import type { ComponentChildren, JSX } from 'preact';

export type Columns<Row> = Record<string, ((row: Row) => ComponentChildren) | false>;

interface TableProps<Row> {
  label: string;
  rows: readonly Row[];
  /** By header. A column that is `false` is omitted. */
  columns: Columns<Row>;
  /** Keeps a row's elements, and so the focus, with that row when a refresh reorders the rows. */
  getKey: (row: Row) => unknown;
  emptyText?: string;
  isCurrent?: (row: Row) => boolean;
}

/** On a narrow screen each row becomes a card, and each cell shows its column's header. */
export function Table<Row>({ label, rows, columns, getKey, emptyText, isCurrent }: TableProps<Row>): JSX.Element {
  if (rows.length === 0) return <>{emptyText && <p class="card muted">{emptyText}</p>}</>;
  const entries = Object.entries(columns).flatMap(([header, render]) => (render ? [{ header, render }] : []));
  return (
    <table aria-label={label}>
      <thead>
        <tr>
          {entries.map(({ header }) => (
            <th scope="col">{header}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={String(getKey(row))} aria-current={isCurrent?.(row) || undefined}>
            {entries.map(({ header, render }) => (
              <td data-header={header}>
                <div>{render(row)}</div>
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** Omits the entries that have no value. */
export function PropertyList({ properties }: { properties: Record<string, ComponentChildren> }): JSX.Element {
  return (
    <dl>
      {Object.entries(properties).map(
        ([name, value]) =>
          value && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}
