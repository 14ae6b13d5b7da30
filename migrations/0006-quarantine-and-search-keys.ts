import type { Migration, TableSpec } from '../src/webhooks/store/schema.js';

/** docs/storage.md describes each table and column. */
const tables: TableSpec[] = [
  {
    name: 'webhook_quarantine',
    columns: (type) => [
      `id ${type.serialKey}`,
      `request_key ${type.label(36)} NOT NULL`,
      `source ${type.label(64)} NOT NULL`,
      `tenant ${type.label(191)} NOT NULL`,
      `reason ${type.label(16)} NOT NULL`,
      `received_at ${type.time} NOT NULL`,
      'byte_count INTEGER NOT NULL',
      'is_encrypted SMALLINT NOT NULL',
    ],
    indexes: { source: { on: 'source, id' }, received: { on: 'received_at' } },
  },
  {
    name: 'webhook_quarantine_chunks',
    columns: (type) => [
      `request_key ${type.label(36)} NOT NULL`,
      'ordinal INTEGER NOT NULL',
      `bytes ${type.bytes} NOT NULL`,
      'PRIMARY KEY (request_key, ordinal)',
    ],
  },
  {
    // One row. Its lock serializes the writers, which enforces `quarantine.maxBytes` across processes.
    name: 'webhook_quarantine_usage',
    columns: () => ['id SMALLINT NOT NULL PRIMARY KEY', 'byte_count BIGINT NOT NULL', 'revision BIGINT NOT NULL'],
  },
  {
    name: 'webhook_search_keys',
    columns: (type) => [
      'event BIGINT NOT NULL',
      `digest ${type.label(22)} NOT NULL`,
      `received_at ${type.time} NOT NULL`,
      'PRIMARY KEY (event, digest)',
    ],
    indexes: { digest: { on: 'digest, received_at, event' } },
  },
];

export const quarantineAndSearchKeys: Migration = {
  version: 6,
  statements: (createTable, { addColumn }) => [
    ...tables.flatMap(createTable),
    addColumn('webhook_events', 'search_digests', (type) => type.text),
    addColumn('webhook_conflicts', 'search_digests', (type) => type.text),
    // A ciphertext does not fit `last_error`, whose type cannot change while an app's view selects it.
    addColumn('webhook_events', 'encrypted_error', (type) => type.text),
  ],
};
