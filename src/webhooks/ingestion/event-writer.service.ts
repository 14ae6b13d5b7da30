import { Injectable } from '@nestjs/common';
import { Batcher } from '../common/batcher.js';
import type { IdleDeadline } from '../common/idle-deadline.js';
import { Semaphore } from '../common/semaphore.js';
import { DeadlineError } from '../common/time.js';
import { CHUNK_BYTES, getContentBytes } from '../events/content.js';
import { LIST_KIND } from '../events/job-lists.js';
import { WorkNotifier } from '../events/work-notifier.js';
import {
  EventInsertRepository,
  type Insertion,
  type InsertResult,
  type NewRow,
} from '../repositories/event-insert.repository.js';
import { IdempotencyRepository, type IdempotencyRecord } from '../repositories/idempotency.repository.js';
import { InsertRouterService } from '../routing/insert-router.service.js';

interface Write {
  row: NewRow;
  bytes: number;
  deadline: IdleDeadline;
}

type RowId = number | undefined;

export const ROWS_PER_INSERT = 500;

export function throwIfExpired(deadline: IdleDeadline): void {
  if (performance.now() > deadline.expiresAt) throw new DeadlineError('waiting for the database timed out');
}

const toRowId = (insertion: Insertion): RowId | Promise<never> =>
  insertion instanceof Error ? Promise.reject(insertion) : insertion;

/** Commits rows, many to a statement, and notifies the workers of the new ones. */
@Injectable()
export class EventWriterService {
  private readonly insertBatcher = new Batcher<Write, RowId>({
    flush: (writes) => this.insert(writes),
    maxItems: ROWS_PER_INSERT,
    maxBytes: CHUNK_BYTES,
    getBytes: ({ bytes }) => bytes,
    check: ({ deadline }) => throwIfExpired(deadline),
  });
  private readonly recordBatcher = new Batcher<IdempotencyRecord & { deadline: IdleDeadline }, string>({
    flush: (batch) => this.idempotency.insertRecords(batch),
    maxItems: ROWS_PER_INSERT,
    maxBytes: CHUNK_BYTES,
    getBytes: ({ value }) => value.length,
    check: ({ deadline }) => throwIfExpired(deadline),
  });
  /** Large events take only some of the ingestion pool's connections, so that small ones never wait behind them. */
  private readonly largeInserts = new Semaphore(2);

  constructor(
    private readonly idempotency: IdempotencyRepository,
    private readonly inserts: EventInsertRepository,
    private readonly router: InsertRouterService,
    private readonly notifier: WorkNotifier,
  ) {}

  /** Resolves once the row, or an earlier row with its key, is committed: to its id, or to `undefined` for a duplicate. */
  write(row: NewRow, deadline: IdleDeadline): Promise<RowId> {
    const write = { row, bytes: getContentBytes(row), deadline };
    if (write.bytes <= CHUNK_BYTES) return this.insertBatcher.add(write);
    return this.largeInserts.run(async () => {
      throwIfExpired(deadline);
      const insertion = await this.inserts.insertLargeEvent(row);
      this.notifier.notifyLists([LIST_KIND.unrouted]);
      return toRowId(insertion);
    });
  }

  /** Inserts an idempotency record unless `name` exists. Returns the stored value. */
  insertIdempotencyRecord(name: string, value: string, deadline: IdleDeadline): Promise<string> {
    return this.recordBatcher.add({ name, value, deadline });
  }

  private async insert(writes: Write[]): Promise<(RowId | Promise<RowId>)[]> {
    const rows = writes.map(({ row }) => row);
    try {
      return (await this.insertWithJobs(rows)).map(toRowId);
    } catch (error) {
      if (writes.length === 1 || !this.inserts.isStatementError(error)) throw error;
      // One row may be at fault, and must not fail the others.
      const middle = writes.length >> 1;
      return [writes.slice(0, middle), writes.slice(middle)].flatMap((half) => {
        const inserting = this.insert(half);
        return half.map(async (_write, index) => (await inserting)[index]);
      });
    }
  }

  private async insertWithJobs(rows: readonly NewRow[]): Promise<Insertion[]> {
    const routed = this.router.routeRows(rows);
    let result: InsertResult | undefined;
    try {
      result = await this.inserts.insertEvents(rows, routed.routes);
      return result.insertions;
    } finally {
      this.router.dispatchJobs(routed, result);
    }
  }
}
