import { list, sql, Sql } from '../sql.js';
import type { ColumnValues } from './dialect.js';

const TYPE_NAMES = { key: 'text', integer: 'bigint', time: 'timestamptz', text: 'text', bytes: 'bytea' };

/**
 * A SELECT of the rows, whose size does not depend on their count. The server parses, plans and initializes each row
 * of a VALUES list.
 */
export function buildRowSelect(columns: readonly ColumnValues[]): Sql {
  const arrays: Sql[] = [];
  const addArray = (values: readonly unknown[], typeName: string): Sql =>
    sql`element_${arrays.push(sql`${values}::${new Sql(typeName)}[]`) - 1}`;

  /** An array literal would escape each value, so these are sent in one binary parameter. */
  const selectSlice = (values: readonly (string | Buffer | null)[]): Sql => {
    const buffers = values.map((value) => (typeof value === 'string' ? Buffer.from(value) : value));
    let end = 1;
    const starts = buffers.map((buffer) => buffer && (end += buffer.length) - buffer.length);
    const lengths = buffers.map((buffer) => buffer && buffer.length);
    const bytes = Buffer.concat(buffers.filter((buffer) => buffer !== null));
    return sql`substr(${bytes}::bytea, ${addArray(starts, 'integer')}, ${addArray(lengths, 'integer')})`;
  };

  const selectValue = ({ type, values }: ColumnValues): Sql => {
    const [first] = values;
    if (values.every((value) => value === first)) return sql`${first}::${new Sql(TYPE_NAMES[type])}`;
    if (type === 'bytes') return selectSlice(values as (Buffer | null)[]);
    if (type === 'text') return sql`convert_from(${selectSlice(values as (string | null)[])}, 'UTF8')`;
    return addArray(values, TYPE_NAMES[type]);
  };

  // The server reads 'now' as the start of the transaction. The column would round it, possibly into the future.
  const selected = columns.map((column) =>
    column.type === 'time' ? sql`date_trunc('milliseconds', ${selectValue(column)})` : selectValue(column),
  );
  if (arrays.length === 0) return sql`SELECT ${list(selected)}`;
  const names = arrays.map((_array, index) => sql`element_${index}`);
  return sql`SELECT ${list(selected)} FROM unnest(${list(arrays)}) elements (${list(names)})`;
}
