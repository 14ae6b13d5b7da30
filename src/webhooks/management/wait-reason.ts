import type { Job } from '../events/job.js';
import { LIST_KIND, parseLaneId } from '../events/job-lists.js';
import type { WaitReason } from '../interfaces/handler-operations.interface.js';
import type { RegistrySnapshot } from '../routing/registry-snapshot.js';

const LIST_REASONS: Record<string, WaitReason> = {
  [LIST_KIND.orderingKey]: 'ordering-key',
  [LIST_KIND.strictOrder]: 'strict-order',
  [LIST_KIND.concurrency]: 'concurrency',
  [LIST_KIND.throttle]: 'throttle',
  [LIST_KIND.debounce]: 'debounce',
  [LIST_KIND.superseded]: 'debounce',
};

/** Returns `undefined` unless the job is waiting. `name` is the name of its handler. */
export function getWaitReason(
  job: Job,
  name: string,
  source: string,
  registry: RegistrySnapshot,
): WaitReason | undefined {
  if (job.lease !== 0 || job.state === 'dead') return undefined;
  if (job.state === 'parked') return job.due_at === null ? 'deploy' : 'worker';
  const liveHandlers = registry.versions
    .filter(({ workers }) => workers.length > 0)
    .flatMap(({ handlers }) => handlers);
  const handler = liveHandlers.find(({ names }) => names.includes(name));
  const isPaused =
    registry.isQueuePaused(handler?.names ?? [name], source) || registry.isTenantPaused(parseLaneId(job.lane).tenantId);
  if (isPaused) return 'pause';
  if (job.state === 'delayed') return 'retry';
  if (!handler) return 'worker';
  // A limit on the whole handler leaves its jobs in the ready list.
  const { throttle, concurrency, batch } = handler.limits;
  const handlerLimit =
    throttle?.isKeyed === false ? 'throttle' : concurrency?.isKeyed === false ? 'concurrency' : batch && 'batch';
  return LIST_REASONS[job.list_key?.[0] ?? ''] ?? handlerLimit ?? 'slot';
}
