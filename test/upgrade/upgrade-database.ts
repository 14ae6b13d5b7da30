import { DataSource } from 'typeorm';
import { WebhooksService } from '../../src/webhooks/index.js';
import { createTestDatabase, Effect, registerCleanup, startApp } from '../support/app.js';
import { getConnectionOptions } from '../support/databases.js';
import { createHandlers, createSources } from './app-definition.js';

/** A database that has only the `effects` table, so that the release creates the module's tables. */
export async function createUpgradeDatabase() {
  const url = await createTestDatabase();
  const dataSource = await new DataSource({
    ...getConnectionOptions(url),
    entities: [Effect],
    synchronize: true,
  }).initialize();
  registerCleanup(() => dataSource.destroy());
  return { url, query: (statement: string) => dataSource.query(statement) };
}

/** Runs the current source on `database`, which migrates it. */
export async function startCurrent(database: string, options = {}, handlerOptions = {}) {
  const calls = [];
  const inbox = await startApp({
    database,
    options: { sources: createSources(), ...options },
    providers: createHandlers({ onCall: (call) => calls.push(call), ...handlerOptions }),
  });
  return { ...inbox, calls, service: inbox.app.get(WebhooksService) };
}
