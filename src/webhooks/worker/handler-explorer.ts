import { ContextIdFactory, MetadataScanner, ModuleRef, type DiscoveryService } from '@nestjs/core';
import { getSubscriptions, type Subscription } from '../decorators/on-webhook.decorator.js';
import type { Webhook, WebhookContext } from '../interfaces/webhook.interface.js';

type Wrapper = ReturnType<DiscoveryService['getProviders']>[number];
type Methods = Record<string, (event: Webhook | Webhook[], context: WebhookContext) => unknown>;

export interface DecoratedMethod {
  /** `Class.method`. */
  label: string;
  subscriptions: Subscription[];
  invoke: Methods[string];
}

const isScoped = (wrapper: Wrapper): boolean => wrapper.isTransient || !wrapper.isDependencyTreeStatic();

/** A scoped factory has no instance yet, so only its token identifies its class. */
function getPrototype(wrapper: Wrapper): object | undefined {
  if (!isScoped(wrapper)) return (Object.getPrototypeOf(wrapper.instance ?? {}) as object | null) ?? undefined;
  const type: unknown = wrapper.inject ? wrapper.token : wrapper.metatype;
  return typeof type === 'function' ? (type.prototype as object | undefined) : undefined;
}

/** A scoped provider is instantiated for each attempt, with the event as its `REQUEST`. */
function createInvoker(wrapper: Wrapper, method: string): DecoratedMethod['invoke'] {
  if (!isScoped(wrapper)) return (event, context) => (wrapper.instance as Methods)[method]?.(event, context);
  const moduleRef = wrapper.host?.getProviderByKey<ModuleRef>(ModuleRef).instance as ModuleRef;
  return async (event, context) => {
    const contextId = ContextIdFactory.create();
    moduleRef.registerRequestByContextId(event, contextId);
    const instance = await moduleRef.resolve<Methods>(wrapper.token, contextId, { strict: true });
    return instance[method]?.(event, context);
  };
}

/**
 * Returns every method with `@OnWebhook`. They are called directly, so the app's guards and interceptors do not apply.
 */
export function findDecoratedMethods(discovery: DiscoveryService): DecoratedMethod[] {
  const scanner = new MetadataScanner();
  const visited = new Set<unknown>();
  return [...discovery.getProviders(), ...discovery.getControllers()].flatMap((wrapper) => {
    const prototype = wrapper.isAlias ? undefined : getPrototype(wrapper);
    // One instance can be provided under several tokens.
    const identity: unknown = isScoped(wrapper) ? wrapper : wrapper.instance;
    if (!prototype || visited.has(identity)) return [];
    visited.add(identity);
    return scanner.getAllMethodNames(prototype).flatMap((method) => {
      const subscriptions = getSubscriptions(prototype, method);
      if (subscriptions.length === 0) return [];
      return {
        label: `${prototype.constructor.name}.${method}`,
        subscriptions,
        invoke: createInvoker(wrapper, method),
      };
    });
  });
}
