import type { Migration, TableSpec } from '../src/webhooks/store/schema.js';

const conflictTable: TableSpec = {
  name: 'webhook_conflicts',
  columns: (type) => [
    `id ${type.serialKey}`,
    'original_event BIGINT NOT NULL',
    `content_hash ${type.label(22)} NOT NULL`,
    // Unique for an event, which enforces the limit across processes. Null once accepted or pruned.
    'slot SMALLINT',
    'accepted_event BIGINT',
    `source ${type.label(64)} NOT NULL`,
    `tenant ${type.label(191)} NOT NULL`,
    `event_id ${type.label(191)} NOT NULL`,
    `id_scope ${type.label(191)} NOT NULL`,
    `type ${type.label(191)} NOT NULL`,
    `ordering_key ${type.label(191)}`,
    `key_hash ${type.label(22)}`,
    'event_rank SMALLINT NOT NULL',
    `occurred_at ${type.time}`,
    `received_at ${type.time} NOT NULL`,
    'content_bytes INTEGER NOT NULL',
    'chunks INTEGER NOT NULL',
    `envelope ${type.text}`,
    `payload ${type.text}`,
    `body ${type.bytes}`,
  ],
  indexes: {
    content: { on: 'original_event, content_hash', unique: true },
    slot: { on: 'original_event, slot', unique: true },
    received: { on: 'received_at' },
  },
};

export const conflicts: Migration = {
  version: 2,
  statements: (createTable, alter) => [
    ...createTable(conflictTable),
    alter.addColumn('webhook_events', 'content_hash', (type) => type.label(22)),
  ],
};
