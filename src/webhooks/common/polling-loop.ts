import { MAX_TIMER_MS } from './time.js';

/** Repeats `step` without overlap. `step` and `handleError` return the delay in milliseconds before the next run. */
export class PollingLoop {
  private timer?: NodeJS.Timeout;
  private wakeAt = Infinity;
  private running?: Promise<void>;
  private isStarted = false;

  constructor(
    private readonly step: () => Promise<number>,
    private readonly handleError: (error: unknown) => number,
  ) {}

  start(): void {
    this.isStarted = true;
    this.wakeIn(0);
  }

  /** Schedules the next run in `delayMs`, unless it is scheduled earlier. */
  wakeIn(delayMs: number): void {
    const wakeAt = performance.now() + delayMs;
    if (!this.isStarted || wakeAt >= this.wakeAt) return;
    this.wakeAt = wakeAt;
    if (!this.running) this.scheduleRun();
  }

  async stop(): Promise<void> {
    this.isStarted = false;
    clearTimeout(this.timer);
    await this.running;
  }

  private scheduleRun(): void {
    clearTimeout(this.timer);
    const delayMs = Math.min(Math.max(this.wakeAt - performance.now(), 0), MAX_TIMER_MS);
    this.timer = setTimeout(() => void (this.running = this.runStep()), delayMs);
  }

  private async runStep(): Promise<void> {
    this.wakeAt = Infinity;
    const delayMs = await this.step().catch(this.handleError);
    this.wakeAt = Math.min(this.wakeAt, performance.now() + delayMs);
    this.running = undefined;
    if (this.isStarted) this.scheduleRun();
  }
}
