import { Module, type DynamicModule } from '@nestjs/common';
import { DiscoveryModule } from '@nestjs/core';
import { createAdmin } from './admin/create-admin.js';
import { toSettings } from './config/settings.js';
import { SETTINGS } from './config/tokens.js';
import { WebhooksLogger } from './config/webhooks-logger.service.js';
import { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } from './config/webhooks.module-definition.js';
import { DatabaseService } from './database/database.service.js';
import { DispatcherService } from './dispatch/dispatcher.service.js';
import { PollerService } from './dispatch/poller.service.js';
import { CipherService } from './encryption/cipher.service.js';
import { WorkNotifier } from './events/work-notifier.js';
import { ConflictRecorderService } from './ingestion/conflict-recorder.service.js';
import { DeduplicatorService } from './ingestion/deduplicator.service.js';
import { EventWriterService } from './ingestion/event-writer.service.js';
import { IngestionService } from './ingestion/ingestion.service.js';
import { LivemodeFilterService } from './ingestion/livemode-filter.service.js';
import { SearchKeyService } from './ingestion/search-key.service.js';
import type { InboxOptions, WebhooksAsyncOptions } from './interfaces/webhooks-options.interface.js';
import { EventPollService } from './maintenance/event-poll.service.js';
import { PollTrackerService } from './maintenance/poll-tracker.service.js';
import { ReconciliationService } from './maintenance/reconciliation.service.js';
import { ReencryptionService } from './maintenance/reencryption.service.js';
import { RetentionService } from './maintenance/retention.service.js';
import { TenantPollService } from './maintenance/tenant-poll.service.js';
import { WatermarkRetentionService } from './maintenance/watermark-retention.service.js';
import { AuditLogService } from './management/audit-log.service.js';
import { ConflictService } from './management/conflict.service.js';
import { EventChangeService } from './management/event-change.service.js';
import { EventMutationService } from './management/event-mutation.service.js';
import { EventQueryService } from './management/event-query.service.js';
import { HandlerOperationsService } from './management/handler-operations.service.js';
import { HandlerOverviewService } from './management/handler-overview.service.js';
import { ManualReconciliationService } from './management/manual-reconciliation.service.js';
import { QuarantineService } from './management/quarantine.service.js';
import { SearchMatcherService } from './management/search-matcher.service.js';
import { TrustedIngestionService } from './management/trusted-ingestion.service.js';
import { WebhooksHealthIndicator } from './management/webhooks-health.indicator.js';
import { WebhooksService } from './management/webhooks.service.js';
import { BodyCaptureService } from './receiver/body-capture.service.js';
import { QuarantineWriterService } from './receiver/quarantine-writer.service.js';
import { ReceiverService } from './receiver/receiver.service.js';
import { RoutesService } from './receiver/routes.service.js';
import { VerifierService } from './receiver/verifier.service.js';
import { createReceivingRoute } from './receiver/webhooks.controller.js';
import { ActivityRepository } from './repositories/activity.repository.js';
import { AuditRepository } from './repositories/audit.repository.js';
import { BacklogRepository } from './repositories/backlog.repository.js';
import { ClaimRepository } from './repositories/claim.repository.js';
import { ConflictRepository } from './repositories/conflict.repository.js';
import { ContentRepository } from './repositories/content.repository.js';
import { DuplicateRepository } from './repositories/duplicate.repository.js';
import { EventInsertRepository } from './repositories/event-insert.repository.js';
import { EventSearchRepository } from './repositories/event-search.repository.js';
import { EventRepository } from './repositories/event.repository.js';
import { IdempotencyRepository } from './repositories/idempotency.repository.js';
import { JobListRepository } from './repositories/job-list.repository.js';
import { PermitRepository } from './repositories/permit.repository.js';
import { QuarantineRepository } from './repositories/quarantine.repository.js';
import { ReencryptionRepository } from './repositories/reencryption.repository.js';
import { RegistryRepository } from './repositories/registry.repository.js';
import { RetentionRepository } from './repositories/retention.repository.js';
import { StateRepository } from './repositories/state.repository.js';
import { TestingRepository } from './repositories/testing.repository.js';
import { TransitionRepository } from './repositories/transition.repository.js';
import { WatermarkRetentionRepository } from './repositories/watermark-retention.repository.js';
import { WatermarkRepository } from './repositories/watermark.repository.js';
import { InsertRouterService } from './routing/insert-router.service.js';
import { RegistryService } from './routing/registry.service.js';
import { TransitionService } from './routing/transition.service.js';
import { ActivityService } from './telemetry/activity.service.js';
import { MetricsService } from './telemetry/metrics.service.js';
import { TelemetryService } from './telemetry/telemetry.service.js';
import { TransactionService } from './transactions/transaction.service.js';
import { WebhooksLifecycleService } from './webhooks-lifecycle.service.js';
import { ClaimerService } from './worker/claimer.service.js';
import { CompleterService } from './worker/completer.service.js';
import { EventLoaderService } from './worker/event-loader.service.js';
import { ExecutorService } from './worker/executor.service.js';
import { HandlerRegistry } from './worker/handler-registry.service.js';
import { HeartbeatService } from './worker/heartbeat.service.js';
import { KeyResolverService } from './worker/key-resolver.service.js';
import { RegistrationService } from './worker/registration.service.js';
import { RescuerService } from './worker/rescuer.service.js';
import { RouterService } from './worker/router.service.js';
import { TaskRunnerService } from './worker/task-runner.service.js';
import { WakerService } from './worker/waker.service.js';
import { WorkerService } from './worker/worker.service.js';

