import { Injectable } from '@nestjs/common';
import { DAY, MAX_TIMER_MS } from '../common/time.js';
import { DatabaseService } from '../database/database.service.js';
import type { TableName } from '../database/dialects/dialect.js';
import { list, NOTHING, sql } from '../database/sql.js';
import { CipherService } from '../encryption/cipher.service.js';
import { decryptErrorColumns } from '../encryption/error-texts.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { SELECT_LAST_ERROR } from './access-paths.js';

export interface EventState {
  id: number;
  source: string;
  tenant: string;
  event_id: string;
  id_scope: string;
  type: string;
  status: WebhookStatus;
  runs: number;
  progress: string | null;
  last_error: string | null;
}

const EVENT_TABLES: readonly TableName[] = [
  'events',
  'jobs',
  'permits',
  'conflicts',
  'chunks',
  'search_keys',
  'quarantine',
  'quarantine_chunks',
  'marks',
  'bindings',
  'activity',
  'refusals',
  'audit',
  'audit_events',
  'dry_runs',
];

/** What the testing kit reads and changes. */
@Injectable()
export class TestingRepository {
  constructor(
    private readonly database: DatabaseService,
    private readonly cipher: CipherService,
  ) {}

  /** Reads every matching row, so it suits only the small tables of a test. */
  async readEventStates(sources: readonly string[], which: 'all' | 'unfinished'): Promise<EventState[]> {
    const db = this.database.management;
    const rows = await db.rows<EventState>(sql`
    SELECT id, source, tenant, event_id, id_scope, type, status, runs, progress, ${SELECT_LAST_ERROR}
    FROM ${db.dialect.table('events')} WHERE source IN (${list(sources)})
      ${which === 'all' ? NOTHING : sql`AND status IN ('pending', 'processing')`} ORDER BY id`);
    return rows.map((row) => ({ ...decryptErrorColumns(this.cipher, row), id: Number(row.id) }));
  }

  /** Ends every retry delay, throttle period, debounce period and batch wait. */
  async skipWaits(): Promise<void> {
    const db = this.database.management;
    const { dialect } = db;
    const jobs = dialect.table('jobs');
    await db.runScript([
      sql`UPDATE ${jobs} SET due_at = ${dialect.now()} WHERE state = 'delayed'`,
      sql`UPDATE ${jobs} SET received_at = ${dialect.now(-MAX_TIMER_MS)} WHERE lease = 0 AND received_at > ${dialect.now(-DAY)}`,
      sql`DELETE FROM ${dialect.table('permits')} WHERE expires_at IS NOT NULL`,
    ]);
  }

  async deleteAllEvents(): Promise<void> {
    const db = this.database.management;
    for (const table of EVENT_TABLES) await db.run(sql`DELETE FROM ${db.dialect.table(table)}`);
    await db.run(sql`UPDATE ${db.dialect.table('quarantine_usage')} SET byte_count = 0`);
  }
}
