interface HandlerState {
  runningCount: number;
  readonly waiters: (() => void)[];
}

/** Limits open transactions. Slots are reserved for handlers that have none, so one that hangs cannot block the others. */
export class TransactionLimiter {
  /** Running or waiting. */
  taskCount = 0;
  private runningCount = 0;
  /** Handlers with a running or waiting task, least recently served first. */
  private readonly handlers = new Map<string, HandlerState>();

  constructor(
    public limit: number,
    private readonly handlerCount: number,
  ) {}

  get hasWaiters(): boolean {
    return this.taskCount > this.runningCount;
  }

  /** Running tasks are not affected by a lower `limit`. */
  setLimit(limit: number): void {
    this.limit = limit;
    this.startWaitingTasks();
  }

  async run<T>(handlerName: string, task: () => Promise<T>): Promise<T> {
    const state = this.handlers.getOrInsertComputed(handlerName, () => ({ runningCount: 0, waiters: [] }));
    this.taskCount++;
    await new Promise<void>((start) => {
      state.waiters.push(start);
      this.startWaitingTasks();
    });
    try {
      return await task();
    } finally {
      this.taskCount--;
      this.runningCount--;
      if (--state.runningCount === 0 && state.waiters.length === 0) this.handlers.delete(handlerName);
      this.startWaitingTasks();
    }
  }

  /** Each free slot goes to the waiting handler that holds the fewest. */
  private startWaitingTasks(): void {
    while (this.hasWaiters && this.runningCount < this.limit) {
      let next: [string, HandlerState] | undefined;
      let idleHandlerCount = this.handlerCount;
      for (const entry of this.handlers) {
        const [, { runningCount, waiters }] = entry;
        if (runningCount > 0) idleHandlerCount--;
        if (waiters.length > 0 && runningCount < (next?.[1].runningCount ?? Infinity)) next = entry;
      }
      const [name, state] = next as [string, HandlerState];
      const reservedCount = Math.min(idleHandlerCount, Math.ceil(this.limit / 4));
      if (state.runningCount > 0 && this.limit - this.runningCount <= reservedCount) return;
      const start = state.waiters.shift() as () => void;
      state.runningCount++;
      this.runningCount++;
      this.handlers.delete(name);
      this.handlers.set(name, state);
      start();
    }
  }
}
