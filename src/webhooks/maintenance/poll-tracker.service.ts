import { Inject, Injectable } from '@nestjs/common';
import { computeDigest } from '../common/index-keys.js';
import { PollingLoop } from '../common/polling-loop.js';
import { SECOND } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { PollScope, RunningPoll, PollCounts } from '../interfaces/management.interface.js';
import { StateRepository } from '../repositories/state.repository.js';

const PUBLISH_INTERVAL_MS = SECOND;
const MAX_SOURCE_COUNT = 1000;

type Poll = PollCounts & { tenant?: string; ranAt: number };

/** The stored progress of one source's run. Times are in milliseconds, by the database's clock. */
interface RunState {
  source: string;
  startedAt: number;
  updatedAt: number;
  polls: Poll[];
}

export interface PollTracker {
  /** Publishes the counts of `poll` as they change. The signal aborts when the poll is cancelled. */
  addPoll(poll: Poll): AbortSignal;
  removePoll(poll: Poll): void;
  /** Never rejects. */
  stop(): Promise<void>;
}

/** Its value is the `startedAt` of the run to cancel. Without `tenant`, it cancels every poll of that run. */
const getCancellationName = (source: string, tenant?: string): string => `cancel:${source}:${computeDigest(tenant)}`;

/** Shares the running polls, and requests to cancel them, between instances through the database. */
@Injectable()
export class PollTrackerService {
  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly state: StateRepository,
    private readonly log: WebhooksLogger,
  ) {}

  /** The caller must hold the lease of the source's task. */
  startTracking(source: string, startedAt: number): PollTracker {
    const controllers = new Map<Poll, AbortController>();
    const runController = new AbortController();
    const publishProgress = async (): Promise<void> => {
      const polls = [...controllers.keys()].map(({ tenant, ranAt, checked, found }) => ({
        tenant,
        ranAt,
        checked,
        found,
      }));
      const updatedAt = (await this.state.readDatabaseTime()).getTime();
      await this.state.writeState(`running:${source}`, { source, startedAt, updatedAt, polls } satisfies RunState);
    };
    const abortIfCancelled = async (controller: AbortController, tenant?: string): Promise<void> => {
      if ((await this.state.readState(getCancellationName(source, tenant))) !== startedAt) return;
      controller.abort(new Error('the poll was cancelled by an operator'));
    };
    const logFailure = (error: unknown): number => {
      this.log.logFailure('record the progress of a reconciliation', error);
      return PUBLISH_INTERVAL_MS;
    };
    const loop = new PollingLoop(async () => {
      await publishProgress();
      await abortIfCancelled(runController);
      for (const [{ tenant }, controller] of controllers) if (tenant) await abortIfCancelled(controller, tenant);
      return PUBLISH_INTERVAL_MS;
    }, logFailure);
    let isStarted = false;
    return {
      addPoll: (poll) => {
        const controller = new AbortController();
        controllers.set(poll, controller);
        if (!isStarted) loop.start();
        isStarted = true;
        return AbortSignal.any([runController.signal, controller.signal]);
      },
      removePoll: (poll) => void controllers.delete(poll),
      stop: async () => {
        await loop.stop();
        await publishProgress().catch(logFailure);
      },
    };
  }

  async listRunningPolls(scope: PollScope = {}): Promise<RunningPoll[]> {
    const { runs, now } = await this.readRuns(scope);
    return runs.flatMap(({ source, polls }) =>
      polls.map(({ ranAt, ...poll }) => ({ source, ...poll, startedAt: new Date(ranAt), elapsedMs: now - ranAt })),
    );
  }

  /** Returns the number of polls that will stop. Each instance checks for that every `PUBLISH_INTERVAL_MS`. */
  async cancelPolls(scope: PollScope): Promise<number> {
    const { runs } = await this.readRuns(scope);
    for (const { source, startedAt } of runs)
      await this.state.writeState(getCancellationName(source, scope.tenant), startedAt);
    return runs.flatMap(({ polls }) => polls).length;
  }

  private async readRuns({ source, tenant }: PollScope): Promise<{ runs: RunState[]; now: number }> {
    const states = await this.state.listState<RunState>('running', MAX_SOURCE_COUNT);
    const now = (await this.state.readDatabaseTime()).getTime();
    // An instance that died has stopped updating its state.
    const maxAgeMs = this.settings.worker.leaseMs + PUBLISH_INTERVAL_MS;
    const runs = states
      .filter((run) => (source === undefined || run.source === source) && now - run.updatedAt < maxAgeMs)
      .map((run) => ({ ...run, polls: run.polls.filter((poll) => tenant === undefined || poll.tenant === tenant) }))
      .filter(({ polls }) => polls.length > 0);
    return { runs, now };
  }
}
