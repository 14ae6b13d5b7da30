import type { StandardSchemaV1 } from '@standard-schema/spec';
import type { Webhook } from './webhook.interface.js';
import type { RetryOptions } from './webhooks-options.interface.js';

/** Events for which it returns the same value share a limit. */
// oxlint-disable-next-line typescript/no-explicit-any -- the function may annotate any payload type
export type KeyFunction = (event: Webhook<any>) => string | number | undefined;

export interface HandlerOptions<Source extends string = string, Output = unknown> {
  /** A source's name, an array of names, or `'*'`. Optional if there is only one source. */
  source?: Source | readonly Source[];
  /** The identity under which progress is stored. Default: `Class.method`. */
  name?: string;
  /** The handler's previous names, oldest first. */
  formerNames?: readonly string[];
  /** An event whose payload fails validation is `dead` immediately. The handler receives the schema's output. */
  schema?: StandardSchemaV1<unknown, Output>;
  /**
   * The name of a watermark. Skips an event that is older than the newest one applied under this name and ordering key.
   */
  skipStale?: string;
  retry?: RetryOptions;
  timeoutMs?: number;
  /** The maximum number of concurrent executions across all processes, for the whole handler or for each `key`. */
  concurrency?: number | { limit: number; key?: KeyFunction };
  /** At most `limit` starts in any `periodMs` across all processes, for the whole handler or for each `key`. */
  throttle?: { limit: number; periodMs: number; key?: KeyFunction };
  /**
   * Runs on the newest event of a key once none has arrived for `periodMs`, or after `maxWaitMs` (default: the longer
   * of 5 minutes and 10 periods). `key` defaults to the ordering key.
   */
  debounce?: { periodMs: number; maxWaitMs?: number; key?: KeyFunction };
  /** A later event of an ordering key waits while an earlier one is retrying or `dead`. */
  strictOrder?: boolean;
  /** A higher priority starts first. Default: 0. */
  priority?: number;
}

export interface BatchHandlerOptions<Source extends string = string, Output = unknown> extends Omit<
  HandlerOptions<Source, Output>,
  'debounce' | 'strictOrder'
> {
  /** The maximum number of events in one batch. Default: 100. */
  maxSize?: number;
  /** How long an event waits for its batch to fill. Default: 100 ms. */
  maxWaitMs?: number;
}
