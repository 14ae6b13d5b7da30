import { Injectable } from '@nestjs/common';
import { computeDigest, toIndexKey } from '../common/index-keys.js';
import { DAY } from '../common/time.js';
import type { Database } from '../database/database.js';
import { DatabaseService } from '../database/database.service.js';
import { list, sql, type Sql } from '../database/sql.js';
import type { HandlerRegistration, WorkerVersion } from '../events/registration.js';
import type { PauseScope } from '../interfaces/handler-operations.interface.js';

/** A row of `webhook_state` whose `lease` counts the changes to versions, workers and pauses. */
const REVISION_ROW = 'registry';
/** A row of `webhook_state` whose `due_at` says until when a process of storage format 1 may be running. */
const FORMAT_1_ROW = 'format-1-workers';
/** How long ordering keys are also locked on event rows after a format-1 process was last detected. */
const FORMAT_1_GRACE_MS = DAY;
const PAUSE_PREFIX = 'pause:';

export interface RegistryHead {
  revision: number;
  nowMs: number;
  hasFormat1Workers: boolean;
}

export interface WorkerIdentity {
  id: string;
  processName: string;
  versionId: string;
  group: string;
  handlers: readonly HandlerRegistration[];
}

const getPauseName = (scope: PauseScope): string =>
  PAUSE_PREFIX +
  ('handler' in scope ? computeDigest('handler', scope.handler) : computeDigest('source', scope.source, scope.tenant));

/** Which workers exist, which handlers they have, and what is paused. */
@Injectable()
export class RegistryRepository {
  constructor(private readonly database: DatabaseService) {}

  /** Renewals must not wait behind claims. */
  private get db(): Database {
    return this.database.heartbeat;
  }

  /** Call it before `StateRepository.initialize`: an `inbox` row without these rows was written by format 1. */
  async initialize(): Promise<void> {
    const db = this.database.management;
    const { dialect } = db;
    const state = dialect.table('state');
    const isUpgrade = (await db.rows(sql`SELECT name FROM ${state} WHERE name = 'inbox'`)).length > 0;
    const rows = sql`VALUES (${REVISION_ROW}, 'null', ${dialect.now()}),
      (${FORMAT_1_ROW}, 'null', ${dialect.now(isUpgrade ? FORMAT_1_GRACE_MS : 0)})`;
    await db.run(dialect.insertNew(sql`${state} (name, content, due_at)`, rows));
  }

  async readHead(): Promise<RegistryHead> {
    const { dialect } = this.db;
    const state = dialect.table('state');
    const [row] = await this.db.rows<Record<string, unknown>>(sql`SELECT ${dialect.epochMs(dialect.now())} AS now_ms,
      (SELECT lease FROM ${state} WHERE name = ${REVISION_ROW}) AS revision,
      (SELECT COUNT(*) FROM ${state} WHERE name = ${FORMAT_1_ROW} AND due_at > ${dialect.now()}) AS format_1`);
    return {
      revision: Number(row?.revision),
      nowMs: Number(row?.now_ms),
      hasFormat1Workers: Number(row?.format_1) > 0,
    };
  }

  async readVersions(): Promise<WorkerVersion[]> {
    const { dialect } = this.db;
    const [versions, workers] = await Promise.all([
      this.db.rows<
        Record<string, string>
      >(sql`SELECT id, worker_group, handlers, ${dialect.epochMs(sql`created_at`)} AS created_ms,
        ${dialect.epochMs(sql`live_since`)} AS live_ms, ${dialect.epochMs(sql`seen_at`)} AS seen_ms FROM ${dialect.table('versions')} ORDER BY id`),
      this.db.rows<
        Record<string, string>
      >(sql`SELECT version, process_name, ${dialect.epochMs(sql`expires_at`)} AS expires_ms
        FROM ${dialect.table('workers')} ORDER BY process_name`),
    ]);
    const workersByVersion = Map.groupBy(workers, (worker) => worker.version);
    return versions.map((row) => ({
      id: String(row.id),
      group: String(row.worker_group),
      handlers: JSON.parse(String(row.handlers)) as HandlerRegistration[],
      createdAt: Number(row.created_ms),
      liveSince: Number(row.live_ms),
      seenAt: Number(row.seen_ms),
      workers: (workersByVersion.get(row.id) ?? []).map((worker) => ({
        processName: String(worker.process_name),
        expiresAt: Number(worker.expires_ms),
      })),
    }));
  }

