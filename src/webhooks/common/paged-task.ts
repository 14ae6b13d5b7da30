import { AsyncResource } from 'node:async_hooks';

/** Runs a step on request, and again for as long as it returns true or was requested meanwhile. Runs never overlap. */
export class PagedTask {
  /** Whether more than one page of work may be left. */
  isBehind = false;
  private isRequested = false;
  private isBacklogRequested = false;
  private isStopped = false;
  private running?: Promise<void>;
  // Bound here, so that no step runs in the async context of a request.
  private readonly startRun = AsyncResource.bind(() => this.run());

  constructor(
    private readonly step: () => Promise<boolean>,
    private readonly onError: (error: unknown) => void,
  ) {}

  get isIdle(): boolean {
    return this.running === undefined;
  }

  /** With `isBacklog`, `isBehind` stays true until a step that starts after this call has ended. */
  request(isBacklog = false): void {
    this.isRequested = true;
    if (isBacklog) this.isBehind = this.isBacklogRequested = true;
    if (!this.isStopped) this.running ??= this.startRun();
  }

  async stop(): Promise<void> {
    this.isStopped = true;
    await this.running;
  }

  private async run(): Promise<void> {
    this.isBehind = true;
    try {
      do {
        this.isRequested = this.isBacklogRequested = false;
        this.isBehind = (await this.step()) || this.isBacklogRequested;
      } while ((this.isBehind || this.isRequested) && !this.isStopped);
    } catch (error) {
      this.onError(error);
    }
    this.running = undefined;
  }
}
