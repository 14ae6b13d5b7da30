import { TABLE_NAMES } from '../database/dialects/dialect.js';

/** The module's tables, for a migration tool that needs the name of each table that it must ignore. */
export const WEBHOOK_TABLES: readonly string[] = TABLE_NAMES.map((name) => `webhook_${name}`);
