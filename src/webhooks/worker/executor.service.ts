import { hash } from 'node:crypto';
import { Inject, Injectable } from '@nestjs/common';
import { Batcher } from '../common/batcher.js';
import { getErrorMessage } from '../common/text.js';
import { MINUTE, toDate } from '../common/time.js';
import { DEFAULT_RETRY } from '../config/retry-policy.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { DatabaseService } from '../database/database.service.js';
import { PermanentFailure, RetryLater } from '../errors/handler.errors.js';
import type { ClaimedJob } from '../events/job.js';
import { addError, parseProgress, type HandlerProgress } from '../events/progress.js';
import { IngestionService } from '../ingestion/ingestion.service.js';
import type { Source } from '../interfaces/source.interface.js';
import type { Webhook } from '../interfaces/webhook.interface.js';
import { ClaimRepository } from '../repositories/claim.repository.js';
import {
  buildWatermarkUpsert,
  encodePosition,
  getWatermarkName,
  isStale,
  WatermarkRepository,
  type Watermark,
  type WatermarkUpdate,
} from '../repositories/watermark.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { TelemetryService } from '../telemetry/telemetry.service.js';
import { LeaseLostError } from '../transactions/transaction-scope.js';
import { TransactionService } from '../transactions/transaction.service.js';
import { Attempt } from './attempt.js';
import { EventLoaderService, type LoadedContent } from './event-loader.service.js';
import type { Handler } from './handler-registry.service.js';
import { createUnstartedResult, recordFailure, recordSuccess, type JobResult } from './job-result.js';
import type { Task } from './task.js';

/** Consecutive jobs of an ordering key are recorded together, so a task starts no further one after this long. */
const MAX_SEQUENCE_MS = 400;

/** A job that is about to be passed to its handler. */
interface PreparedJob {
  claimed: ClaimedJob;
  entry: HandlerProgress;
  content: LoadedContent;
  watermark: WatermarkUpdate | undefined;
}

function getEntry({ job, event }: ClaimedJob): HandlerProgress {
  return parseProgress(event.progress).handlers[job.ordinal] as HandlerProgress;
}

function getWatermark({ skipStale }: Handler, { event }: ClaimedJob): WatermarkUpdate | undefined {
  const { id, key_hash: key, ordering_key, occurred_at: time, event_rank: rank } = event;
  if (skipStale === undefined || key === null || time === null) return undefined;
  const timeMs = toDate(time).getTime();
  const position = encodePosition(timeMs, Number(rank), id);
  return { name: getWatermarkName(key, skipStale), timeMs, position, key_hash: key, ordering_key };
}

/** Only the last job of each ordering key has to move its watermark, since a batch is in order. */
const getLastWatermarks = (jobs: readonly PreparedJob[]): WatermarkUpdate[] => [
  ...new Map(jobs.flatMap(({ watermark }) => (watermark ? [[watermark.name, watermark]] : []))).values(),
];

function computeIdempotencyKey({ names }: Handler, { claimed: { event }, entry }: PreparedJob): string {
  const parts = [event.source, event.tenant, event.event_id, event.id_scope, names[0], entry.generation ?? 0];
  return hash('sha256', JSON.stringify(parts)).slice(0, 32);
}

