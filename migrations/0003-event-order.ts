import type { Migration } from '../src/webhooks/store/schema.js';

/** Orders events that have the same time, and records each watermark's ordering key for retention. */
export const eventOrder: Migration = {
  version: 3,
  statements: (_createTable, { addColumn }) => [
    // -1 for created, 0 for updated, 1 for deleted.
    addColumn('webhook_events', 'event_rank', () => 'SMALLINT NOT NULL DEFAULT 0'),
    addColumn('webhook_marks', 'newest_position', (type) => type.label(36)),
    addColumn('webhook_marks', 'key_hash', (type) => type.label(22)),
    addColumn('webhook_marks', 'ordering_key', (type) => type.label(191)),
  ],
};
