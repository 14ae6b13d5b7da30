import { Injectable } from '@nestjs/common';
import { DatabaseService } from '../database/database.service.js';
import { list, sql } from '../database/sql.js';

export interface IdempotencyRecord {
  /** A digest. */
  name: string;
  value: string;
}

/** Maps a signature, a body or a delivery id to the value that it was first received with. */
@Injectable()
export class IdempotencyRepository {
  constructor(private readonly database: DatabaseService) {}

  /** Inserts each record unless its `name` exists. Returns the stored `value` for each name, in input order. */
  async insertRecords(records: readonly IdempotencyRecord[]): Promise<string[]> {
    const db = this.database.ingestion;
    const table = db.dialect.table('bindings');
    const values = records.map(({ name, value }) => sql`(${name}, ${JSON.stringify(value)}, ${db.dialect.now()})`);
    const { affected } = await db.run(
      db.dialect.insertNew(sql`${table} (name, bound_to, bound_at)`, sql`VALUES ${list(values)}`),
    );
    if (affected === records.length) return records.map(({ value }) => value);

    const rows = await db.rows<{ name: string; bound_to: string }>(
      sql`SELECT name, bound_to FROM ${table} WHERE name IN (${list(records.map(({ name }) => name))})`,
    );
    const storedValues = new Map(rows.map((row) => [row.name, row.bound_to]));
    return records.map(({ name }) => JSON.parse(storedValues.get(name) ?? '') as string);
  }

  /** Returns those of `keys` that exist. */
  async findDeliveryRecords(keys: string[]): Promise<string[]> {
    const db = this.database.management;
    if (keys.length === 0) return [];
    const rows = await db.rows<{ name: string }>(
      sql`SELECT name FROM ${db.dialect.table('bindings')} WHERE name IN (${list(keys)})`,
    );
    return rows.map(({ name }) => name);
  }
}
