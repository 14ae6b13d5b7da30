import { Injectable } from '@nestjs/common';
import { DatabaseService } from '../database/database.service.js';
import { list, sql } from '../database/sql.js';
import type { Content } from '../events/content.js';
import { loadChunksIfPresent } from './chunks.js';
import { getIdentityKey, type Identity } from './event-insert.repository.js';

export interface StoredHash extends Identity {
  id: number;
  /** Null in storage format 1. */
  content_hash: string | null;
  cleared: number;
}

export type StoredContent = Content & { chunks: number };

/** Finds the stored event that a delivery or a polled event duplicates. */
@Injectable()
export class DuplicateRepository {
  constructor(private readonly database: DatabaseService) {}

  readChunks(id: number, count: number): Promise<Content> {
    return loadChunksIfPresent(this.database.ingestion, id, count);
  }

  /** Returns the stored row of each identity, in input order. Reads no content. */
  async findStoredHashes(identities: readonly Identity[]): Promise<(StoredHash | undefined)[]> {
    const db = this.database.ingestion;
    const groups = Map.groupBy(identities, (identity) => getIdentityKey({ ...identity, event_id: '' }));
    const selects = [...groups.values()].map((group) => {
      const { source, tenant, id_scope: idScope } = group[0] as Identity;
      return sql`SELECT id, event_id, source, tenant, id_scope, content_hash, cleared FROM ${db.dialect.tableByIndex('events', 'identity')}
      WHERE event_id IN (${list(group.map((identity) => identity.event_id))})
        AND source = ${source} AND tenant = ${tenant} AND id_scope = ${idScope}`;
    });
    const rows = await db.rows<StoredHash>(list(selects, ' UNION ALL '));
    const rowsByKey = new Map(
      rows.map((row) => [getIdentityKey(row), { ...row, id: Number(row.id), cleared: Number(row.cleared) }]),
    );
    return identities.map((identity) => rowsByKey.get(getIdentityKey(identity)));
  }

  /** Returns the content columns for each row id, in input order. */
  async readStoredContents(ids: readonly number[]): Promise<(StoredContent | undefined)[]> {
    const db = this.database.ingestion;
    const rows = await db.rows<StoredContent & { id: number | string }>(
      sql`SELECT id, chunks, envelope, payload, body FROM ${db.dialect.table('events')} WHERE id IN (${list(ids)})`,
    );
    const rowsById = new Map(rows.map((row) => [Number(row.id), row]));
    return ids.map((id) => rowsById.get(id));
  }

  /** Which of these event ids, given as index keys, are stored for the source and tenant. */
  async findStoredIds(source: string, tenant: string, ids: string[]): Promise<string[]> {
    const db = this.database.management;
    if (ids.length === 0) return [];
    const rows = await db.rows<Identity>(sql`SELECT event_id FROM ${db.dialect.tableByIndex('events', 'identity')}
    WHERE event_id IN (${list(ids)}) AND source = ${source} AND tenant = ${tenant}`);
    return rows.map((row) => row.event_id);
  }

  /** Returns the tenants that have an event with this id, all as index keys. */
  async findEventTenants(source: string, eventId: string): Promise<string[]> {
    const db = this.database.management;
    const rows = await db.rows<{ tenant: string }>(
      sql`SELECT tenant FROM ${db.dialect.tableByIndex('events', 'identity')} WHERE event_id = ${eventId} AND source = ${source}`,
    );
    return rows.map(({ tenant }) => tenant);
  }
}
