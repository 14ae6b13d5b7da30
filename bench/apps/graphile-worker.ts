// A receiver built on graphile-worker. It deletes completed jobs, so a table of event ids deduplicates.
import type { ModuleMetadata } from '@nestjs/common';
import { Logger, run, type Task } from 'graphile-worker';
import pg from 'pg';
import { createController } from './verify-only.js';
import { CONCURRENCY, type AppSettings, type Payload, type Work } from './work.js';

const STORE_EVENT = {
  name: 'store-event',
  text: `WITH inserted AS (INSERT INTO received_events (id) VALUES ($1) ON CONFLICT DO NOTHING RETURNING id)
    SELECT (graphile_worker.add_job('event', $2::json)).id FROM inserted`,
};
const MARK_HANDLED = {
  name: 'mark-handled',
  text: 'UPDATE received_events SET is_handled = TRUE WHERE id = $1 AND NOT is_handled',
};

export async function createGraphileWorkerApp(
  { databaseUrl, handler }: AppSettings,
  work: Work,
): Promise<ModuleMetadata> {
  const pool = new pg.Pool({ connectionString: databaseUrl, max: CONCURRENCY });
  await pool.query('CREATE TABLE received_events (id TEXT PRIMARY KEY, is_handled BOOLEAN NOT NULL DEFAULT FALSE)');

  const handleEvent: Task = async (data, { withPgClient }) => {
    const payload = data as Payload;
    if (handler !== 'transaction') {
      await work.handleEvents([payload]);
      return;
    }
    // A job may run twice, so the transaction records that it has run.
    await withPgClient(async (client) => {
      await client.query('BEGIN');
      const { rowCount } = await client.query(MARK_HANDLED, [payload.id]);
      if (rowCount === 1) await work.handleEvents([payload], (statement) => client.query(statement));
      await client.query('COMMIT');
    });
  };
  await run({
    taskList: { event: handleEvent },
    noHandleSignals: true,
    logger: new Logger(() => (level, message) => {
      if (level === 'error') console.error(message);
    }),
    // The batching options of https://worker.graphile.org/docs/performance.
    preset: {
      worker: {
        connectionString: databaseUrl,
        concurrentJobs: CONCURRENCY,
        maxPoolSize: CONCURRENCY + 1,
        localQueue: { size: 500 },
        completeJobBatchDelay: 0,
        failJobBatchDelay: 0,
      },
    },
  });
  return { controllers: [createController((payload) => pool.query(STORE_EVENT, [payload.id, payload]))] };
}