/** Calls the handler of a task, and returns one result for each job. It never rejects. */
@Injectable()
export class ExecutorService {
  private readonly watermarks = new Batcher<string, Watermark | undefined>({
    flush: (names) => this.watermarkRepository.readWatermarks(names),
    maxItems: 500,
  });

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly database: DatabaseService,
    private readonly transactions: TransactionService,
    private readonly watermarkRepository: WatermarkRepository,
    private readonly claims: ClaimRepository,
    private readonly loader: EventLoaderService,
    private readonly ingestion: IngestionService,
    private readonly registry: RegistryService,
    private readonly telemetry: TelemetryService,
  ) {}

  async executeTask(task: Task, handler: Handler): Promise<JobResult[]> {
    if (handler.limits.batch || task.jobs.length === 1) return this.executeJobs(task, handler, task.jobs);
    const deadline = performance.now() + MAX_SEQUENCE_MS;
    const results: JobResult[] = [];
    for (const claimed of task.jobs) {
      // A later job must not overtake one that goes back to the queue.
      const mustStop = performance.now() > deadline || results.some(({ change }) => change.isUnstarted);
      results.push(...(mustStop ? [createUnstartedResult(claimed)] : await this.executeJobs(task, handler, [claimed])));
    }
    return results;
  }

  private async executeJobs(task: Task, handler: Handler, jobs: readonly ClaimedJob[]): Promise<JobResult[]> {
    const outcomes = await Promise.all(jobs.map((claimed) => this.prepareJob(handler, claimed)));
    const prepared = outcomes.filter((outcome) => 'content' in outcome);
    const results = outcomes.filter((outcome) => 'change' in outcome);
    if (prepared.length === 0) return results;
    const isStopped = task.stopReason || prepared.some(({ claimed }) => task.isLost(claimed));
    if (isStopped) return [...results, ...prepared.map(({ claimed }) => createUnstartedResult(claimed))];
    return [...results, ...(await this.executeAttempt(task, handler, prepared))];
  }

  /** Returns a result if the job is not to be passed to its handler. */
  private async prepareJob(handler: Handler, claimed: ClaimedJob): Promise<PreparedJob | JobResult> {
    const { job, event } = claimed;
    // Recording this result derives the event's jobs again.
    if (Number(event.has_stale_jobs) === 1) return createUnstartedResult(claimed);
    let entry: HandlerProgress | undefined;
    try {
      entry = getEntry(claimed);
      const content = await this.loader.loadContent(event);
      // The job was made for another set of handlers than the workers have now, so its event is routed again first.
      const type = content.parsedEnvelope.exact?.type ?? event.type;
      if (!handler.isInternal && job.plan !== this.registry.snapshot.getPlan(event.source, type).digest) {
        await this.registry.refresh();
        if (job.plan !== this.registry.snapshot.getPlan(event.source, type).digest)
          return createUnstartedResult(claimed);
      }
      const watermark = getWatermark(handler, claimed);
      if (!watermark || job.committed || !isStale(watermark, await this.watermarks.add(watermark.name))) {
        return { claimed, entry, content, watermark };
      }
      return this.reportAttempt(
        handler,
        { claimed, entry: { ...entry, state: 'skipped' }, change: {}, isCommitted: false },
        0,
      );
    } catch (error) {
      if (entry && error instanceof PermanentFailure) return this.createFailure(handler, claimed, entry, error, 0);
      return this.createTransientFailure(claimed, entry, error);
    }
  }

  private async executeAttempt(task: Task, handler: Handler, prepared: PreparedJob[]): Promise<JobResult[]> {
    const startedAt = performance.now();
    const results: JobResult[] = [];
    const [first] = prepared as [PreparedJob];
    const byWebhook = new Map<Webhook, PreparedJob>();
    let jobs = prepared;
    let isCommitted: boolean | undefined = first.claimed.job.committed === 1;

    const attempt = new Attempt({
      number: Math.max(...prepared.map(({ entry }) => entry.attempts)) + 1,
      timeoutMs: handler.timeoutMs,
      getIdempotencyKey: (webhook) => {
        const job = handler.limits.batch ? webhook && byWebhook.get(webhook) : first;
        if (!job)
          throw new Error(
            'In a batch, call ctx.getIdempotencyKey(event) with one of the event objects that were passed.',
          );
        return computeIdempotencyKey(handler, job);
      },
      commit: async (work, interruption) => {
        if (isCommitted) return;
        isCommitted = undefined;
        const { dialect } = this.database.worker;
        await this.transactions.run({
          work,
          interruption,
          handlerName: handler.name,
          hasSuccessors: task.hasSuccessors,
          statements: getLastWatermarks(jobs).map((watermark) => buildWatermarkUpsert(dialect, watermark)),
          fence: this.claims.buildFence(jobs.map(({ claimed }) => claimed.job)),
        });
        isCommitted = true;
      },
    });
    task.current = { jobs: prepared.map(({ claimed }) => claimed), attempt };

    try {
      await this.telemetry.traceHandler(first.claimed.event, handler.name, first.content.parsedEnvelope.trace, () =>
        attempt.run(async (context) => {
          const invoke = (argument: Webhook | Webhook[]): unknown => {
            task.onInvoke?.();
            return handler.invoke(argument, context);
          };
          if (handler.isInternal)
            return this.ingestion.parseStoredRequest(
              this.settings.sources.get(first.claimed.event.source) as Source,
              first.claimed.event,
              first.content,
            );
          if (!handler.limits.batch)
            return invoke(await this.loader.createWebhook(handler, first.claimed.event, first.content));
          // An event that fails the schema leaves the batch, so that it costs the others nothing.
          for (const job of prepared) {
            await this.loader.createWebhook(handler, job.claimed.event, job.content).then(
              (webhook) => byWebhook.set(webhook, job),
              (error: unknown) => results.push(this.createFailure(handler, job.claimed, job.entry, error, 0)),
            );
          }
          jobs = [...byWebhook.values()];
          return jobs.length > 0 && invoke([...byWebhook.keys()]);
        }),
      );
      const db = this.database.worker;
      const watermarks = attempt.usedTransaction ? [] : getLastWatermarks(jobs);
      if (watermarks.length > 0)
        await db.runScript(watermarks.map((watermark) => buildWatermarkUpsert(db.dialect, watermark)));
      const durationMs = performance.now() - startedAt;
      for (const { claimed, entry } of jobs) {
        results.push(
          this.reportAttempt(handler, { claimed, entry: recordSuccess(entry), change: {}, isCommitted }, durationMs),
        );
      }
    } catch (error) {
      const unfinished = jobs.filter(({ claimed }) => !results.some((result) => result.claimed === claimed));
      const isInterrupted =
        error instanceof LeaseLostError ||
        (task.stopReason !== undefined && attempt.reason === task.stopReason) ||
        attempt.reason instanceof LeaseLostError;
      return [
        ...results,
        ...this.createFailureResults(handler, unfinished, error, isInterrupted, performance.now() - startedAt),
      ];
    } finally {
      task.current = undefined;
      task.lingeringHandler = attempt.reason instanceof LeaseLostError ? attempt.runningHandler : undefined;
    }
    return results;
  }

  private createFailureResults(
    handler: Handler,
    jobs: readonly PreparedJob[],
    error: unknown,
    isInterrupted: boolean,
    durationMs: number,
  ): JobResult[] {
    const batchLimit = Math.ceil(jobs.length / 2);
    return jobs.map(({ claimed, entry }): JobResult => {
      const started = { ...entry, isStarted: true };
      // A lost lease or a shutdown is not the handler's fault.
      if (isInterrupted)
        return {
          claimed,
          entry: started,
          change: { crashes: claimed.job.crashes, batchLimit: claimed.job.batch_limit },
        };
      if (handler.isInternal && !(error instanceof PermanentFailure))
        return this.createTransientFailure(claimed, entry, error);
      // Which event caused the failure is not known, so each half of the batch runs again and no attempt is used.
      if (jobs.length > 1 && !(error instanceof RetryLater)) return { claimed, entry: started, change: { batchLimit } };
      const result = this.createFailure(handler, claimed, entry, error, durationMs);
      return { ...result, change: { ...result.change, batchLimit } };
    });
  }

  private createFailure(
    handler: Handler,
    claimed: ClaimedJob,
    previous: HandlerProgress,
    error: unknown,
    durationMs: number,
  ): JobResult {
    const { entry, delayMs } = recordFailure(previous, error, handler.retry, this.registry.nowMs);
    return this.reportAttempt(handler, { claimed, entry, change: { delayMs } }, durationMs, error);
  }

  /** For a failure outside the handler, which uses none of its attempts. */
  private createTransientFailure(
    claimed: ClaimedJob,
    previous: HandlerProgress | undefined,
    error: unknown,
  ): JobResult {
    this.telemetry.recordRetry(claimed.event, getErrorMessage(error));
    const entry: HandlerProgress | undefined = previous && { ...previous, state: 'waiting' };
    if (entry) addError(entry, this.registry.nowMs, getErrorMessage(error));
    return { claimed, entry, change: { delayMs: Math.min(DEFAULT_RETRY.backoff(claimed.job.claims), MINUTE) } };
  }

  private reportAttempt(
    handler: Handler,
    result: JobResult & { entry: HandlerProgress },
    durationMs: number,
    error?: unknown,
  ): JobResult {
    if (!handler.isInternal)
      this.telemetry.recordAttempt(result.claimed.event, handler.name, result.entry, durationMs, error);
    return result;
  }
}
