import { BullModule, getQueueToken } from '@nestjs/bullmq';
import type { LazyModuleLoader } from '@nestjs/core';
import { Worker, type ConnectionOptions, type Queue } from 'bullmq';
import { getErrorMessage } from '../common/text.js';
import { awaitWithTimeout } from '../common/time.js';
import type { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { RedisOptions } from '../interfaces/webhooks-options.interface.js';
import {
  COMMAND_TIMEOUT_MS,
  createRedisClient,
  getQueuePrefix,
  isClusterClient,
  type RedisClient,
} from './redis-clients.js';

/** No job is added while this many are waiting. Workers find the remaining events by polling the database. */
export const MAX_WAITING_JOBS = 200;

/**
 * A URL or options do not say whether the server is sharded; its errors do. `CROSSSLOT` requires a hash tag in the
 * queue name, and `MOVED` also requires a cluster client.
 */
const TOPOLOGY = { standalone: 0, hashTag: 1, cluster: 2 };

type ListKeyProcessor = (listKeys: string[]) => Promise<void>;

/** Sends list keys to workers through BullMQ. A job holds no state, so it is never retried or retained. */
export class BullTransport {
  private topology: number;
  private queue?: Queue<string[]>;
  private producerClient?: RedisClient;
  private consumer?: { worker: Worker<string[]>; client: RedisClient };
  private processListKeys?: ListKeyProcessor;
  private reconnection?: Promise<void>;
  private isClosed = false;

  private constructor(
    private readonly redis: string | RedisOptions,
    private readonly inboxId: string,
    private readonly modules: LazyModuleLoader,
    private readonly log: WebhooksLogger,
  ) {
    this.topology = isClusterClient(redis) ? TOPOLOGY.cluster : TOPOLOGY.standalone;
  }

  /** Never waits for Redis. The queue name contains `inboxId`, so that several apps can share one Redis. */
  static async open(
    redis: string | RedisOptions,
    inboxId: string,
    modules: LazyModuleLoader,
    log: WebhooksLogger,
  ): Promise<BullTransport> {
    const transport = new BullTransport(redis, inboxId, modules, log);
    await transport.openProducer();
    return transport;
  }

  /** Returns false if the job may not have been added. */
  async sendListKeys(listKeys: string[]): Promise<boolean> {
    const addJob = async (queue: Queue<string[]>): Promise<boolean> => {
      if ((await queue.getWaitingCount()) >= MAX_WAITING_JOBS) return false;
      await queue.add('events', listKeys, { removeOnComplete: true, removeOnFail: true });
      return true;
    };
    try {
      return !!this.queue && (await awaitWithTimeout(addJob(this.queue), COMMAND_TIMEOUT_MS, 'Redis'));
    } catch (error) {
      this.handleError(error);
      return false;
    }
  }

  /** The next job is fetched when `processListKeys` resolves. */
  startConsumer(processListKeys: ListKeyProcessor): void {
    this.processListKeys = processListKeys;
    this.openConsumer();
  }

  async stopConsumer(): Promise<void> {
    this.processListKeys = undefined;
    await this.closeConsumer();
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await this.reconnection;
    await Promise.all([this.stopConsumer(), this.closeProducer()]);
  }

  private createClient(role: 'producer' | 'consumer'): RedisClient {
    const client = createRedisClient(this.redis, role, this.topology === TOPOLOGY.cluster);
    client.on('error', (error: unknown) => this.handleError(error));
    return client;
  }

  /** BullMQ sends no command to close a client that it was given, so the queue's shutdown hook cannot hang. */
  private async openProducer(): Promise<void> {
    const baseName = `webhook-inbox-${this.inboxId}`;
    const name = this.topology === TOPOLOGY.standalone ? baseName : `{${baseName}}`;
    const client = this.createClient('producer');
    const options = {
      connection: client as ConnectionOptions,
      skipWaitingForReady: true,
      skipVersionCheck: true,
      streams: { events: { maxLen: 100 } },
      // These would otherwise be inherited from the app's `BullModule.forRoot`.
      prefix: getQueuePrefix(this.redis),
      defaultJobOptions: undefined,
      telemetry: undefined,
      backendFactory: undefined,
      forceDisconnectOnShutdown: false,
    };
    try {
      const registration = BullModule.registerQueueAsync({ name, useFactory: () => options });
      const moduleRef = await this.modules.load(() => registration, { logger: false });
      const queue = moduleRef.get<Queue<string[]>>(getQueueToken(name));
      queue.on('error', (error) => this.handleError(error));
      this.queue = queue;
      this.producerClient = client;
    } catch (error) {
      client.disconnect();
      throw error;
    }
  }

  private openConsumer(): void {
    const { queue, processListKeys } = this;
    if (!queue || !processListKeys || this.consumer) return;
    const client = this.createClient('consumer');
    const worker = new Worker<string[]>(queue.name, (job) => processListKeys(job.data), {
      connection: client as ConnectionOptions,
      prefix: getQueuePrefix(this.redis),
      removeOnComplete: { count: 0 },
      removeOnFail: { count: 0 },
    });
    worker.on('error', (error) => this.handleError(error));
    this.consumer = { worker, client };
  }

  private async closeProducer(): Promise<void> {
    const { queue, producerClient } = this;
    this.queue = this.producerClient = undefined;
    producerClient?.disconnect();
    await queue?.close();
  }

  private async closeConsumer(): Promise<void> {
    if (!this.consumer) return;
    const { worker, client } = this.consumer;
    this.consumer = undefined;
    await awaitWithTimeout(worker.close(true), COMMAND_TIMEOUT_MS, 'Redis').catch(
      () => void worker.disconnect().catch(() => undefined),
    );
    client.disconnect();
  }

  private async reconnect(): Promise<void> {
    await Promise.all([this.closeConsumer(), this.closeProducer()]);
    if (this.isClosed) return;
    await this.openProducer();
    this.openConsumer();
  }

  private handleError(error: unknown): void {
    if (this.isClosed || this.reconnection) return;
    const message = getErrorMessage(error);
    const required = /\bMOVED\b/.test(message) ? TOPOLOGY.cluster : /\bCROSSSLOT\b/.test(message) && TOPOLOGY.hashTag;
    // A client that has been replaced can still report its last errors.
    if (required && required <= this.topology) return;
    if (required) {
      this.topology = required;
      this.reconnection = this.reconnect()
        .catch((failure: unknown) => this.log.logFailure('connect to the Redis Cluster', failure))
        .finally(() => (this.reconnection = undefined));
      return;
    }
    this.log.warn('redis', `Redis is not available (${message}). Events are still stored, and run from the database.`);
  }
}
