import type { Migration } from '../src/webhooks/store/schema.js';
import { webhookInbox } from './0001-webhook-inbox.js';
import { conflicts } from './0002-conflicts.js';
import { eventOrder } from './0003-event-order.js';
import { jobs } from './0004-jobs.js';
import { auditLog } from './0005-audit-log.js';
import { quarantineAndSearchKeys } from './0006-quarantine-and-search-keys.js';

/** In ascending order of version. */
export const MIGRATIONS: readonly Migration[] = [
  webhookInbox,
  conflicts,
  eventOrder,
  jobs,
  auditLog,
  quarantineAndSearchKeys,
];
