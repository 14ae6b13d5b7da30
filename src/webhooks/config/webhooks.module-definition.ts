import { ConfigurableModuleBuilder } from '@nestjs/common';
import type { InboxOptions } from '../interfaces/webhooks-options.interface.js';

export const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } = new ConfigurableModuleBuilder<InboxOptions>({
  moduleName: 'Webhooks',
})
  .setClassMethodName('forRoot')
  .setFactoryMethodName('createWebhooksOptions')
  .build();
