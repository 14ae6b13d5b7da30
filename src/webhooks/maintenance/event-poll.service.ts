import { Injectable } from '@nestjs/common';
import { toIndexKey } from '../common/index-keys.js';
import { MINUTE } from '../common/time.js';
import { getDeliveryRecordKey, getRecordedHeader } from '../ingestion/delivery-records.js';
import { IngestionService } from '../ingestion/ingestion.service.js';
import type { PollCounts } from '../interfaces/management.interface.js';
import type { Source } from '../interfaces/source.interface.js';
import { runAbortable } from '../providers/clients/run-abortable.js';
import { createTypeMatcher } from '../providers/core/type-patterns.js';
import type { Poll, PollContext, PolledEvent, ProviderEvent } from '../providers/core/types.js';
import { DuplicateRepository } from '../repositories/duplicate.repository.js';
import { IdempotencyRepository } from '../repositories/idempotency.repository.js';

const MAX_PENDING_INSERTS = 200;
/** A `fetch` that yields nothing for this long would otherwise hold the source's lease indefinitely. */
const IDLE_TIMEOUT_MS = 10 * MINUTE;

export interface PollJob extends Omit<PollContext, 'stored' | 'keepAlive'> {
  source: Source;
  idleTimeoutMs?: number;
  /** Incremented during the poll, so that it is correct after a failure too. */
  counts: PollCounts;
}

/** Throws when `context.signal` aborts or `fetch` is idle for too long, even if `fetch` ignores the signal. */
async function* fetchWithIdleTimeout(
  fetch: Poll,
  context: Omit<PollContext, 'keepAlive'>,
  idleTimeoutMs = IDLE_TIMEOUT_MS,
): AsyncIterable<PolledEvent> {
  const idleTimeout = new AbortController();
  const signal = AbortSignal.any([context.signal, idleTimeout.signal]);
  const idleTimer = setTimeout(
    () => idleTimeout.abort(new Error(`the event list yielded nothing for ${idleTimeoutMs} ms`)),
    idleTimeoutMs,
  );
  const events = (async function* () {
    yield* fetch({ ...context, signal, keepAlive: () => void idleTimer.refresh() });
  })();
  try {
    for (;;) {
      const next = await runAbortable(() => events.next(), signal);
      if (next.done) return;
      idleTimer.refresh();
      yield next.value;
    }
  } finally {
    clearTimeout(idleTimer);
    events.return(undefined).catch(() => undefined);
  }
}

/** Reads a provider's list of events once, and stores those that are missing. */
@Injectable()
export class EventPollService {
  constructor(
    private readonly ingestion: IngestionService,
    private readonly duplicates: DuplicateRepository,
    private readonly idempotency: IdempotencyRepository,
  ) {}

  /** Resolves only if the whole list was read and every event that it yielded is stored. */
  async pollEvents({ source, counts, idleTimeoutMs, ...context }: PollJob): Promise<void> {
    const { provider } = source;
    const { tenant, types } = context;
    const fetch = provider.options.reconcile?.fetch ?? (provider.definition.poll?.fetch as Poll);
    const matchesType = createTypeMatcher(types ?? ['*']);
    const stored: PollContext['stored'] = (ids) => this.findKnownIds(source, tenant, ids);

    const storeEvent = async (polled: PolledEvent): Promise<void> => {
      // Stored empty, it would run, and its real delivery would be dropped as a duplicate.
      if (polled.payload === undefined || polled.payload === null) {
        throw new Error(`the polled event "${polled.id}" has no payload`);
      }
      const event = provider.describePolled(polled, tenant);
      if (!matchesType(event.type)) return;
      await this.checkPolledTenant(source, event);
      const { outcome } = await this.ingestion.ingestPolled(source, event, polled.headers ?? {});
      counts.checked++;
      if (outcome === 'accepted') counts.found++;
      if (outcome === 'rejected' || !getRecordedHeader(provider)) return;
      await this.idempotency.insertRecords([
        { name: getDeliveryRecordKey(source.name, tenant, String(polled.id)), value: '' },
      ]);
    };

    // An event that cannot be stored blocks the checkpoint, but not the events after it.
    let firstFailure: { error: unknown } | undefined;
    const pendingInserts: Promise<unknown>[] = [];
    try {
      for await (const polled of fetchWithIdleTimeout(fetch, { ...context, stored }, idleTimeoutMs)) {
        pendingInserts.push(storeEvent(polled).catch((error: unknown) => (firstFailure ??= { error })));
        if (pendingInserts.length === MAX_PENDING_INSERTS) await Promise.all(pendingInserts.splice(0));
      }
    } finally {
      await Promise.all(pendingInserts);
    }
    if (firstFailure) throw firstFailure.error;
  }

  /** Returns those of the provider's `ids` that are known to be stored. */
  private async findKnownIds(
    { name, provider }: Source,
    tenant: string | undefined,
    ids: readonly string[],
  ): Promise<Set<string>> {
    const { definition, options } = provider;
    const hasTenant = provider.hasTenantInUrl || Boolean(options.tenant ?? definition.tenant);
    const indexKeys = options.id || definition.idsPerType ? [] : ids.map(toIndexKey);
    const storedKeys = new Set(
      await this.duplicates.findStoredIds(name, hasTenant ? toIndexKey(tenant ?? '') : '', indexKeys),
    );
    const getRecordKey = (id: string): string => getDeliveryRecordKey(name, tenant, id);
    const recordKeys = new Set(
      getRecordedHeader(provider) && (await this.idempotency.findDeliveryRecords(ids.map(getRecordKey))),
    );
    return new Set(ids.filter((id) => storedKeys.has(toIndexKey(id)) || recordKeys.has(getRecordKey(id))));
  }

  /** Throws if the event's delivery is stored under another tenant, which shows that `reconcile.tenants` is wrong. */
  private async checkPolledTenant({ name, provider }: Source, event: ProviderEvent): Promise<void> {
    if (!provider.definition.poll?.omitsTenant || provider.hasTenantInUrl) return;
    const tenants = await this.duplicates.findEventTenants(name, toIndexKey(event.id));
    if (tenants.length === 0 || tenants.includes(toIndexKey(event.tenant ?? ''))) return;
    throw new Error(
      `event "${event.id}" is stored under the tenant "${tenants[0]}" but was polled for "${event.tenant ?? ''}", ` +
        'so it would run twice; reconcile.tenants must have the tenants that deliveries name',
    );
  }
}
