import { Injectable } from '@nestjs/common';
import type { IdleDeadline } from '../common/idle-deadline.js';
import { awaitAll } from '../common/promises.js';
import { Semaphore } from '../common/semaphore.js';
import { CipherService } from '../encryption/cipher.service.js';
import { getRowContext } from '../encryption/contexts.js';
import type { Content } from '../events/content.js';
import { parseEnvelope } from '../events/stored-event.js';
import type { Provider } from '../providers/core/provider.js';
import { CLEARED } from '../repositories/access-paths.js';
import { DuplicateRepository, type StoredContent, type StoredHash } from '../repositories/duplicate.repository.js';
import type { Identity, NewRow } from '../repositories/event-insert.repository.js';
import { ConflictLimitError, ConflictRecorderService } from './conflict-recorder.service.js';
import { computeCanonicalHash, NOT_COMPARABLE } from './content-hash.js';
import { EventWriterService, ROWS_PER_INSERT, throwIfExpired } from './event-writer.service.js';
import { createLookupBatcher } from './lookup-batcher.js';

export type StoreCounts = Record<'stored' | 'duplicate' | 'conflict', number>;
type RowOutcome = keyof StoreCounts | ConflictLimitError;

/** A row can hold 1 MiB, so this bounds the memory of one query. */
const CONTENTS_PER_QUERY = 16;

/** Format 1 did not record whether an event was delivered. A polled or ingested one has no raw body. */
function mayBeUndelivered(stored: Content, delivery: NewRow): boolean {
  return stored.body === null && (delivery.body !== null || Object.keys(parseEnvelope(stored).headers).length === 0);
}

/** Stores each row as a new event or as a conflict, unless it is a duplicate. */
@Injectable()
export class DeduplicatorService {
  private readonly hashLookups = createLookupBatcher<Identity, StoredHash | undefined>(ROWS_PER_INSERT, (identities) =>
    this.duplicates.findStoredHashes(identities),
  );
  private readonly contentLookups = createLookupBatcher<number, StoredContent | undefined>(CONTENTS_PER_QUERY, (ids) =>
    this.duplicates.readStoredContents(ids),
  );
  private readonly chunkReads = new Semaphore(1);

  constructor(
    private readonly duplicates: DuplicateRepository,
    private readonly writer: EventWriterService,
    private readonly conflicts: ConflictRecorderService,
    private readonly cipher: CipherService,
  ) {}

  /**
   * Empties `rows` one page at a time, so a large request neither delays other requests nor keeps stored rows in
   * memory. Adds each outcome to `counts`, also if it throws.
   */
  async storeRows(provider: Provider, rows: NewRow[], deadline: IdleDeadline, counts: StoreCounts): Promise<void> {
    let limitError: ConflictLimitError | undefined;
    let expectsDuplicates = false;
    while (rows.length > 0) {
      const outcomes = await this.storePage(provider, rows.splice(0, ROWS_PER_INSERT), deadline, expectsDuplicates);
      for (const outcome of outcomes) {
        if (outcome instanceof ConflictLimitError) limitError = outcome;
        else counts[outcome]++;
      }
      expectsDuplicates = !outcomes.includes('stored');
      deadline.recordProgress();
    }
    if (limitError) throw limitError;
  }

  /**
   * With `expectsDuplicates` the lookup precedes the insert, so a retried request only reads what is stored already.
   */
  private async storePage(
    provider: Provider,
    rows: NewRow[],
    deadline: IdleDeadline,
    expectsDuplicates: boolean,
  ): Promise<RowOutcome[]> {
    // All lookups end before the first insert, so that row ids keep the order of the request.
    const matches =
      expectsDuplicates || rows.some((row) => row.formerIdentity)
        ? await awaitAll(rows.map((row) => this.findMatch(provider, row, deadline, expectsDuplicates)))
        : [];
    return awaitAll(
      rows.map(async (row, index) => {
        const match = matches[index];
        if (match === 'duplicate') return match;
        if (!match && (await this.writer.write(row, deadline)) !== undefined) return 'stored';
        return this.classifyDuplicate(provider, row, deadline, match);
      }),
    );
  }

  private async findMatch(
    provider: Provider,
    row: NewRow,
    deadline: IdleDeadline,
    includesCurrentKey: boolean,
  ): Promise<StoredHash | 'duplicate' | undefined> {
    const former = row.formerIdentity && (await this.hashLookups.add({ key: row.formerIdentity, deadline }));
    // In later formats, the former key of one event can be the current key of another.
    if (former?.content_hash === null && !(await this.getDifferingHash(provider, row, former, deadline))) {
      return 'duplicate';
    }
    return includesCurrentKey ? this.hashLookups.add({ key: row, deadline }) : undefined;
  }

  private async classifyDuplicate(
    provider: Provider,
    row: NewRow,
    deadline: IdleDeadline,
    match: StoredHash | undefined,
  ): Promise<RowOutcome> {
    if (row.content_hash === NOT_COMPARABLE || row.status !== 'pending') return 'duplicate';
    const stored = match ?? (await this.hashLookups.add({ key: row, deadline }));
    const contentHash = stored && (await this.getDifferingHash(provider, row, stored, deadline));
    if (!stored || !contentHash) return 'duplicate';
    return this.conflicts.record(row, stored.id, contentHash, deadline).catch((error: unknown) => {
      if (error instanceof ConflictLimitError) return error;
      throw error;
    });
  }

  /** Returns the canonical hash of `row` if its stable content is known to differ from that of `stored`. */
  private async getDifferingHash(
    provider: Provider,
    row: NewRow,
    stored: StoredHash,
    deadline: IdleDeadline,
  ): Promise<string | undefined> {
    const storedHash = stored.content_hash;
    if (stored.cleared !== CLEARED.no || storedHash === NOT_COMPARABLE || storedHash === row.content_hash) {
      return undefined;
    }
    const compare = (storedContent: Content | undefined): string | undefined => {
      if (!storedContent || storedContent.envelope === null) return undefined;
      const content = this.cipher.decryptContent(storedContent, getRowContext('events', stored));
      if (storedHash === null && mayBeUndelivered(content, row)) return undefined;
      const contentHash = computeCanonicalHash(provider, row);
      return contentHash === computeCanonicalHash(provider, content) ? undefined : contentHash;
    };
    const content = await this.contentLookups.add({ key: stored.id, deadline });
    if (!content?.chunks) return compare(content);
    return this.chunkReads.run(async () => {
      throwIfExpired(deadline);
      return compare(await this.duplicates.readChunks(stored.id, content.chunks));
    });
  }
}
