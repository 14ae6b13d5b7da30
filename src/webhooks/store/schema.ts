import type { Send } from '../database/sql.js';

/** How one dialect spells the column types that the migrations use. */
export interface ColumnTypes {
  serialKey: string;
  /** Short text that is compared byte for byte. */
  label: (length: number) => string;
  oneOf: (values: readonly string[]) => string;
  time: string;
  text: string;
  bytes: string;
}

export interface IndexSpec {
  on: string;
  unique?: boolean;
  /** Leaves out the rows where this column is null, where the dialect can. */
  sparse?: string;
}

export interface TableSpec {
  name: string;
  columns: (type: ColumnTypes) => string[];
  indexes?: Record<string, IndexSpec>;
}

/** A change to a table that running processes write to. */
export interface SchemaChange {
  /** What `migrate --print` emits. */
  script: string;
  /** Replaces `script` where a live connection can do better, such as building an index concurrently. */
  apply?: (send: Send) => Promise<unknown>;
}

/** `table` is the full name, such as `webhook_events`. */
export interface TableAlterations {
  /** The column must be nullable or have a constant default, so that older processes' inserts still succeed. */
  addColumn: (table: string, column: string, definition: (type: ColumnTypes) => string) => SchemaChange;
  /** The index is named `<table>_<index>`. */
  addIndex: (table: string, index: string, spec: IndexSpec) => SchemaChange;
}

export interface Migration {
  version: number;
  /** Each must be idempotent, since an interrupted migration is not rolled back and runs again from its start. */
  statements: (createTable: (table: TableSpec) => string[], alter: TableAlterations) => (string | SchemaChange)[];
}

/** For the dialects that have partial indexes. */
export function buildCreateIndex(name: string, table: string, spec: IndexSpec, keyword = 'INDEX'): string {
  const filter = spec.sparse ? ` WHERE ${spec.sparse} IS NOT NULL` : '';
  return `CREATE ${spec.unique ? 'UNIQUE ' : ''}${keyword} IF NOT EXISTS ${name} ON ${table} (${spec.on})${filter}`;
}

/** For the dialects that create each index with a separate statement. */
export function createTableThenIndexes(table: TableSpec, qualifiedName: string, types: ColumnTypes): string[] {
  const indexes = Object.entries(table.indexes ?? {}).map(([name, spec]) =>
    buildCreateIndex(`${table.name}_${name}`, qualifiedName, spec),
  );
  return [`CREATE TABLE IF NOT EXISTS ${qualifiedName} (\n  ${table.columns(types).join(',\n  ')}\n)`, ...indexes];
}
