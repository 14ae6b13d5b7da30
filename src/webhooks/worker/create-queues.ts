import { getQueueId } from '../routing/registry-snapshot.js';
import type { Handler } from './handler-registry.service.js';
import { Queue, type HandlerSlots } from './queue.js';
import { computeReserves, type SlotOwner } from './slot-allocator.js';

export interface QueueOptions {
  concurrency: number;
  handlers: readonly Handler[];
  /** By source name. */
  hasTenants: ReadonlyMap<string, boolean>;
}

/** One queue for each handler and source, by id, with the slots that it leaves to its competitors. */
export function createQueues({ concurrency, handlers, hasTenants }: QueueOptions): Map<string, Queue> {
  const queues = new Map<string, Queue>();
  const own = handlers.filter(({ isInternal }) => !isInternal);
  const competition = {
    hasOtherSources: new Set(own.flatMap(({ sources }) => sources)).size > 1,
    hasOtherHandlers: new Set(own.map(({ name }) => name)).size > 1,
  };
  const handlerSlots = new Map<string, HandlerSlots>();
  for (const [source, sourceHasTenants] of hasTenants) {
    let sourceSlots: SlotOwner | undefined;
    for (const handler of handlers.filter(({ sources }) => sources.includes(source))) {
      const isHandlerShared = own.some(
        ({ name, sources }) => name === handler.name && sources.some((other) => other !== source),
      );
      const reserves = computeReserves(concurrency, { ...competition, hasTenants: sourceHasTenants, isHandlerShared });
      sourceSlots ??= { heldCount: 0, reserve: reserves.source };
      const idle = { heldCount: 0, reserve: reserves.handler, finishedAt: -Infinity, busySince: 0 };
      const id = getQueueId(handler, source);
      queues.getOrInsert(
        id,
        new Queue(id, handler, source, handlerSlots.getOrInsert(handler.name, idle), sourceSlots, reserves),
      );
    }
  }
  return queues;
}
