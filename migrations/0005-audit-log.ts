import type { Migration, TableSpec } from '../src/webhooks/store/schema.js';

const tables: TableSpec[] = [
  {
    name: 'webhook_audit',
    columns: (type) => [
      `id ${type.serialKey}`,
      `started_at ${type.time} NOT NULL`,
      `completed_at ${type.time}`,
      `actor ${type.label(191)} NOT NULL`,
      `action ${type.label(32)} NOT NULL`,
      `tenant ${type.label(191)} NOT NULL`,
      `filter_json ${type.text} NOT NULL`,
      `state ${type.label(16)} NOT NULL`,
      'amount BIGINT',
      // A digest of the idempotency key, or a random value.
      `change_key ${type.label(22)} NOT NULL`,
      `fingerprint ${type.label(22)} NOT NULL`,
      // The cursor of the latest step, and that step's result.
      `step_cursor ${type.label(191)} NOT NULL`,
      `step_result ${type.text}`,
    ],
    indexes: { change: { on: 'change_key', unique: true }, tenant: { on: 'tenant, id' } },
  },
  {
    name: 'webhook_audit_events',
    columns: (type) => [
      'entry BIGINT NOT NULL',
      'event BIGINT NOT NULL',
      // Under a precondition, the number of the event's earlier changes. Of two concurrent changes, one gets the row.
      'revision INTEGER',
      `changed_at ${type.time} NOT NULL`,
      'PRIMARY KEY (entry, event)',
    ],
    indexes: { revision: { on: 'event, revision', unique: true } },
  },
  {
    name: 'webhook_dry_runs',
    columns: (type) => [
      `name ${type.label(22)} NOT NULL PRIMARY KEY`,
      'amount BIGINT NOT NULL',
      `counted_at ${type.time} NOT NULL`,
    ],
    indexes: { counted: { on: 'counted_at' } },
  },
];

/** Adds the audit log, and the tenant and first time of rejections. */
export const auditLog: Migration = {
  version: 5,
  statements: (createTable, { addColumn }) => [
    ...tables.flatMap(createTable),
    addColumn('webhook_refusals', 'tenant', (type) => type.label(191)),
    addColumn('webhook_refusals', 'first_at', (type) => type.time),
  ],
};
