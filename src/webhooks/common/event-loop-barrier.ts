import { setImmediate as yieldToEventLoop } from 'node:timers/promises';

/**
 * Resumes together the callers that arrive in one iteration of the event loop. Their microtasks then interleave, so each
 * step runs for all of them while its code is in the CPU's caches. One at a time, they take up to half as long again.
 */
export class EventLoopBarrier {
  private last?: { released: Promise<void>; callerCount: number };

  /** Callers beyond `maxCallers` wait for later iterations, in FIFO order. */
  constructor(private readonly maxCallers = Infinity) {}

  wait(): Promise<void> {
    const previous = this.last;
    if (previous && previous.callerCount++ < this.maxCallers) return previous.released;
    const released = previous ? previous.released.then(() => yieldToEventLoop()) : yieldToEventLoop();
    const group = (this.last = { released, callerCount: 1 });
    void released.then(() => this.last === group && (this.last = undefined));
    return released;
  }
}
