/** SQL text with `?` for each value. Untrusted strings are always passed as values. */
export class Sql {
  constructor(
    readonly text: string,
    readonly values: readonly unknown[] = [],
  ) {}
}

/** SQL without values, whose result is not read. */
export class Command extends Sql {}

function append(values: unknown[], value: unknown): string {
  if (value instanceof Sql) {
    for (const inner of value.values) values.push(inner);
    return value.text;
  }
  // As literals, these need no serialization by the driver and no type inference by PostgreSQL.
  if (value === null || value === undefined) return 'NULL';
  if (Number.isSafeInteger(value)) return String(value as number);
  values.push(value);
  return '?';
}

export function sql(strings: TemplateStringsArray, ...parts: unknown[]): Sql {
  const values: unknown[] = [];
  let text = strings[0] ?? '';
  for (let index = 0; index < parts.length; index++) text += append(values, parts[index]) + strings[index + 1];
  return new Sql(text, values);
}

export function list(parts: readonly unknown[], separator = ','): Sql {
  const values: unknown[] = [];
  return new Sql(parts.map((part) => append(values, part)).join(separator), values);
}

export const NOTHING = new Sql('');

/**
 * A condition that no planner can use an index for. Statistics lag behind a queue, and a planner that estimates
 * that few rows are pending would otherwise scan the whole backlog rather than look up the listed ids.
 */
export function unindexed(condition: Sql): Sql {
  return sql`CASE WHEN ${condition} THEN 1 ELSE 0 END = 1`;
}

export interface Result<Row = unknown> {
  rows: Row[];
  affected: number;
  /** MySQL alone: the first id that the statement generated. */
  insertId?: number;
}

export type Send = (statement: Sql) => Promise<Result>;

/** The last write of a transaction, which commits only if `statement` changes exactly `rowCount` rows. */
export interface Fence {
  statement: Sql;
  rowCount: number;
  /** `statement` with `$1`, `$2` and so on in place of `values`. Its text is the same for every transaction. */
  template?: { statement: Sql; values: readonly number[] };
}
