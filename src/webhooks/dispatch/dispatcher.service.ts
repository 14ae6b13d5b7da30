import { Inject, Injectable } from '@nestjs/common';
import { LazyModuleLoader } from '@nestjs/core';
import { Batcher } from '../common/batcher.js';
import { getErrorMessage } from '../common/text.js';
import { SECOND, sleep } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import { WorkNotifier } from '../events/work-notifier.js';
import { StateRepository } from '../repositories/state.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { WorkerService } from '../worker/worker.service.js';
import type { BullTransport } from './bull-transport.js';

const LIST_KEYS_PER_MESSAGE = 500;
/** A BullMQ job costs as much as several events, so under load each carries the notifications of this long. */
const MESSAGE_SPACING_MS = 20;

/** Carries notifications between processes through BullMQ. Without Redis, other processes find the work by polling. */
@Injectable()
export class DispatcherService {
  private transport?: BullTransport;
  private retryRedisAt = 0;
  private broadcastAt = -Infinity;
  private readonly messages = new Batcher<readonly string[]>({
    flush: (batch) => this.sendListKeys([...new Set(batch.flat())]),
    maxItems: LIST_KEYS_PER_MESSAGE,
    maxBytes: LIST_KEYS_PER_MESSAGE,
    getBytes: (listKeys) => listKeys.length,
    spacingMs: () => MESSAGE_SPACING_MS,
  });

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly state: StateRepository,
    private readonly registry: RegistryService,
    private readonly worker: WorkerService,
    private readonly notifier: WorkNotifier,
    private readonly modules: LazyModuleLoader,
    private readonly log: WebhooksLogger,
  ) {}

  async start(): Promise<void> {
    const { redis } = this.settings;
    if (!redis) return;
    // Loaded only here, so that an app without Redis need not install these packages.
    const { BullTransport } = await import('./bull-transport.js').catch((error: unknown) => {
      throw new Error(
        `The redis option needs the packages @nestjs/bullmq, bullmq and ioredis: ${getErrorMessage(error)}`,
      );
    });
    this.transport = await BullTransport.open(redis, this.state.inboxId, this.modules, this.log);
    this.notifier.on('broadcast', (listKeys) => this.broadcast(listKeys));
  }

  startConsumer(): void {
    this.transport?.startConsumer((listKeys) => this.receiveListKeys(listKeys));
  }

  async stopConsumer(): Promise<void> {
    await this.transport?.stopConsumer();
  }

  async close(): Promise<void> {
    const { transport } = this;
    this.transport = undefined;
    this.notifier.removeAllListeners('broadcast');
    await transport?.close();
  }

  /** A message that no other process needs is still sent now and then, so that a Redis failure is logged early. */
  private broadcast(listKeys: readonly string[]): void {
    const now = performance.now();
    const isOnlyWorker = this.notifier.claimant !== undefined && this.registry.snapshot.workerCount === 1;
    const isNeeded = listKeys.length > 0 && !isOnlyWorker;
    if (now < this.retryRedisAt || (!isNeeded && now - this.broadcastAt < SECOND)) return;
    this.broadcastAt = now;
    void this.messages.add(listKeys);
  }

  private async sendListKeys(listKeys: string[]): Promise<void> {
    if (performance.now() < this.retryRedisAt || (await this.transport?.sendListKeys(listKeys))) return;
    this.retryRedisAt = performance.now() + SECOND;
  }

  private async receiveListKeys(listKeys: string[]): Promise<void> {
    this.notifier.emit('lists', listKeys);
    // A busy process leaves the next message to the others.
    if (!this.worker.scheduler.hasFreeSlots) await sleep(MESSAGE_SPACING_MS);
  }
}
