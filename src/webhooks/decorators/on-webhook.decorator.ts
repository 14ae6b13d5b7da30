import type { ImpliedSource, PayloadOf } from '../interfaces/event-maps.interface.js';
import type { BatchHandlerOptions, HandlerOptions } from '../interfaces/handler-options.interface.js';

export interface Subscription {
  types: readonly string[];
  options: HandlerOptions & BatchHandlerOptions;
  isBatch: boolean;
}

type AnnotatedPayload<Method> = Method extends (event: infer Event, ...rest: never[]) => unknown
  ? Event extends { payload: infer Payload }
    ? Payload
    : unknown
  : unknown;

/** The schema's output, or else the payload type in the source's event map. */
type DeliveredPayload<Type extends string, Source extends string, Output, Annotation> = unknown extends Output
  ? PayloadOf<[Source] extends [never] ? ImpliedSource<Annotation> & string : Source, Type>
  : Output;

/** Adds a property that no method has, whose name and type make the compiler's message, if the annotation is wrong. */
type PayloadCheck<Payload, Annotation> = unknown extends Payload
  ? unknown
  : [Payload] extends [Annotation]
    ? unknown
    : { 'the handler must accept this payload': Payload };

export interface HandlerDecorator<Type extends string, Source extends string, Output> {
  <Method>(
    prototype: object,
    method: string | symbol,
    descriptor: TypedPropertyDescriptor<Method> &
      PayloadCheck<DeliveredPayload<Type, Source, Output, AnnotatedPayload<Method>>, AnnotatedPayload<Method>>,
  ): void;
  /** Never called. This overload makes the type assignable to `MethodDecorator`, which `applyDecorators` requires. */
  (prototype: object, method: string | symbol, descriptor: PropertyDescriptor, unused: never): void;
}

const SUBSCRIPTIONS = 'webhook-inbox:subscriptions';

/** Runs the method for each event of these types. `*` in a type matches any substring. */
export function OnWebhook<Type extends string, Source extends string = never, Output = unknown>(
  type: Type | readonly Type[],
  options: HandlerOptions<Source, Output> = {},
): HandlerDecorator<NoInfer<Type>, NoInfer<Source>, NoInfer<Output>> {
  return createDecorator({ types: [type].flat(), options, isBatch: false });
}

/** Runs the method with an array of events of these types, and a `WebhookBatchContext`. */
export function OnWebhookBatch(type: string | readonly string[], options: BatchHandlerOptions = {}): MethodDecorator {
  return createDecorator({ types: [type].flat(), options, isBatch: true });
}

function createDecorator(subscription: Subscription): (prototype: object, method: string | symbol) => void {
  return (prototype, method) => {
    if (typeof prototype === 'function')
      throw new Error(`@OnWebhook cannot decorate the static method ${String(method)}.`);
    // Stored on the prototype, not the function, which another decorator may replace.
    const subscriptions = (Reflect.getOwnMetadata(SUBSCRIPTIONS, prototype, method) ?? []) as Subscription[];
    Reflect.defineMetadata(SUBSCRIPTIONS, [subscription, ...subscriptions], prototype, method);
  };
}

export function getSubscriptions(prototype: object, method: string): Subscription[] {
  return (Reflect.getMetadata(SUBSCRIPTIONS, prototype, method) ?? []) as Subscription[];
}
