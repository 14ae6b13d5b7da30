import { Module, type DynamicModule } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { TypeOrmModule } from '@nestjs/typeorm';
import type { Config } from './config.js';
import { getDatabaseOptions } from './database.js';
import { HealthController } from './health.controller.js';
import { MetricsController } from './metrics.controller.js';
import { createPaymentsSource } from './payments/payments.source.js';
import { PaymentsModule } from './payments/payments.module.js';
import { WebhooksModule } from './webhooks/index.js';

@Module({})
export class AppModule {
  static with(config: Config): DynamicModule {
    return {
      module: AppModule,
      imports: [
        TypeOrmModule.forRoot(getDatabaseOptions(config.databaseUrl)),
        WebhooksModule.forRoot({
          redis: config.redisUrl,
          sources: { payments: createPaymentsSource(config) },
          admin: { token: config.adminToken.value },
        }),
        PaymentsModule,
        TerminusModule,
      ],
      controllers: [HealthController, MetricsController],
    };
  }
}
