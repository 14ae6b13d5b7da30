import { randomUUID } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { generateLease } from '../common/lease.js';
import { toDate } from '../common/time.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql } from '../database/sql.js';

/** The right to run a scheduled task, which one instance holds at a time. */
export interface TaskLease {
  name: string;
  lease: number;
}

/** Named values, and the leases of scheduled tasks. */
@Injectable()
export class StateRepository {
  /** Distinguishes this inbox from any other that shares its Redis. Set by `initialize`. */
  inboxId!: string;

  constructor(private readonly database: DatabaseService) {}

  /** Records the inbox's identity, and when each source was first configured. */
  async initialize(sources: readonly string[]): Promise<void> {
    const now = await this.readDatabaseTime();
    await this.seedState({
      inbox: randomUUID(),
      ...Object.fromEntries(sources.map((source) => [`source:${source}`, now])),
    });
    this.inboxId = (await this.readState<string>('inbox')) as string;
  }

  async readConfiguredAt(source: string): Promise<Date> {
    return new Date((await this.readState<string>(`source:${source}`)) as string);
  }

  /** Matches no row, but a read-only server rejects it. */
  async checkWritable(): Promise<void> {
    const db = this.database.management;
    await db.run(sql`UPDATE ${db.dialect.table('state')} SET lease = lease WHERE 1 = 0`);
  }

  async readDatabaseTime(): Promise<Date> {
    const db = this.database.management;
    const [row] = await db.rows<{ clock: Date | string }>(sql`SELECT ${db.dialect.now()} AS clock`);
    return toDate(row?.clock ?? '');
  }

  /** Inserts each value unless its name exists. */
  async seedState(values: Record<string, unknown>, db = this.database.management): Promise<void> {
    const { dialect } = db;
    const rows = Object.entries(values).map(
      ([name, value]) => sql`(${name}, ${JSON.stringify(value)}, ${dialect.now()})`,
    );
    await db.run(dialect.insertNew(sql`${dialect.table('state')} (name, content, due_at)`, sql`VALUES ${list(rows)}`));
  }

  async writeState(name: string, value: unknown): Promise<void> {
    const db = this.database.management;
    const { dialect } = db;
    const state = dialect.table('state');
    await db.run(sql`INSERT INTO ${state} (name, content, due_at) VALUES (${name}, ${JSON.stringify(value)}, ${dialect.now()})
    ${dialect.onConflict(state, sql`name`, sql`content`, (_stored, added) => added)}`);
  }

  async readState<Value>(name: string, db = this.database.management): Promise<Value | undefined> {
    const [row] = await db.rows<{ content: string }>(
      sql`SELECT content FROM ${db.dialect.table('state')} WHERE name = ${name}`,
    );
    return row && (JSON.parse(row.content) as Value);
  }

  /** Returns the values whose names start with `kind` and a colon. */
  async listState<Value>(kind: string, limit: number): Promise<Value[]> {
    const db = this.database.management;
    const rows = await db.rows<{ content: string }>(sql`SELECT content FROM ${db.dialect.table('state')}
    WHERE name > ${`${kind}:`} AND name < ${`${kind};`} ORDER BY name LIMIT ${limit}`);
    return rows.map((row) => JSON.parse(row.content) as Value);
  }

  /** Acquires the lease if the task is due or, with `ignoreSchedule`, if no instance holds it. */
  async acquireTaskLease(name: string, leaseMs: number, ignoreSchedule: boolean): Promise<TaskLease | undefined> {
    const db = this.database.management;
    const { dialect } = db;
    const lease = generateLease();
    const { affected } =
      await db.run(sql`UPDATE ${dialect.table('state')} SET lease = ${lease}, due_at = ${dialect.now(leaseMs)}
    WHERE name = ${name} AND (due_at <= ${dialect.now()} OR ${ignoreSchedule ? sql`lease = 0` : sql`1 = 0`})`);
    return affected === 1 ? { name, lease } : undefined;
  }

  /** Extends the lease to `ms` from now or, with `release`, schedules the task for then. Returns false if the lease is lost. */
  async updateTaskLease({ name, lease }: TaskLease, change: { ms: number; release?: boolean }): Promise<boolean> {
    const db = this.database.heartbeat;
    const { affected } = await db.run(sql`UPDATE ${db.dialect.table('state')}
    SET due_at = ${db.dialect.now(change.ms)}, lease = ${change.release ? 0 : lease}
    WHERE name = ${name} AND lease = ${lease}`);
    return affected === 1;
  }
}
