/** Limits the number of concurrent tasks. Waiting tasks start in FIFO order. */
export class Semaphore {
  private readonly waiting = new Set<() => void>();
  private runningCount = 0;

  constructor(private readonly limit: number) {}

  async run<T>(task: () => Promise<T>): Promise<T> {
    if (this.runningCount < this.limit) this.runningCount++;
    else await new Promise<void>((resolve) => this.waiting.add(resolve));
    try {
      return await task();
    } finally {
      this.runningCount--;
      this.startWaitingTasks();
    }
  }

  private startWaitingTasks(): void {
    for (const start of this.waiting) {
      if (this.runningCount >= this.limit) return;
      this.waiting.delete(start);
      this.runningCount++;
      start();
    }
  }
}
