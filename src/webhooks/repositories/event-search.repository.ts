import { Inject, Injectable } from '@nestjs/common';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { DatabaseService } from '../database/database.service.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getRowContext } from '../encryption/contexts.js';
import { decryptErrorColumns } from '../encryption/error-texts.js';
import { getContentBytes } from '../events/content.js';
import { createPayloadMatcher } from '../events/payload-matcher.js';
import {
  comparePositions,
  getAccessPaths,
  getPosition,
  readMatching,
  readPositions,
  type Position,
  type Search,
  type SummaryRow,
} from './access-paths.js';
import { ContentRepository } from './content.repository.js';

/** Bounds the rows that one step reads, each of which may be a read from disk. */
const MAX_STEP_SIZE = 500;
/** A payload search ends its step after the event with which it has read this much. */
const MAX_STEP_BYTES = 4 * 1024 * 1024;

export interface ScanStep {
  rows: SummaryRow[];
  /** The position after which the scan continues. Undefined at the end. */
  reached?: Position;
}

/** Finds events by their indexed columns, their search keys and their payloads. */
@Injectable()
export class EventSearchRepository {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly database: DatabaseService,
    private readonly contents: ContentRepository,
    private readonly cipher: CipherService,
  ) {}

  /**
   * Yields the matching events in steps of bounded cost. Each step reads ahead in the index of every criterion and uses
   * the one that gets furthest, which is the most selective for that time range. No statistics are involved.
   */
  async *scanEvents(criteria: Search, firstStepSize = MAX_STEP_SIZE): AsyncGenerator<ScanStep> {
    const db = this.database.management;
    const search = {
      ...criteria,
      searchDigests: criteria.search ? this.cipher.listSearchDigests(criteria.search) : [],
    };
    const paths = getAccessPaths(db.dialect, search);
    let { after } = search;
    for (let size = Math.min(firstStepSize, MAX_STEP_SIZE); ; size = Math.min(size * 4, MAX_STEP_SIZE)) {
      const candidates = await Promise.all(paths.map((path) => readPositions(db, path, { ...search, after }, size)));
      const best = candidates.reduce((left, right) => {
        if (left.length < size || right.length < size) return left.length <= right.length ? left : right;
        const order = comparePositions(left.at(-1) as Position, right.at(-1) as Position, search.oldestFirst);
        return order >= 0 ? left : right;
      });
      const rows = (await readMatching(db, best, search)).map((row) => decryptErrorColumns(this.cipher, row));
      after = best.length === size ? best.at(-1) : undefined;
      if (search.payload === undefined) yield { rows, reached: after };
      else yield* this.filterByPayload({ rows, reached: after }, search.payload);
      if (!after) return;
    }
  }

  /** Matches in this process, because the database sees only ciphertext, chunks or escaped JSON. */
  private async *filterByPayload({ rows, reached }: ScanStep, text: string): AsyncGenerator<ScanStep> {
    const matchesPayload = createPayloadMatcher(text);
    const rowsById = new Map(rows.map((row) => [row.id, row]));
    let matches: SummaryRow[] = [];
    let byteCount = 0;
    for await (const stored of this.contents.readContents('events', [...rowsById.keys()])) {
      const row = rowsById.get(stored.id) as SummaryRow;
      const content = this.cipher.decryptIntactContent(stored, getRowContext('events', stored));
      if (matchesPayload(content, this.settings.sources.get(row.source)?.provider)) matches.push(row);
      byteCount += getContentBytes(content);
      if (byteCount < MAX_STEP_BYTES || row === rows.at(-1)) continue;
      yield { rows: matches, reached: getPosition(row) };
      [matches, byteCount] = [[], 0];
    }
    yield { rows: matches, reached };
  }
}
