import { withErrorPrefix } from '../common/text.js';
import { DEFAULT_GROUP } from '../common/limits.js';
import { createKeysSchema, parseValue } from '../common/schema.js';
import { MINUTE, SECOND } from '../common/time.js';
import type { Source } from '../interfaces/source.interface.js';
import type {
  InboxOptions,
  LimitOptions,
  RoutingOptions,
  WorkerOptions,
} from '../interfaces/webhooks-options.interface.js';
import { checkProvider } from '../providers/core/check-provider.js';
import { checkRetentionCoversDuplicates } from './retention-options.js';
import { nameSchema, optionsSchema } from './options-schema.js';
import { DEFAULT_RETRY, mergeRetryOptions, type RetryPolicy } from './retry-policy.js';

/** The options, validated and with their defaults. */
export interface Settings extends Omit<InboxOptions, 'sources' | 'worker' | 'retry' | 'limits' | 'migrate'> {
  sources: ReadonlyMap<string, Source>;
  migrate: boolean;
  runsHandlers: boolean;
  worker: Required<WorkerOptions>;
  retry: RetryPolicy;
  limits: Required<LimitOptions>;
  path: string;
  routes: Record<string, string>;
}

const DEFAULT_WORKER = {
  group: DEFAULT_GROUP,
  concurrency: 32,
  leaseMs: 30 * SECOND,
  timeoutMs: 5 * MINUTE,
  shutdownMs: 20 * SECOND,
};
const DEFAULT_LIMITS = { requests: 2048, bytes: 128 * 1024 * 1024, bodyTimeoutMs: 15 * SECOND };

function applyDefaults<Values extends object>(defaults: Values, overrides: Partial<Values> = {}): Values {
  return { ...defaults, ...Object.fromEntries(Object.entries(overrides).filter(([, value]) => value !== undefined)) };
}

function parseSources(sources: InboxOptions['sources'] | undefined): Map<string, Source> {
  const entries = Object.entries(sources ?? {});
  if (entries.length === 0) throw new Error('sources needs an entry, such as { payments: hmac({ secret }) }.');
  for (const [name, provider] of entries) {
    withErrorPrefix(`source "${name}"`, () => {
      parseValue(nameSchema, name, 'its name');
      if (!provider?.definition) throw new Error('it must be the result of a provider, such as hmac({ secret }).');
      checkProvider(provider);
    });
  }
  return new Map(entries.map(([name, provider]) => [name, { name, provider }]));
}

/** Throws, with the fix in the message, for invalid options. */
export function toSettings(options: InboxOptions, { path = 'webhooks', routes = {} }: RoutingOptions): Settings {
  return withErrorPrefix('WebhooksModule', () => {
    const misplacedName = ['path', 'routes', 'decorators'].find((name) => name in (options ?? {}));
    if (misplacedName) throw new Error(`${misplacedName} goes beside useFactory or useClass, not in what they return.`);
    parseValue(optionsSchema, options, 'forRoot');
    const sources = parseSources(options.sources);
    checkRetentionCoversDuplicates(options.retention, sources.values());
    parseValue(createKeysSchema([...sources.keys()]), routes, 'routes');
    return {
      ...options,
      sources,
      migrate: options.migrate ?? true,
      runsHandlers: options.worker !== false,
      worker: applyDefaults(DEFAULT_WORKER, options.worker || undefined),
      retry: mergeRetryOptions(DEFAULT_RETRY, options.retry),
      limits: applyDefaults(DEFAULT_LIMITS, options.limits),
      path,
      routes,
    };
  });
}
