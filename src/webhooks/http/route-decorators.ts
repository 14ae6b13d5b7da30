import { UseGuards, UseInterceptors, type Type } from '@nestjs/common';

type Decorator = ClassDecorator | MethodDecorator;

/** Its metadata keys are those under which Nest stores guards and interceptors. */
@UseGuards()
@UseInterceptors()
class EnhancerProbe {}

export function decorateMethod(controller: Type, name: string, decorator: MethodDecorator): void {
  const prototype = controller.prototype as object;
  const descriptor = Object.getOwnPropertyDescriptor(prototype, name) as PropertyDescriptor;
  Object.defineProperty(prototype, name, decorator(prototype, name, descriptor) ?? descriptor);
}

/** An app's guard may read the metadata of `decorator` from the class or from the method. */
function decorateClassAndMethods(controller: Type, methods: readonly string[], decorator: Decorator): void {
  const applications = [
    () => (decorator as ClassDecorator)(controller),
    () => methods.forEach((name) => decorateMethod(controller, name, decorator as MethodDecorator)),
  ];
  const failures: unknown[] = [];
  for (const apply of applications) {
    try {
      apply();
    } catch (error) {
      // Many decorators support only one of the two targets.
      failures.push(error);
    }
  }
  if (failures.length === applications.length) {
    throw new Error('WebhooksModule: decorators must be an array, such as [Public()].', { cause: failures[0] });
  }
}

/** A guard or interceptor that is applied to both the class and a method would run twice. */
function removeDuplicateEnhancers(controller: Type, method: object): void {
  for (const key of Reflect.getOwnMetadataKeys(EnhancerProbe)) {
    const getEnhancers = (target: object): unknown[] => (Reflect.getMetadata(key, target) ?? []) as unknown[];
    const methodEnhancers = getEnhancers(method).filter((enhancer) => !getEnhancers(controller).includes(enhancer));
    Reflect.defineMetadata(key, methodEnhancers, method);
  }
}

/** Applies the app's decorators, such as `Public()`, to these routes, so that each acts once. */
export function decorateRoutes(controller: Type, methods: readonly string[], decorators: readonly Decorator[]): void {
  for (const decorator of decorators) decorateClassAndMethods(controller, methods, decorator);
  for (const name of methods)
    removeDuplicateEnhancers(controller, Reflect.get(controller.prototype as object, name) as object);
}
