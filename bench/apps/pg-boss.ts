// A receiver built on pg-boss. The job id deduplicates, since completed jobs are retained.
import { hash } from 'node:crypto';
import type { ModuleMetadata } from '@nestjs/common';
import { PgBoss } from 'pg-boss';
import { createController } from './verify-only.js';
import { BATCH_SIZE, CONCURRENCY, type AppSettings, type Payload, type Work } from './work.js';

const QUEUE = 'events';
const EVENTS_PER_TRANSACTION = 50;

export async function createPgBossApp({ databaseUrl, handler }: AppSettings, work: Work): Promise<ModuleMetadata> {
  const boss = new PgBoss({ connectionString: databaseUrl, max: CONCURRENCY });
  await boss.start();
  await boss.createQueue(QUEUE);
  const options = {
    batchSize: handler === 'transaction' ? EVENTS_PER_TRANSACTION : BATCH_SIZE,
    localConcurrency: 8,
    pollingIntervalSeconds: 0.5,
    burstWhenBatchFull: true,
  };
  const workerId = await (handler === 'transaction' || handler === 'batch'
    ? boss.work(QUEUE, { ...options, transactional: true }, async (jobs, db) => {
        const payloads = jobs.map(({ data }) => data as Payload);
        for (const group of handler === 'batch' ? [payloads] : payloads.map((payload) => [payload]))
          await work.handleEvents(group, (statement) => db.executeSql(statement));
      })
    : boss.work<Payload>(QUEUE, options, async (jobs) => work.handleEvents(jobs.map(({ data }) => data))));
  // The parent requests reports once the load has ended, so the last polling interval is not charged to pg-boss.
  process.on('message', () => boss.notifyWorker(workerId));

  const getJobId = ({ id }: Payload): string => hash('md5', id).replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
  return { controllers: [createController((payload) => boss.send(QUEUE, payload, { id: getJobId(payload) }))] };
}
