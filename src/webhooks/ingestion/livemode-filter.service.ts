import { Injectable } from '@nestjs/common';
import { computeDigest } from '../common/index-keys.js';
import { SECOND } from '../common/time.js';
import { DatabaseService } from '../database/database.service.js';
import type { Source } from '../interfaces/source.interface.js';
import { StateRepository } from '../repositories/state.repository.js';

/** How long another process's first live event can go unnoticed by this one. */
const TEST_MODE_CACHE_MS = SECOND;
const MAX_CACHED_SECRETS = 10_000;

const getStateName = (secret: string): string => `livemode:${computeDigest('livemode', secret)}`;

/** Keeps test events from live handlers. A live Stripe Connect endpoint receives both kinds under one secret. */
@Injectable()
export class LivemodeFilterService {
  private readonly cache = new Map<string, { isLive: Promise<boolean>; expiresAt: number }>();

  constructor(
    private readonly state: StateRepository,
    private readonly database: DatabaseService,
  ) {}

  /** Returns why an event must not run, if so. `secret` signed the event, and is undefined for a polled one. */
  async getDiscardReason(
    { provider }: Source,
    { payload, tenant }: { payload: unknown; tenant: string | undefined },
    secret: string | undefined,
  ): Promise<string | undefined> {
    const livemode = provider.definition.livemode;
    const isLiveEvent = livemode?.isLiveEvent(payload);
    if (isLiveEvent && secret !== undefined) await this.recordLiveSecret(getStateName(secret));
    if (isLiveEvent !== false || livemode?.required === false) return undefined;
    if (livemode?.required)
      return 'This is a test event (livemode: false), and the source has the option livemode: true.';

    const secrets = secret === undefined ? await provider.getSecrets(tenant) : [secret];
    const liveFlags = await Promise.all(secrets.map((candidate) => this.isLiveSecret(getStateName(candidate))));
    if (liveFlags.length === 0 || liveFlags.includes(false)) return undefined;
    return 'This is a test event (livemode: false), and the signing secret has signed live events. To run test events, set the option livemode: false.';
  }

  private async recordLiveSecret(name: string): Promise<void> {
    const entry = this.cache.get(name);
    if (entry?.expiresAt === Infinity) await entry.isLive;
    else
      await this.cacheResult(
        name,
        this.state.seedState({ [name]: true }, this.database.ingestion).then(() => true),
        Infinity,
      );
  }

  private isLiveSecret(name: string): Promise<boolean> {
    const entry = this.cache.get(name);
    if (entry && entry.expiresAt > performance.now()) return entry.isLive;
    const isLive = this.state.readState(name, this.database.ingestion).then(Boolean);
    return this.cacheResult(name, isLive, performance.now() + TEST_MODE_CACHE_MS);
  }

  private async cacheResult(name: string, isLive: Promise<boolean>, expiresAt: number): Promise<boolean> {
    if (this.cache.size >= MAX_CACHED_SECRETS) this.cache.clear();
    const entry = { isLive, expiresAt };
    this.cache.set(name, entry);
    try {
      if (await isLive) entry.expiresAt = Infinity;
    } catch {
      entry.expiresAt = 0;
    }
    return isLive;
  }
}
