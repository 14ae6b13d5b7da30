import { DeadlineError, sleep, awaitWithTimeout } from '../common/time.js';
import type { PollerService } from '../dispatch/poller.service.js';
import { parseProgress } from '../events/progress.js';
import type { EventState, TestingRepository } from '../repositories/testing.repository.js';
import { describeFailures } from './outcome.js';

const POLL_INTERVAL_MS = 2;
const ROWS_PER_MS_OF_PAUSE = 20;
/** After this many consecutive rounds without a change, the remaining events count as blocked. */
const MAX_ROUNDS_WITHOUT_PROGRESS = 10;

/** Changes when an event arrives, finishes or uses an attempt. */
const computeFingerprint = (rows: readonly EventState[]): string =>
  JSON.stringify(rows.map(({ id, progress }) => [id, parseProgress(progress).handlers.map((entry) => entry.attempts)]));

/** Resolves when every event has finished, keeps deferring or is blocked. */
export async function drainEvents(
  repository: TestingRepository,
  poller: PollerService,
  sources: readonly string[],
  timeoutMs: number,
): Promise<void> {
  const deadline = performance.now() + timeoutMs;
  let rows: EventState[] = [];
  let lastFingerprint = '';
  let unchangedRoundCount = 0;

  const runRound = async (): Promise<boolean> => {
    const wasIdle = poller.isIdle;
    rows = await repository.readEventStates(sources, 'unfinished');
    if (rows.length === 0) return true;
    // Time is skipped only while nothing runs, since what a retry waits for may be another event's work.
    if (wasIdle && poller.isIdle && rows.every(({ status }) => status === 'pending')) {
      const fingerprint = computeFingerprint(rows);
      unchangedRoundCount = fingerprint === lastFingerprint ? unchangedRoundCount + 1 : 0;
      lastFingerprint = fingerprint;
      if (unchangedRoundCount >= MAX_ROUNDS_WITHOUT_PROGRESS) return true;
      await repository.skipWaits();
      await poller.poll(true);
    }
    // Each round reads the whole backlog, and would otherwise leave a large one no time to run.
    await sleep(POLL_INTERVAL_MS + rows.length / ROWS_PER_MS_OF_PAUSE);
    return false;
  };

  try {
    // On SQLite a handler that hangs in its transaction blocks this round's query.
    while (performance.now() < deadline)
      if (await awaitWithTimeout(runRound(), deadline - performance.now(), 'drain')) return;
  } catch (error) {
    if (!(error instanceof DeadlineError)) throw error;
  }
  throw new Error(`Events were still unfinished after ${timeoutMs} ms (timeoutMs).\n${describeFailures(rows)}`);
}
