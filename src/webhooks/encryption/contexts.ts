// A context is the additional authenticated data of a ciphertext, which binds it to its row and column.

/** The unique key of an event, since its row id is unknown before the insert. Index keys never hold a NUL. */
export interface RowKey {
  source: string;
  tenant: string;
  event_id: string;
  id_scope: string;
}

/** `events` and `conflicts` denote the content of that table's row. */
export type EncryptedColumn = 'events' | 'conflicts' | 'progress' | 'last_error';

export const getRowContext = (column: EncryptedColumn, row: RowKey): string =>
  `${column}\0${row.source}\0${row.tenant}\0${row.event_id}\0${row.id_scope}`;

export const getQuarantineContext = (requestKey: string): string => `quarantine\0${requestKey}`;

export const getRejectionContext = (source: string, reason: string): string => `refusals\0${source}\0${reason}`;

export const getAuditContext = (changeKey: string): string => `audit\0${changeKey}`;

export const getPollContext = ({ source, tenant = '' }: { source: string; tenant?: string }): string =>
  `poll\0${source}\0${tenant}`;
