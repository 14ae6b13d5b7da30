import { Injectable } from '@nestjs/common';
import { toIndexKey } from '../common/index-keys.js';
import { toDate } from '../common/time.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql } from '../database/sql.js';
import type { WebhookStatus } from '../interfaces/webhook-status.interface.js';
import { CLEARED, getStatusRange, readPositions, type Position } from './access-paths.js';
import { DROP_CONTENT, runAndDeleteContent, whereSelected, type EventSelection } from './event-mutation.repository.js';
import { StateRepository } from './state.repository.js';

/** Small, so that no statement holds its locks or fills the log for long. */
export const PRUNE_BATCH_SIZE = 200;

export interface Expiry {
  statuses: readonly WebhookStatus[];
  /** The values of `cleared` to match. */
  cleared: readonly number[];
  before: Date;
}

/** A position in the idempotency records, which are read in order of `bound_at` and `name`. */
export interface RecordCursor {
  boundAt: Date;
  name: string;
}

/** A body's record holds its event's id and type; a signature's record holds a hash. */
function parseRecordEventId(storedValue: string): string | undefined {
  if (!storedValue.startsWith('"[')) return undefined;
  const [eventId] = JSON.parse(JSON.parse(storedValue) as string) as [string];
  return toIndexKey(eventId);
}

/** Deletes what `retention` no longer keeps. */
@Injectable()
export class RetentionRepository {
  constructor(
    private readonly state: StateRepository,
    private readonly database: DatabaseService,
  ) {}

  /** Returns the oldest batch of expired events. `after` skips the dead index entries of earlier batches. */
  findExpiredEvents(expiry: Expiry, after: Position | undefined): Promise<Position[]> {
    const db = this.database.management;
    const ranges = expiry.statuses.flatMap((status) =>
      expiry.cleared.map((cleared) => getStatusRange(db.dialect, status, cleared)),
    );
    return readPositions(db, ranges, { to: expiry.before, after, oldestFirst: true }, PRUNE_BATCH_SIZE);
  }

  prunePayloads(selection: EventSelection): Promise<number> {
    const db = this.database.management;
    const statement = sql`UPDATE ${db.dialect.table('events')} SET ${DROP_CONTENT}, cleared = ${CLEARED.pruned}
    WHERE ${whereSelected(selection, sql`cleared = ${CLEARED.no}`)}`;
    return runAndDeleteContent(db, selection.ids, statement);
  }

  /** Skips a discarded event whose handler is still running, because its row holds the ordering key. */
  pruneRows(selection: EventSelection): Promise<number> {
    const db = this.database.management;
    const condition = whereSelected(selection, sql`held_key IS NULL`);
    return runAndDeleteContent(db, selection.ids, sql`DELETE FROM ${db.dialect.table('events')} WHERE ${condition}`);
  }

  /**
   * Deletes one batch of idempotency records older than `cutoff`: those of bodies whose event is gone and, with
   * `includeSignatures`, those of signatures. Returns the next cursor, or `undefined` after the last batch.
   */
  async pruneIdempotencyRecords(
    after: RecordCursor,
    cutoff: Date,
    includeSignatures: boolean,
  ): Promise<RecordCursor | undefined> {
    const db = this.database.management;
    const table = db.dialect.table('bindings');
    const rows = await db.rows<{ name: string; bound_to: string; bound_at: Date | string }>(sql`
    SELECT name, bound_to, bound_at FROM ${table} WHERE bound_at >= ${after.boundAt} AND bound_at < ${cutoff}
      AND (bound_at > ${after.boundAt} OR name > ${after.name}) ORDER BY bound_at, name LIMIT ${PRUNE_BATCH_SIZE}`);
    const records = rows.map(({ name, bound_to: value }) => ({ name, eventId: parseRecordEventId(value) }));
    const eventIds = records.flatMap(({ eventId }) => eventId ?? []);
    const events =
      eventIds.length === 0
        ? []
        : await db.rows<{ event_id: string }>(
            sql`SELECT DISTINCT event_id FROM ${db.dialect.tableByIndex('events', 'identity')} WHERE event_id IN (${list(eventIds)})`,
          );
    const storedIds = new Set(events.map((event) => event.event_id));
    const expiredNames = records
      .filter(({ eventId }) => (eventId === undefined ? includeSignatures : !storedIds.has(eventId)))
      .map(({ name }) => name);
    if (expiredNames.length > 0) await db.run(sql`DELETE FROM ${table} WHERE name IN (${list(expiredNames)})`);
    const lastRow = rows[PRUNE_BATCH_SIZE - 1];
    return lastRow && { boundAt: toDate(lastRow.bound_at), name: lastRow.name };
  }

  /**
   * Deletes the checkpoints, in the batch after `afterName`, that were last polled before `cutoff` and whose tenant a
   * later listing omitted or whose source is not in `sources`. Returns the next `afterName`, if there is another batch.
   */
  async pruneCheckpoints(afterName: string, cutoff: Date, sources: readonly string[]): Promise<string | undefined> {
    const db = this.database.management;
    const table = db.dialect.table('state');
    const rows = await db.rows<{ name: string; content: string }>(sql`SELECT name, content FROM ${table}
    WHERE name > 'poll:' AND name > ${afterName} AND name < 'poll;' ORDER BY name LIMIT ${PRUNE_BATCH_SIZE}`);
    for (const { name, content } of rows) {
      const { source, ranAt } = JSON.parse(content) as { source: string; ranAt: number };
      if (ranAt >= cutoff.getTime()) continue;
      if (sources.includes(source) && ((await this.state.readState<number>(`listed:${source}`)) ?? 0) <= ranAt)
        continue;
      // A checkpoint that a poll has written since the query is kept.
      await db.run(sql`DELETE FROM ${table} WHERE name = ${name} AND content = ${content}`);
    }
    return rows[PRUNE_BATCH_SIZE - 1]?.name;
  }

  /** Returns the leases of the reconciliations that are running on any instance. */
  async listRunningPollLeases(): Promise<number[]> {
    const db = this.database.management;
    const rows = await db.rows<{ lease: number | string }>(sql`SELECT lease FROM ${db.dialect.table('state')}
    WHERE name > 'task:reconcile:' AND name < 'task:reconcile;' AND lease <> 0 AND due_at > ${db.dialect.now()}`);
    return rows.map(({ lease }) => Number(lease));
  }
}
