import { Injectable } from '@nestjs/common';
import { CipherService } from '../encryption/cipher.service.js';
import { getRowContext } from '../encryption/contexts.js';
import type { Content } from '../events/content.js';
import { SearchKeyService } from '../ingestion/search-key.service.js';
import { CLEARED, type SummaryRow } from '../repositories/access-paths.js';
import { ContentRepository } from '../repositories/content.repository.js';
import { EventSearchRepository } from '../repositories/event-search.repository.js';
import { splitDigests } from '../repositories/search-key-sql.js';

/**
 * Matches the filter `search` against payloads. The index lacks the keys of an event that was stored before its
 * source had the current `searchKeys` function, and an erasure must not miss such an event.
 */
@Injectable()
export class SearchMatcherService {
  constructor(
    private readonly index: EventSearchRepository,
    private readonly contents: ContentRepository,
    private readonly searchKeys: SearchKeyService,
    private readonly cipher: CipherService,
  ) {}

  /** Whether the current `searchKeys` function returns `search` for the decrypted `content`. */
  matchesContent({ source, type }: Pick<SummaryRow, 'source' | 'type'>, content: Content, search: string): boolean {
    const digests = splitDigests(this.searchKeys.recomputeSearchDigests(source, type, content));
    return digests.includes(this.cipher.digestSearchKey(search));
  }

  /** Returns those of `rows`, which must not be empty, that match `search` by an index or by their payload. */
  async filterEvents(rows: readonly SummaryRow[], search: string): Promise<SummaryRow[]> {
    const matchingIds = new Set<number>();
    for await (const step of this.index.scanEvents({ ids: rows.map(({ id }) => id), search })) {
      for (const { id } of step.rows) matchingIds.add(id);
    }
    const candidates = rows.filter(
      ({ id, source, cleared }) =>
        !matchingIds.has(id) && cleared === CLEARED.no && this.searchKeys.hasSearchKeys(source),
    );
    const candidatesById = new Map(candidates.map((row) => [row.id, row]));
    for await (const stored of this.contents.readContents('events', [...candidatesById.keys()])) {
      const content = this.cipher.decryptIntactContent(stored, getRowContext('events', stored));
      if (this.matchesContent(candidatesById.get(stored.id) as SummaryRow, content, search)) matchingIds.add(stored.id);
    }
    return rows.filter(({ id }) => matchingIds.has(id));
  }
}
