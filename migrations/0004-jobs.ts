import type { Migration, TableSpec } from '../src/webhooks/store/schema.js';

/** docs/storage.md describes each table and column. */
const tables: TableSpec[] = [
  {
    name: 'webhook_jobs',
    columns: (type) => [
      'event BIGINT NOT NULL',
      'ordinal SMALLINT NOT NULL',
      `handler ${type.label(191)} NOT NULL`,
      `lane ${type.label(22)} NOT NULL`,
      `plan ${type.label(11)} NOT NULL`,
      `state ${type.oneOf(['ready', 'queued', 'blocked', 'delayed', 'running', 'cancelled', 'parked', 'dead'])} NOT NULL`,
      `list_key ${type.label(34)}`,
      'sort_key BIGINT NOT NULL',
      `received_at ${type.time} NOT NULL`,
      `due_at ${type.time}`,
      `key_hash ${type.label(22)}`,
      `queued_key ${type.label(22)}`,
      `held_key ${type.label(22)}`,
      `chain_key ${type.label(22)}`,
      'has_key_functions SMALLINT NOT NULL',
      `concurrency_key ${type.label(22)}`,
      `throttle_key ${type.label(22)}`,
      'lease BIGINT NOT NULL',
      'claims INTEGER NOT NULL',
      'committed SMALLINT NOT NULL',
      'crashes SMALLINT NOT NULL',
      'probe SMALLINT NOT NULL DEFAULT 0',
      'batch_limit INTEGER NOT NULL',
      'bytes INTEGER NOT NULL',
      'PRIMARY KEY (event, ordinal)',
    ],
    indexes: {
      list: { on: 'list_key, sort_key, event', sparse: 'list_key' },
      queued: { on: 'queued_key, sort_key, event', sparse: 'queued_key' },
      held: { on: 'held_key', unique: true, sparse: 'held_key' },
      chain: { on: 'chain_key, sort_key, event', sparse: 'chain_key' },
      state: { on: 'state, due_at' },
    },
  },
  {
    name: 'webhook_permits',
    columns: (type) => [
      `limit_key ${type.label(22)} NOT NULL`,
      'slot INTEGER NOT NULL',
      'event BIGINT NOT NULL',
      'ordinal SMALLINT NOT NULL',
      'lease BIGINT NOT NULL',
      `expires_at ${type.time}`,
      'PRIMARY KEY (limit_key, slot)',
    ],
  },
  {
    name: 'webhook_versions',
    columns: (type) => [
      `id ${type.label(22)} NOT NULL PRIMARY KEY`,
      `worker_group ${type.label(64)} NOT NULL`,
      `handlers ${type.text} NOT NULL`,
      `created_at ${type.time} NOT NULL`,
      `live_since ${type.time} NOT NULL`,
      `seen_at ${type.time} NOT NULL`,
    ],
  },
  {
    name: 'webhook_workers',
    columns: (type) => [
      `id ${type.label(36)} NOT NULL PRIMARY KEY`,
      `version ${type.label(22)} NOT NULL`,
      `process_name ${type.label(191)} NOT NULL`,
      `expires_at ${type.time} NOT NULL`,
    ],
  },
];

/** Rewrites no event: workers create the jobs of unfinished format-1 events in the background. */
export const jobs: Migration = {
  version: 4,
  statements: (createTable, { addColumn }) => [
    ...tables.flatMap(createTable),
    addColumn('webhook_events', 'revision', () => 'BIGINT NOT NULL DEFAULT 0'),
  ],
};
