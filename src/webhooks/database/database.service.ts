import { Inject, Injectable } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { DataSource } from 'typeorm';
import { awaitAll } from '../common/promises.js';
import { MINUTE, SECOND, awaitWithTimeout } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { connect } from './connect.js';
import { Database, type Connections } from './database.js';
import { findPendingMigrations, migrate } from './migration-runner.js';

const POOL_PARTITION_SIZES = { ingestion: 4, worker: 4, heartbeat: 1, management: 3 };

/** The module's own connections. Its fields are set by `open`, before any other module of the app starts. */
@Injectable()
export class DatabaseService {
  ingestion!: Database;
  worker!: Database;
  heartbeat!: Database;
  management!: Database;
  /** The app's data source, or one that was made from the `dataSource` option. */
  dataSource!: DataSource;
  connections!: Connections;
  private ownedDataSource?: DataSource;
  private isOpen = false;

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly moduleRef: ModuleRef,
  ) {}

  async open(): Promise<void> {
    const sizes = POOL_PARTITION_SIZES;
    this.dataSource = await this.resolveDataSource();
    const connections = await connect(
      this.dataSource,
      Object.values(sizes).reduce((sum, size) => sum + size),
    );
    this.connections = connections;
    this.isOpen = true;
    this.ingestion = new Database(connections, sizes.ingestion, 10 * SECOND);
    this.worker = new Database(connections, sizes.worker, 10 * SECOND);
    this.heartbeat = new Database(connections, sizes.heartbeat, Math.max(this.settings.worker.leaseMs / 3, SECOND));
    this.management = new Database(connections, sizes.management, MINUTE);

    if (this.settings.migrate) await migrate(connections);
    else if ((await findPendingMigrations(connections)).length > 0) {
      throw new Error(
        'The webhook tables are missing or out of date, and migrate is false. Run "npx webhook-inbox migrate", ' +
          'or apply the SQL that "npx webhook-inbox migrate --print" prints.',
      );
    }
  }

  async close(): Promise<void> {
    const { ownedDataSource, isOpen } = this;
    this.ownedDataSource = undefined;
    this.isOpen = false;
    await awaitAll<unknown>([
      isOpen ? awaitWithTimeout(this.connections.close(), 5 * SECOND, 'closing the database') : Promise.resolve(),
      ownedDataSource?.destroy() ?? Promise.resolve(),
    ]);
  }

  private async resolveDataSource(): Promise<DataSource> {
    const { dataSource = 'default' } = this.settings;
    if (typeof dataSource === 'object') return (this.ownedDataSource = await new DataSource(dataSource).initialize());
    try {
      // These are the tokens of @nestjs/typeorm.
      return this.moduleRef.get<DataSource>(dataSource === 'default' ? DataSource : `${dataSource}DataSource`, {
        strict: false,
      });
    } catch {
      throw new Error(
        `WebhooksModule: the app has no TypeORM data source named "${dataSource}". Import TypeOrmModule.forRoot, or ` +
          "pass connection options: dataSource: { type: 'mysql', url: process.env.DATABASE_URL }.",
      );
    }
  }
}
