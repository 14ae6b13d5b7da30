import type { CanActivate, FactoryProvider, ModuleMetadata, Type } from '@nestjs/common';
import type { DataSourceOptions } from 'typeorm';
import type { Provider } from '../providers/core/provider.js';
import type { EncryptionOptions, QuarantineOptions } from './storage.interface.js';
import type { TransactionOption } from './transaction-adapter.interface.js';

export interface WorkerOptions {
  /**
   * Processes with the same group are versions of one program. Each group runs every event that it has a handler for.
   */
  group?: string;
  /** How many jobs run at once in this process. Default: 32. */
  concurrency?: number;
  /** How long after a worker dies or freezes its events run again. Default: 30 seconds. */
  leaseMs?: number;
  /** How long one attempt of a handler may take. Default: 5 minutes. */
  timeoutMs?: number;
  /** How long a shutdown waits for running handlers. Default: 20 seconds. */
  shutdownMs?: number;
}

/** Limits on the open requests of one process. A request above a limit gets a retryable response. */
export interface LimitOptions {
  /** Default: 2,048. */
  requests?: number;
  /** Default: 128 MiB. */
  bytes?: number;
  /** How long a body may take to arrive. Default: 15 seconds. */
  bodyTimeoutMs?: number;
}

/** Ages count from when an event was received, and apply to `succeeded` and `discarded` events. */
export interface RetentionOptions {
  /** How long bodies and headers are kept. */
  payloadsMs?: number;
  /** How long rows are kept, which is also how long duplicates are detected. */
  rowsMs?: number;
  /** Applies both to `unhandled` events too. */
  unhandled?: boolean;
}

/**
 * A `viewer` sees no payloads, headers or error texts. A `reader` sees everything. Only an `operator` makes changes.
 */
export type AdminRole = 'viewer' | 'reader' | 'operator';

export interface AdminIdentity {
  /** The name in the audit log. */
  actor: string;
  role: AdminRole;
  /** Confines the caller to this tenant. */
  tenant?: string;
}

/** A request must pass every guard, and be identified by `authorize` or by a token if any of those is set. */
export interface AdminOptions {
  /** Sent as `Authorization: Bearer`, for the role `operator`. At least 16 characters. */
  token?: string;
  /** Like `token`, for the role `reader`. */
  readOnlyToken?: string;
  /**
   * Receives the request of Express or Fastify, after `guards` have run. `undefined` rejects a request without a token.
   */
  // oxlint-disable-next-line typescript/no-explicit-any -- the app's middleware and guards decide the request's type
  authorize?: (request: any) => AdminIdentity | undefined | Promise<AdminIdentity | undefined>;
  guards?: readonly (Type<CanActivate> | CanActivate)[];
  /** Such as `Public()`, to bypass the app's global guards. They have no effect on `token` and `guards`. */
  decorators?: readonly (ClassDecorator | MethodDecorator)[];
}

/** BullMQ's connection options, described here so that an app without Redis needs none of its types. */
export type RedisOptions = object;

/** The options that define the routes. With `forRootAsync`, pass them beside `useFactory`. */
export interface RoutingOptions {
  /** Default: `webhooks`. */
  path?: string;
  /** A further path for a source, to keep a URL that is already registered. */
  routes?: Record<string, string>;
  /** For the receiving route, such as the app's `Public()`. */
  decorators?: readonly (ClassDecorator | MethodDecorator)[];
}

export interface InboxOptions {
  sources: Record<string, Provider>;
  /** A URL or BullMQ connection options. Without it, work runs in the process that received it. */
  redis?: string | RedisOptions;
  /** The name of one of the app's TypeORM data sources, or connection options. Default: the app's default one. */
  dataSource?: string | DataSourceOptions;
  /** Default: true. */
  migrate?: boolean;
  /** `false` for a process that only receives. */
  worker?: WorkerOptions | false;
  retry?: RetryOptions;
  /** Makes `ctx.transaction` use the app's ORM: an adapter from `nestjs-webhook-inbox/adapters`, or a function. */
  transaction?: TransactionOption;
  limits?: LimitOptions;
  retention?: RetentionOptions;
  /** Off by default. `{}` enables it with the default limits. */
  quarantine?: QuarantineOptions;
  /** Encrypts stored bodies, payloads, headers and error texts. */
  encryption?: EncryptionOptions;
  admin?: AdminOptions;
  /** Called when an event becomes `dead`. */
  onDead?: (event: DeadEvent) => unknown;
}

export interface WebhooksOptions extends InboxOptions, RoutingOptions {}

export interface WebhooksOptionsFactory {
  createWebhooksOptions(): InboxOptions | Promise<InboxOptions>;
}

export interface WebhooksAsyncOptions extends RoutingOptions, Pick<ModuleMetadata, 'imports'> {
  inject?: FactoryProvider['inject'];
  useFactory?: FactoryProvider<InboxOptions>['useFactory'];
  useClass?: Type<WebhooksOptionsFactory>;
  useExisting?: Type<WebhooksOptionsFactory>;
}

export interface RetryOptions {
  /** The maximum number of attempts of a handler. Default: 32. */
  attempts?: number;
  /** Milliseconds to wait after the failed attempt with this number. Default: 1 s, doubling up to 4 hours. */
  backoff?: (attempt: number) => number;
}

export interface DeadEvent {
  /** The event's row id. */
  id: number;
  /** The provider's id. */
  eventId: string;
  source: string;
  tenant: string | undefined;
  type: string;
  error: string;
}
