import { setTimeout as sleep } from 'node:timers/promises';

/** Repeats `runBatch` while it returns true, pausing as long as each call took, so that the database is idle half of the time. */
export async function runInBatches(signal: AbortSignal, runBatch: () => Promise<boolean>): Promise<void> {
  for (;;) {
    const startedAt = performance.now();
    if (!(await runBatch())) return;
    await sleep(performance.now() - startedAt, undefined, { signal });
  }
}
