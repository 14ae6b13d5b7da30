import { Inject, Injectable } from '@nestjs/common';
import { computeDigest, toIndexKey } from '../common/index-keys.js';
import { booleanSchema, createOptionsSchema, textSchema } from '../common/schema.js';
import { toDate } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { CipherService } from '../encryption/cipher.service.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import { createPayloadMatcher } from '../events/payload-matcher.js';
import { parseEnvelope, toWebhook } from '../events/stored-event.js';
import { IngestionService } from '../ingestion/ingestion.service.js';
import type {
  Conflict,
  ConflictFilter,
  ConflictPage,
  EventFilter,
  Ingested,
} from '../interfaces/management.interface.js';
import { createTypeMatcher } from '../providers/core/type-patterns.js';
import { ConflictRepository, type ConflictRow } from '../repositories/conflict.repository.js';
import type { NewRow } from '../repositories/event-insert.repository.js';
import { EventRepository } from '../repositories/event.repository.js';
import { splitDigests } from '../repositories/search-key-sql.js';
import { checkId, idCursorSchema, limitSchema, parseInput } from './event-filter.js';
import { getMaskedPayload } from './event-views.js';
import { SearchMatcherService } from './search-matcher.service.js';

const MAX_LISTED_CONTENT_BYTES = 64 * 1024;

const filterSchema = createOptionsSchema({
  source: textSchema,
  tenant: textSchema,
  eventId: textSchema,
  accepted: booleanSchema,
  limit: limitSchema,
  cursor: idCursorSchema,
});

function toConflict(settings: Settings, row: ConflictRow): Conflict {
  const { id: eventId, headers, ...fields } = toWebhook(row, parseEnvelope(row));
  const hasContent = row.envelope !== null;
  return {
    ...fields,
    id: row.id,
    eventId,
    status: row.accepted_event !== null ? 'accepted' : row.content_bytes > 0 ? 'open' : 'pruned',
    originalId: row.original_event,
    acceptedId: row.accepted_event ?? undefined,
    headers: hasContent ? headers : undefined,
    payload: hasContent ? getMaskedPayload(row, settings.sources.get(row.source)?.provider) : undefined,
  };
}

/** Lists and accepts conflicts (G12). */
@Injectable()
export class ConflictService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly conflicts: ConflictRepository,
    private readonly events: EventRepository,
    private readonly ingestion: IngestionService,
    private readonly cipher: CipherService,
    private readonly searchMatcher: SearchMatcherService,
    private readonly log: WebhooksLogger,
  ) {}

  async listConflicts(filter: ConflictFilter): Promise<ConflictPage> {
    const { limit = 50, cursor, accepted = false, ...criteria } = parseInput(filterSchema, filter, 'The filter');
    const page = { ...criteria, accepted, beforeId: cursor };
    const rows = await this.conflicts.findConflicts(page, limit + 1, MAX_LISTED_CONTENT_BYTES);
    const conflicts = rows.slice(0, limit).map((row) => toConflict(this.settings, row));
    return { conflicts, next: rows.length > limit ? String(conflicts.at(-1)?.id) : undefined };
  }

  async getConflict(id: number): Promise<Conflict | undefined> {
    checkId(id);
    const row = await this.conflicts.readConflict(id);
    return row && toConflict(this.settings, row);
  }

  /**
   * Deletes the open conflicts that match `filter`. A conflict can outlive its original event, and can have other keys.
   */
  async eraseConflicts({ id, status, error, search, payload, type = '*', ...criteria }: EventFilter): Promise<void> {
    if ([id, status, error].some((condition) => condition !== undefined)) return;
    const matchesType = createTypeMatcher([type]);
    const digests = search ? this.cipher.listSearchDigests(search) : [];
    const matchesIndexedKey = (row: ConflictRow): boolean =>
      !search ||
      [row.event_id, row.ordering_key].includes(toIndexKey(search)) ||
      splitDigests(row.search_digests).some((digest) => digests.includes(digest));
    await this.conflicts.removeConflicts('row', { ...criteria, accepted: false }, async (row) => {
      if (!matchesType(row.type)) return false;
      if (matchesIndexedKey(row) && !payload) return true;
      const conflict = await this.conflicts.readConflict(row.id);
      if (!conflict) return false;
      if (search && !matchesIndexedKey(row) && !this.searchMatcher.matchesContent(row, conflict, search)) return false;
      return !payload || createPayloadMatcher(payload)(conflict, this.settings.sources.get(row.source)?.provider);
    });
  }

  async acceptConflict(id: number): Promise<Ingested> {
    checkId(id);
    const conflict = await this.conflicts.readConflict(id);
    if (!conflict) throw new WebhookInputError(`There is no conflict ${id}.`);
    if (conflict.accepted_event !== null) return { id: conflict.accepted_event, duplicate: true };
    if (conflict.envelope === null)
      throw new WebhookInputError(`The payload of conflict ${id} was pruned by retention.`);
    if (!this.settings.sources.has(conflict.source)) {
      throw new WebhookInputError(`The source "${conflict.source}" of conflict ${id} is not configured.`);
    }

    const row: NewRow = {
      ...conflict,
      // The scope is part of the unique key, so concurrent calls store one event, and of the idempotency keys.
      id_scope: `conflict:${computeDigest(conflict.id_scope, conflict.content_hash)}`,
      occurred_at: conflict.occurred_at === null ? null : toDate(conflict.occurred_at),
      status: 'pending',
      last_error: null,
    };
    const insertedId = await this.ingestion.ingestRow(row);
    const eventRowId = insertedId ?? (await this.events.findRowId(row));
    if (eventRowId === undefined) throw new Error(`The event of conflict ${id} was deleted during acceptance.`);
    await this.conflicts.markConflictAccepted(id, eventRowId);
    if (insertedId !== undefined) this.log.info(`Accepted conflict ${id} as event ${eventRowId}.`);
    return { id: eventRowId, duplicate: insertedId === undefined };
  }
}
