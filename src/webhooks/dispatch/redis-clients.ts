import { Cluster, Redis, type RedisOptions as ClientOptions } from 'ioredis';
import type { RedisOptions } from '../interfaces/webhooks-options.interface.js';

export type RedisClient = Redis | Cluster;

export const COMMAND_TIMEOUT_MS = 1000;

/** The producer fails fast while Redis is down. The consumer blocks on the queue, so it must have no timeout. */
const ROLE_OPTIONS = {
  producer: { enableOfflineQueue: false, commandTimeout: COMMAND_TIMEOUT_MS },
  consumer: { enableOfflineQueue: true, commandTimeout: undefined, socketTimeout: undefined },
};

/** BullMQ rejects a client with `keyPrefix`, and a consumer with `maxRetriesPerRequest`. */
const COMMON_OPTIONS = { keyPrefix: '', lazyConnect: false, maxRetriesPerRequest: null };

// Not `instanceof`: the app may have another copy of ioredis.
const isClient = (redis: unknown): redis is RedisClient => typeof (redis as Redis).defineCommand === 'function';

export const isClusterClient = (redis: unknown): redis is Cluster => isClient(redis) && redis.isCluster;

/** The app's `keyPrefix`, which an ACL may require, becomes part of BullMQ's own prefix. */
export function getQueuePrefix(redis: string | RedisOptions): string {
  const { keyPrefix = '' } = (isClient(redis) ? redis.options : redis) as ClientOptions;
  return `${keyPrefix}bull`;
}

/**
 * Creates a client that the caller must disconnect; a client of the app only supplies its settings.
 * With `useCluster`, the configured server is the startup node of a cluster client.
 */
export function createRedisClient(
  redis: string | RedisOptions,
  role: keyof typeof ROLE_OPTIONS,
  useCluster: boolean,
): RedisClient {
  const overrides = { ...COMMON_OPTIONS, ...ROLE_OPTIONS[role] };
  const { enableOfflineQueue, ...nodeOptions } = overrides;
  const clusterOptions = { enableOfflineQueue, keyPrefix: '', lazyConnect: false, scaleReads: 'master' as const };
  if (isClusterClient(redis)) {
    return redis.duplicate([], { ...clusterOptions, redisOptions: { ...redis.options.redisOptions, ...nodeOptions } });
  }

  const configured = isClient(redis) ? redis.options : typeof redis === 'string' ? { url: redis } : redis;
  const { url, ...options } = { ...configured, ...overrides, lazyConnect: useCluster } as ClientOptions & {
    url?: string;
  };
  const client = url ? new Redis(url, options) : new Redis(options);
  if (!useCluster) return client;
  const { host, port, username, password, tls, family } = client.options;
  const redisOptions = { username, password, tls, family, ...nodeOptions };
  // The ready check can go to the startup node, which is disconnected if the slot map does not list its address.
  return new Cluster([{ host, port }], { ...clusterOptions, redisOptions, enableReadyCheck: false });
}
