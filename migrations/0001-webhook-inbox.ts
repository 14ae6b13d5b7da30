import type { Migration, TableSpec } from '../src/webhooks/store/schema.js';

/** docs/storage.md says what each table and column is for. */
const tables: TableSpec[] = [
  {
    name: 'webhook_events',
    columns: (type) => [
      `id ${type.serialKey}`,
      `source ${type.label(64)} NOT NULL`,
      `tenant ${type.label(191)} NOT NULL`,
      `event_id ${type.label(191)} NOT NULL`,
      `id_scope ${type.label(191)} NOT NULL`,
      `type ${type.label(191)} NOT NULL`,
      `ordering_key ${type.label(191)}`,
      `status ${type.oneOf(['pending', 'processing', 'succeeded', 'unhandled', 'dead', 'discarded'])} NOT NULL`,
      `occurred_at ${type.time}`,
      `received_at ${type.time} NOT NULL`,
      `processed_at ${type.time}`,
      `due_at ${type.time}`,
      // Null unless the event waits for a retry, so that most events never move in its index.
      `delayed_since ${type.time} GENERATED ALWAYS AS (CASE WHEN status = 'pending' AND due_at <> received_at THEN received_at END) STORED`,
      `turn_at ${type.time}`,
      `key_hash ${type.label(22)}`,
      `ready_key ${type.label(22)}`,
      `held_key ${type.label(22)}`,
      'lease BIGINT NOT NULL DEFAULT 0',
      'suspect SMALLINT NOT NULL DEFAULT 0',
      'runs INTEGER NOT NULL DEFAULT 0',
      'retries INTEGER NOT NULL DEFAULT 0',
      'replays INTEGER NOT NULL DEFAULT 0',
      `replay_handler ${type.label(191)}`,
      `last_error ${type.label(191)}`,
      `progress ${type.text}`,
      `commits ${type.text}`,
      'cleared SMALLINT NOT NULL DEFAULT 0',
      'chunks INTEGER NOT NULL DEFAULT 0',
      `envelope ${type.text}`,
      `payload ${type.text}`,
      `body ${type.bytes}`,
    ],
    indexes: {
      identity: { on: 'event_id, source, tenant, id_scope', unique: true },
      held: { on: 'held_key', unique: true, sparse: 'held_key' },
      ready: { on: 'ready_key, turn_at, id', sparse: 'ready_key' },
      status: { on: 'status, due_at, cleared, received_at, id' },
      delayed: { on: 'delayed_since, id', sparse: 'delayed_since' },
      received: { on: 'received_at, id' },
      source: { on: 'source, received_at, id' },
      tenant: { on: 'tenant, received_at, id' },
      type: { on: 'type, received_at, id' },
      key: { on: 'ordering_key, received_at, id', sparse: 'ordering_key' },
    },
  },
  {
    name: 'webhook_chunks',
    columns: (type) => [
      'event BIGINT NOT NULL',
      'ordinal INTEGER NOT NULL',
      `part ${type.label(16)} NOT NULL`,
      `bytes ${type.bytes} NOT NULL`,
      'PRIMARY KEY (event, ordinal)',
    ],
  },
  {
    name: 'webhook_leases',
    columns: (type) => ['lease BIGINT NOT NULL PRIMARY KEY', `expires_at ${type.time} NOT NULL`],
  },
  {
    name: 'webhook_marks',
    columns: (type) => [`mark ${type.label(22)} NOT NULL PRIMARY KEY`, 'newest_ms BIGINT NOT NULL'],
  },
  {
    name: 'webhook_bindings',
    columns: (type) => [
      `name ${type.label(22)} NOT NULL PRIMARY KEY`,
      `bound_to ${type.text} NOT NULL`,
      `bound_at ${type.time} NOT NULL`,
    ],
    indexes: { age: { on: 'bound_at' } },
  },
  {
    name: 'webhook_state',
    columns: (type) => [
      `name ${type.label(300)} NOT NULL PRIMARY KEY`,
      `content ${type.text} NOT NULL`,
      'lease BIGINT NOT NULL DEFAULT 0',
      `due_at ${type.time} NOT NULL`,
    ],
  },
  {
    name: 'webhook_activity',
    columns: (type) => [
      'minutes SMALLINT NOT NULL',
      'epoch_minute INTEGER NOT NULL',
      `source ${type.label(64)} NOT NULL`,
      `metric ${type.label(16)} NOT NULL`,
      'amount BIGINT NOT NULL',
      'PRIMARY KEY (minutes, epoch_minute, source, metric)',
    ],
  },
  {
    name: 'webhook_refusals',
    columns: (type) => [
      `id ${type.serialKey}`,
      `refused_at ${type.time} NOT NULL`,
      `source ${type.label(64)} NOT NULL`,
      `reason ${type.label(16)} NOT NULL`,
      `detail ${type.text} NOT NULL`,
      'amount INTEGER NOT NULL',
    ],
  },
];

export const webhookInbox: Migration = {
  version: 1,
  statements: (createTable) => tables.flatMap(createTable),
};