  async readPauses(): Promise<PauseScope[]> {
    const rows = await this.db.rows<{ content: string }>(sql`SELECT content FROM ${this.db.dialect.table('state')}
      WHERE name > ${PAUSE_PREFIX} AND name < ${`${PAUSE_PREFIX}~`} ORDER BY name`);
    return rows.map(({ content }) => JSON.parse(content) as PauseScope);
  }

  /** A version that returns within `restartMs` keeps its `live_since`. */
  async registerWorker(worker: WorkerIdentity, leaseMs: number, restartMs: number): Promise<void> {
    const { dialect } = this.db;
    const [versions, workers, now] = [dialect.table('versions'), dialect.table('workers'), dialect.now()];
    await this.applyChange([
      dialect.insertNew(
        sql`${versions} (id, worker_group, handlers, created_at, live_since, seen_at)`,
        sql`VALUES (${worker.versionId}, ${worker.group}, ${JSON.stringify(worker.handlers)}, ${now}, ${now}, ${now})`,
      ),
      sql`UPDATE ${versions} SET live_since = CASE WHEN seen_at < ${dialect.now(-restartMs)} THEN ${now} ELSE live_since END,
        seen_at = ${now} WHERE id = ${worker.versionId}`,
      sql`DELETE FROM ${workers} WHERE id = ${worker.id} OR expires_at < ${now}`,
      sql`INSERT INTO ${workers} (id, version, process_name, expires_at)
        VALUES (${worker.id}, ${worker.versionId}, ${toIndexKey(worker.processName)}, ${dialect.now(leaseMs)})`,
    ]);
  }

  async renewWorker(
    worker: WorkerIdentity,
    leaseMs: number,
  ): Promise<{ isRegistered: boolean; hasExpiredPeers: boolean }> {
    const { dialect } = this.db;
    const workers = dialect.table('workers');
    const rows = await this.db.runScript<{ id: string }>([
      sql`UPDATE ${dialect.table('versions')} SET seen_at = ${dialect.now()} WHERE id = ${worker.versionId}`,
      sql`UPDATE ${workers} SET expires_at = ${dialect.now(leaseMs)} WHERE id = ${worker.id}`,
      sql`SELECT id FROM ${workers} WHERE id = ${worker.id} OR expires_at < ${dialect.now()}`,
    ]);
    return {
      isRegistered: rows.some(({ id }) => id === worker.id),
      hasExpiredPeers: rows.some(({ id }) => id !== worker.id),
    };
  }

  async deleteExpiredWorkers(): Promise<void> {
    const { dialect } = this.db;
    await this.applyChange([sql`DELETE FROM ${dialect.table('workers')} WHERE expires_at < ${dialect.now()}`]);
  }

  async unregisterWorker(worker: WorkerIdentity): Promise<void> {
    const { dialect } = this.db;
    await this.applyChange([
      sql`UPDATE ${dialect.table('versions')} SET seen_at = ${dialect.now()} WHERE id = ${worker.versionId}`,
      sql`DELETE FROM ${dialect.table('workers')} WHERE id = ${worker.id}`,
    ]);
  }

  async deleteVersions(ids: readonly string[]): Promise<void> {
    const { dialect } = this.db;
    await this.applyChange([
      sql`DELETE FROM ${dialect.table('versions')} WHERE id IN (${list(ids)})`,
      sql`DELETE FROM ${dialect.table('workers')} WHERE version IN (${list(ids)})`,
    ]);
  }

  async savePause(scope: PauseScope): Promise<void> {
    const { dialect } = this.db;
    const values = sql`VALUES (${getPauseName(scope)}, ${JSON.stringify(scope)}, ${dialect.now()})`;
    await this.applyChange([dialect.insertNew(sql`${dialect.table('state')} (name, content, due_at)`, values)]);
  }

  async deletePauses(scopes: readonly PauseScope[]): Promise<void> {
    const table = this.db.dialect.table('state');
    await this.applyChange([sql`DELETE FROM ${table} WHERE name IN (${list(scopes.map(getPauseName))})`]);
  }

  async expectFormat1Workers(): Promise<void> {
    const { dialect } = this.db;
    await this.db.run(
      sql`UPDATE ${dialect.table('state')} SET due_at = ${dialect.now(FORMAT_1_GRACE_MS)} WHERE name = ${FORMAT_1_ROW}`,
    );
  }

  /** The revision's row comes first, so that concurrent changes wait for each other and cannot deadlock. */
  private async applyChange(statements: readonly Sql[]): Promise<void> {
    const table = this.db.dialect.table('state');
    await this.db.runScript([sql`UPDATE ${table} SET lease = lease + 1 WHERE name = ${REVISION_ROW}`, ...statements]);
  }
}
