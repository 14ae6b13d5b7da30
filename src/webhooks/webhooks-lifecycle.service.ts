import {
  Inject,
  Injectable,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { SECOND, awaitWithTimeout } from './common/time.js';
import type { Settings } from './config/settings.js';
import { SETTINGS } from './config/tokens.js';
import { WebhooksLogger } from './config/webhooks-logger.service.js';
import { DatabaseService } from './database/database.service.js';
import { DispatcherService } from './dispatch/dispatcher.service.js';
import { PollerService } from './dispatch/poller.service.js';
import { ReconciliationService } from './maintenance/reconciliation.service.js';
import { RetentionService } from './maintenance/retention.service.js';
import { HandlerOverviewService } from './management/handler-overview.service.js';
import { QuarantineService } from './management/quarantine.service.js';
import { EventInsertRepository } from './repositories/event-insert.repository.js';
import { RegistryRepository } from './repositories/registry.repository.js';
import { StateRepository } from './repositories/state.repository.js';
import { RegistryService } from './routing/registry.service.js';
import { ActivityService } from './telemetry/activity.service.js';
import { MetricsService } from './telemetry/metrics.service.js';
import { TransactionService } from './transactions/transaction.service.js';
import { HandlerRegistry } from './worker/handler-registry.service.js';
import { RegistrationService } from './worker/registration.service.js';
import { WorkerService } from './worker/worker.service.js';

/** Starts and stops the module's services. Their order is stated here and nowhere else. */
@Injectable()
export class WebhooksLifecycleService implements OnModuleInit, OnApplicationBootstrap, OnApplicationShutdown {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly database: DatabaseService,
    private readonly state: StateRepository,
    private readonly inserts: EventInsertRepository,
    private readonly transactions: TransactionService,
    private readonly handlers: HandlerRegistry,
    private readonly overview: HandlerOverviewService,
    private readonly metrics: MetricsService,
    private readonly activity: ActivityService,
    private readonly registryRepository: RegistryRepository,
    private readonly registry: RegistryService,
    private readonly registration: RegistrationService,
    private readonly worker: WorkerService,
    private readonly poller: PollerService,
    private readonly dispatcher: DispatcherService,
    private readonly reconciler: ReconciliationService,
    private readonly retention: RetentionService,
    private readonly quarantine: QuarantineService,
    private readonly log: WebhooksLogger,
  ) {}

  async onModuleInit(): Promise<void> {
    this.handlers.register();
    await this.closeOnFailure(async () => {
      await this.database.open();
      await this.registryRepository.initialize();
      await Promise.all([this.state.initialize([...this.settings.sources.keys()]), this.inserts.initialize()]);
      await this.transactions.open(this.handlers.all.length);
    });
  }

  async onApplicationBootstrap(): Promise<void> {
    await this.closeOnFailure(async () => {
      await this.retention.checkFirstPolls();
      this.metrics.start(() => this.overview.listHandlers());
      await this.dispatcher.start();
      if (this.settings.runsHandlers) await this.registration.start();
    });
    this.activity.start();
    this.quarantine.start();
    if (!this.settings.runsHandlers) return this.log.info('This process only receives, since worker is false.');
    for (const { name, types, sources } of this.handlers.all) {
      this.log.info(`${name} handles ${types.join(', ')} from ${sources.join(', ')}`);
    }
    this.registry.start();
    this.worker.start();
    this.poller.start();
    this.dispatcher.startConsumer();
    this.reconciler.start();
    this.retention.start();
  }

  /** Requests are still stored after this, until the server has closed. */
  async stopWorkers(): Promise<void> {
    await Promise.all([
      this.reconciler.stop(),
      this.retention.stop(),
      this.dispatcher.stopConsumer(),
      this.poller.stop(),
      this.worker.stop(),
    ]);
    await awaitWithTimeout(this.registration.stop(), 2 * SECOND, 'the database').catch((error: unknown) =>
      this.log.logFailure('unregister this worker', error),
    );
    await this.transactions.releaseConnections().catch((error: unknown) => this.log.logFailure('shut down', error));
  }

  async onApplicationShutdown(): Promise<void> {
    this.metrics.stop();
    await Promise.all([this.activity.stop(), this.quarantine.stop(), this.registry.stop()]);
    const results = await Promise.allSettled([this.dispatcher.close(), this.database.close()]);
    for (const result of results) if (result.status === 'rejected') this.log.logFailure('shut down', result.reason);
  }

  /** An open pool would keep a process alive that has failed to start. */
  private async closeOnFailure(work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      await this.onApplicationShutdown();
      throw error;
    }
  }
}
