import { Inject, Injectable } from '@nestjs/common';
import { z } from 'zod';
import { createOptionsSchema, textSchema } from '../common/schema.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import { getIdentity } from '../ingestion/event-rows.js';
import { IngestionService } from '../ingestion/ingestion.service.js';
import type { Ingested, TrustedEvent } from '../interfaces/management.interface.js';
import type { Source } from '../interfaces/source.interface.js';
import { asText } from '../providers/core/fields.js';
import type { ProviderEvent, WebhookHeaders } from '../providers/core/types.js';
import { EventRepository } from '../repositories/event.repository.js';
import { parseInput, requireSource } from './event-filter.js';

const eventSchema = createOptionsSchema({
  id: z.custom((id) => asText(id) !== undefined, 'must be a string or a number'),
  type: textSchema,
  payload: z.unknown(),
  tenant: textSchema,
  headers: z.unknown(),
});

/** Throws if the event would get another unique key than a delivery of it gets. */
function toProviderEvent({ name, provider }: Source, input: TrustedEvent, headers: WebhookHeaders): ProviderEvent {
  const { type, tenant, payload = {} } = input;
  const id = asText(input.id);
  const throwMissing = (field: string): never => {
    throw new WebhookInputError(`An event of "${name}" needs ${field}, and its payload has none.`);
  };
  const event = provider.describe({ id, type, payload }, headers, tenant, () => throwMissing('an id'));
  if (provider.hasTenantInUrl && tenant === undefined) throwMissing('a tenant');
  if (provider.definition.idsPerType && type === undefined && event.type === 'unknown') throwMissing('a type');
  return { ...event, id: id ?? event.id };
}

/** Stores events from the app's own code, without verification. */
@Injectable()
export class TrustedIngestionService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly events: EventRepository,
    private readonly ingestion: IngestionService,
  ) {}

  async ingest(name: string, input: TrustedEvent, handled: boolean): Promise<Ingested> {
    const source = requireSource(this.settings, name);
    parseInput(eventSchema, input, 'The event');
    const headers = Object.fromEntries(
      Object.entries(input.headers ?? {}).map(([key, text]) => [key.toLowerCase(), text]),
    );
    const event = toProviderEvent(source, input, headers);

    const id = await this.ingestion.ingestTrusted(source, event, headers, handled);
    if (id !== undefined) return { id, duplicate: false };
    const originalId = await this.events.findRowId(getIdentity(source, event));
    // Retention may have deleted the original event since the insert.
    return originalId === undefined ? this.ingest(name, input, handled) : { id: originalId, duplicate: true };
  }
}
