import { Module, type DynamicModule, type OnModuleDestroy } from '@nestjs/common';
import { createKeysSchema, parseValue } from './common/schema.js';
import type { WebhooksAsyncOptions, WebhooksOptions } from './interfaces/webhooks-options.interface.js';
import { WebhooksCoreModule } from './webhooks-core.module.js';
import { WebhooksLifecycleService } from './webhooks-lifecycle.service.js';

const asyncOptionsSchema = createKeysSchema([
  'imports',
  'inject',
  'useFactory',
  'useClass',
  'useExisting',
  'path',
  'routes',
  'decorators',
]);

/** Not global itself, so that Nest stops it, and with it the handlers, before the global modules that they use. */
@Module({})
export class WebhooksModule implements OnModuleDestroy {
  constructor(private readonly lifecycle: WebhooksLifecycleService) {}

  static forRoot({ path, routes, decorators, ...options }: WebhooksOptions): DynamicModule {
    return this.forRootAsync({ path, routes, decorators, useFactory: () => options });
  }

  static forRootAsync(options: WebhooksAsyncOptions): DynamicModule {
    parseValue(asyncOptionsSchema, options, 'WebhooksModule.forRootAsync');
    if (!(options.useFactory ?? options.useClass ?? options.useExisting)) {
      throw new Error('WebhooksModule.forRootAsync needs useFactory, useClass or useExisting.');
    }
    return { module: WebhooksModule, imports: [WebhooksCoreModule.create(options)] };
  }

  onModuleDestroy(): Promise<void> {
    return this.lifecycle.stopWorkers();
  }
}