const REPOSITORIES = [
  ActivityRepository,
  AuditRepository,
  ConflictRepository,
  DuplicateRepository,
  EventInsertRepository,
  BacklogRepository,
  ClaimRepository,
  JobListRepository,
  PermitRepository,
  RegistryRepository,
  TransitionRepository,
  EventSearchRepository,
  EventRepository,
  IdempotencyRepository,
  ContentRepository,
  QuarantineRepository,
  ReencryptionRepository,
  RetentionRepository,
  StateRepository,
  TestingRepository,
  WatermarkRetentionRepository,
  WatermarkRepository,
];

const SERVICES = [
  WebhooksLogger,
  DatabaseService,
  DispatcherService,
  WorkNotifier,
  PollerService,
  RegistryService,
  InsertRouterService,
  TransitionService,
  ClaimerService,
  CompleterService,
  EventLoaderService,
  ExecutorService,
  HeartbeatService,
  KeyResolverService,
  RegistrationService,
  RescuerService,
  RouterService,
  TaskRunnerService,
  WakerService,
  WorkerService,
  HandlerOperationsService,
  HandlerOverviewService,
  ConflictRecorderService,
  DeduplicatorService,
  EventWriterService,
  IngestionService,
  LivemodeFilterService,
  EventPollService,
  PollTrackerService,
  ReconciliationService,
  TenantPollService,
  RetentionService,
  WatermarkRetentionService,
  AuditLogService,
  ConflictService,
  EventChangeService,
  ManualReconciliationService,
  EventMutationService,
  EventQueryService,
  TrustedIngestionService,
  WebhooksHealthIndicator,
  WebhooksService,
  BodyCaptureService,
  ReceiverService,
  RoutesService,
  VerifierService,
  QuarantineWriterService,
  QuarantineService,
  CipherService,
  ReencryptionService,
  SearchKeyService,
  SearchMatcherService,
  ActivityService,
  MetricsService,
  TelemetryService,
  TransactionService,
  WebhooksLifecycleService,
  HandlerRegistry,
];

/**
 * Holds every provider. It is global, so that Nest starts it before the app's modules and any of them can inject its
 * services.
 */
@Module({
  imports: [DiscoveryModule],
  providers: [...REPOSITORIES, ...SERVICES],
  exports: [WebhooksService, WebhooksHealthIndicator, WebhooksLifecycleService],
})
export class WebhooksCoreModule extends ConfigurableModuleClass {
  static create({ path, routes, decorators, ...options }: WebhooksAsyncOptions): DynamicModule {
    const definition = this.forRootAsync(options);
    const { controller, paths } = createReceivingRoute(decorators);
    const admin = createAdmin();
    const settings = {
      provide: SETTINGS,
      inject: [MODULE_OPTIONS_TOKEN],
      useFactory: (inboxOptions: InboxOptions) => toSettings(inboxOptions, { path, routes }),
    };
    return {
      ...definition,
      global: true,
      // Express tries the routes in this order.
      controllers: [controller, ...admin.controllers],
      providers: [...(definition.providers ?? []), settings, paths, ...admin.providers],
    };
  }
}
