import { Inject, Injectable } from '@nestjs/common';
import { DiscoveryService } from '@nestjs/core';
import type { StandardSchemaV1 } from '@standard-schema/spec';
import { withErrorPrefix } from '../common/text.js';
import { mergeRetryOptions, type RetryPolicy } from '../config/retry-policy.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import type { Subscription } from '../decorators/on-webhook.decorator.js';
import { PARSER_HANDLER } from '../events/progress.js';
import type { HandlerRegistration } from '../events/registration.js';
import type { HandlerOptions } from '../interfaces/handler-options.interface.js';
import { findDecoratedMethods, type DecoratedMethod } from './handler-explorer.js';
import { parseSubscription, type KeyFunctions } from './handler-limits.js';

export interface Handler extends HandlerRegistration {
  name: string;
  keys: KeyFunctions;
  /** Set for the handler that parses stored requests. */
  isInternal?: boolean;
  schema: StandardSchemaV1 | undefined;
  skipStale: string | undefined;
  retry: RetryPolicy;
  timeoutMs: number;
  invoke: DecoratedMethod['invoke'];
}

function resolveSources({ source, skipStale }: HandlerOptions, { sources }: Settings): string[] {
  const sourceNames = [...sources.keys()];
  if (source === undefined && sourceNames.length > 1) {
    throw new Error(
      `there are several sources, so say which it is for: { source: '${sourceNames[0]}' }, a list, or '*'.`,
    );
  }
  const names = source === undefined || source === '*' ? sourceNames : [source].flat();
  if (names.length === 0) throw new Error('source is an empty list.');
  for (const name of names) {
    const provider = sources.get(name)?.provider;
    if (!provider) throw new Error(`there is no source "${name}". The sources are: ${sourceNames.join(', ')}.`);
    if (skipStale !== undefined && !provider.supportsSkipStale) {
      throw new Error(`skipStale needs orderingKey and occurredAt on the source "${name}".`);
    }
  }
  return names;
}

function toHandler(method: DecoratedMethod, subscription: Subscription, settings: Settings): Handler {
  const { types, options, isBatch } = subscription;
  const { limits, keys } = parseSubscription(subscription);
  if (method.subscriptions.some((other) => other.isBatch !== isBatch)) {
    throw new Error('a method cannot have both @OnWebhook and @OnWebhookBatch, which pass different arguments.');
  }
  const { name = method.label, formerNames = [], schema, skipStale } = options;
  return {
    name,
    names: [formerNames, name].flat(),
    sources: resolveSources(options, settings),
    types,
    limits,
    keys,
    schema,
    skipStale,
    retry: mergeRetryOptions(settings.retry, options.retry),
    timeoutMs: options.timeoutMs ?? settings.worker.timeoutMs,
    invoke: method.invoke,
  };
}

/** The app's handlers, checked against the sources and each other. */
@Injectable()
export class HandlerRegistry {
  readonly all: Handler[] = [];

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly discovery: DiscoveryService,
  ) {}

  register(): void {
    const { settings } = this;
    const methods = findDecoratedMethods(this.discovery);
    const owners = new Map<string, DecoratedMethod>();
    for (const method of methods) {
      for (const subscription of method.subscriptions) {
        withErrorPrefix(`@OnWebhook${subscription.isBatch ? 'Batch' : ''} on ${method.label}`, () => {
          const handler = toHandler(method, subscription, settings);
          for (const name of handler.names) {
            const owner = owners.get(name) ?? method;
            if (owner !== method) {
              throw new Error(
                `the name "${name}" is taken by ${owner.label}. Give one of them its own name, or provide the class in one module only.`,
              );
            }
            owners.set(name, method);
          }
          this.all.push(handler);
        });
      }
    }
  }

  /** Its job parses a request again that was stored unparsed. */
  get parser(): Handler {
    const { sources, retry, worker } = this.settings;
    return {
      name: PARSER_HANDLER,
      names: [PARSER_HANDLER],
      sources: [...sources.keys()],
      types: [],
      limits: {},
      keys: {},
      isInternal: true,
      schema: undefined,
      skipStale: undefined,
      retry,
      timeoutMs: worker.timeoutMs,
      invoke: () => undefined,
    };
  }
}
