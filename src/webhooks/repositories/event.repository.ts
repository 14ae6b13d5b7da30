import { Injectable } from '@nestjs/common';
import { DatabaseService } from '../database/database.service.js';
import { buildUnion } from '../database/dialects/standard.js';
import { list, NOTHING, sql, Sql } from '../database/sql.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getRowContext } from '../encryption/contexts.js';
import { decryptErrorColumns } from '../encryption/error-texts.js';
import type { Content } from '../events/content.js';
import type { Job } from '../events/job.js';
import type { Backlog } from '../interfaces/management.interface.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import {
  getStatusPath,
  readPositions,
  selectSummaryColumns,
  whereIndexPrefix,
  type SummaryRow,
} from './access-paths.js';
import { loadChunksIfPresent } from './chunks.js';
import { whereIdentity, type Identity } from './event-insert.repository.js';
import { selectJobColumns, toJob } from './job-sql.js';
import { StateRepository } from './state.repository.js';

export interface DetailRow extends SummaryRow, Content {
  progress: string | null;
  commits: string | null;
  chunks: number;
  jobs: Job[];
}

/** Reads single events, and counts them. */
@Injectable()
export class EventRepository {
  constructor(
    private readonly state: StateRepository,
    private readonly database: DatabaseService,
    private readonly cipher: CipherService,
  ) {}

  /** Throws `MissingKeyError` if its content cannot be decrypted. */
  async readEvent(id: number): Promise<DetailRow | undefined> {
    const db = this.database.management;
    const [row] = await db.rows<DetailRow>(sql`SELECT ${selectSummaryColumns(db.dialect)}, progress, commits, chunks,
    envelope, payload, body FROM ${db.dialect.table('events')} WHERE id = ${id}`);
    if (!row) return undefined;
    const jobs = await db.rows<Record<string, unknown>>(
      sql`SELECT ${selectJobColumns(db.dialect)} FROM ${db.dialect.table('jobs')} job WHERE job.event = ${id}`,
    );
    const stored = row.chunks > 0 ? await loadChunksIfPresent(db, id, row.chunks) : row;
    return {
      ...decryptErrorColumns(this.cipher, row),
      id,
      jobs: jobs.map(toJob),
      ...this.cipher.decryptIntactContent(stored, getRowContext('events', row)),
    };
  }

  async findRowId(key: Identity): Promise<number | undefined> {
    const db = this.database.management;
    const [row] = await db.rows<{
      id: number | string;
    }>(sql`SELECT id FROM ${db.dialect.tableByIndex('events', 'identity')}
    WHERE ${whereIdentity(key)}`);
    return row && Number(row.id);
  }

  /** Counts from the index alone, and stops at `maxCount`. */
  async countByStatus<Status extends WebhookStatus>(
    statuses: readonly Status[],
    maxCount?: number,
  ): Promise<Record<Status, number>> {
    const db = this.database.management;
    const { dialect } = db;
    const limit = maxCount ? sql`ORDER BY status, due_at LIMIT ${maxCount}` : NOTHING;
    const counts = statuses.map(
      (status) => sql`(SELECT COUNT(*) FROM (SELECT 1 AS one FROM ${dialect.tableByIndex('events', 'status')}
      WHERE ${whereIndexPrefix(dialect, 'status', status)} ${limit}) counted) AS ${new Sql(status)}`,
    );
    const [row] = await db.rows<Record<Status, number | string>>(sql`SELECT ${list(counts)}`);
    return Object.fromEntries(statuses.map((status) => [status, Number(row?.[status])])) as Record<Status, number>;
  }

  /** `maxCount` bounds each count. */
  async readBacklog(maxCount?: number): Promise<Backlog> {
    const { pending, processing, dead } = await this.countByStatus(['pending', 'processing', 'dead'], maxCount);
    return { waiting: pending + processing, dead, ...(await this.readBacklogAges()) };
  }

  /** Costs a few index lookups, whatever the size of the backlog. */
  async readBacklogAges(): Promise<{ oldestWaitingMs: number; oldestDueMs: number }> {
    const db = this.database.management;
    const { dialect } = db;
    const oldestArrivalMs =
      (await readPositions(db, getStatusPath(dialect, ['pending', 'processing']), { oldestFirst: true }, 1))[0]?.at ??
      Infinity;
    const dueTimes = [
      ...['ready', 'queued', 'delayed'].map(
        (state) => sql`SELECT due_at FROM ${dialect.tableByIndex('jobs', 'state')}
          WHERE ${whereIndexPrefix(dialect, 'state', state)} ORDER BY state, due_at LIMIT 1`,
      ),
      // Events without jobs. Those with an ordering key have no index by time, so they are sampled.
      sql`SELECT due_at FROM ${dialect.tableByIndex('events', 'status')}
        WHERE ${whereIndexPrefix(dialect, 'status', 'pending')} AND due_at IS NOT NULL ORDER BY status, due_at LIMIT 1`,
      sql`SELECT received_at FROM ${dialect.tableByIndex('events', 'ready')} WHERE ready_key > '' ORDER BY ready_key LIMIT 100`,
    ];
    const [row] = await db.rows<{ due_ms: unknown }>(
      sql`SELECT ${dialect.epochMs(sql`MIN(due_at)`)} AS due_ms FROM (${buildUnion(dueTimes)}) due`,
    );
    const due = Number(row?.due_ms ?? Infinity);
    const now = (await this.state.readDatabaseTime()).getTime();
    return { oldestWaitingMs: Math.max(now - oldestArrivalMs, 0), oldestDueMs: Math.max(now - due, 0) };
  }
}
