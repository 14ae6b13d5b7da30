import { computeDigest, toIndexKey } from '../common/index-keys.js';
import type { Envelope } from '../events/content.js';
import type { Source } from '../interfaces/source.interface.js';
import type { WebhookRequest } from '../providers/core/request.js';
import type { EventRank, ProviderEvent } from '../providers/core/types.js';
import type { Identity, NewRow } from '../repositories/event-insert.repository.js';
import { computeQuickHash, NOT_COMPARABLE } from './content-hash.js';
import type { SearchKeyService } from './search-key.service.js';

const RANK_VALUES: Record<EventRank, number> = { created: -1, updated: 0, deleted: 1 };

const stringifyBigInt = (_key: string, value: unknown): unknown => (typeof value === 'bigint' ? String(value) : value);

/** A replacer is slow, and only a payload from the app's own code can hold a bigint. */
function toJson(payload: unknown): string {
  try {
    return JSON.stringify(payload);
  } catch {
    return JSON.stringify(payload, stringifyBigInt);
  }
}

export function getIdentity({ name, provider }: Source, { id, idScope, type, tenant }: ProviderEvent): Identity {
  return {
    source: name,
    tenant: toIndexKey(tenant ?? ''),
    event_id: toIndexKey(id),
    id_scope: toIndexKey(idScope ?? (provider.definition.idsPerType ? type : '')),
  };
}

interface RowOrigin {
  /** Set if the event is the whole request, whose bytes are then stored. */
  request?: WebhookRequest;
  /** Only delivered events are compared for conflicts. */
  isDelivered?: boolean;
}

/** Returns the function that builds the rows of one request. They share one serialized `envelope`. */
export function createRowBuilder(
  source: Source,
  envelope: Envelope,
  searchKeys: SearchKeyService,
  { request, isDelivered }: RowOrigin = {},
): (event: ProviderEvent) => NewRow {
  const envelopeJson = JSON.stringify(envelope);
  // An unparsed request has no other content.
  const storedRequest = source.provider.definition.bodyHasSecret && !envelope.unread ? undefined : request;
  return (event) => {
    const { id, type, tenant, orderingKey, formerIdentity } = event;
    const identity = getIdentity(source, event);
    const typeKey = toIndexKey(type);
    const orderingIndexKey = orderingKey === undefined ? undefined : toIndexKey(orderingKey);
    const isExact =
      identity.event_id === id &&
      typeKey === type &&
      identity.tenant === (tenant ?? '') &&
      orderingIndexKey === orderingKey;
    const row: NewRow = {
      source: identity.source,
      tenant: identity.tenant,
      event_id: identity.event_id,
      id_scope: identity.id_scope,
      type: typeKey,
      ordering_key: orderingIndexKey ?? null,
      key_hash: orderingKey === undefined ? null : computeDigest(source.name, tenant, orderingKey),
      occurred_at: event.occurredAt ?? null,
      event_rank: RANK_VALUES[event.rank ?? 'updated'],
      status: 'pending',
      last_error: null,
      // Concatenated, because V8 then shares the headers between rows until each row is written.
      envelope: isExact
        ? envelopeJson
        : `${envelopeJson.slice(0, -1)},"exact":${JSON.stringify({ id, type, tenant, orderingKey })}}`,
      payload: storedRequest?.isJsonBody(event.payload) ? null : toJson(event.payload ?? null),
      body: storedRequest?.content ?? null,
      content_hash: NOT_COMPARABLE,
      search_digests: envelope.unread
        ? null
        : searchKeys.computeSearchDigests(source, { payload: event.payload, type, headers: envelope.headers }),
      formerIdentity: formerIdentity && getIdentity(source, { ...event, ...formerIdentity }),
    };
    if (isDelivered) row.content_hash = computeQuickHash(source.provider, row, event.payload);
    return row;
  };
}
