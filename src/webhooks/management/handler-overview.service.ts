import { Injectable } from '@nestjs/common';
import { toIndexKey } from '../common/index-keys.js';
import { DEFAULT_GROUP } from '../common/limits.js';
import { WebhookInputError } from '../errors/webhook-input.error.js';
import type { JobState } from '../events/job.js';
import type { HandlerRegistration, WorkerVersion } from '../events/registration.js';
import type { HandlerOverview, HandlerStatus } from '../interfaces/handler-operations.interface.js';
import { BacklogRepository } from '../repositories/backlog.repository.js';
import { RegistryService } from '../routing/registry.service.js';
import { HandlerRegistry } from '../worker/handler-registry.service.js';

const getProcessNames = (versions: readonly WorkerVersion[]): string[] =>
  versions.flatMap(({ workers }) => workers.map(({ processName }) => processName));

/** Reports the handlers of all workers. */
@Injectable()
export class HandlerOverviewService {
  constructor(
    private readonly registry: RegistryService,
    private readonly backlog: BacklogRepository,
    private readonly localHandlers: HandlerRegistry,
  ) {}

  /** Counts every job, so its cost grows with the backlog. */
  async listHandlers(): Promise<HandlerOverview> {
    const [snapshot, jobCounts] = await Promise.all([this.registry.refresh(), this.backlog.countJobs()]);
    const handlers = snapshot.groups.flatMap((versions) => {
      const registrations = versions.flatMap((version) => version.handlers);
      return [...Map.groupBy(registrations, ({ names }) => names.at(-1) ?? '')].map(
        ([name, namedRegistrations]): HandlerStatus => {
          const [{ names, limits }] = namedRegistrations as [HandlerRegistration];
          const counts = jobCounts.filter(({ handler }) =>
            names.some((handlerName) => toIndexKey(handlerName) === handler),
          );
          const countJobs = (...states: JobState[]): number =>
            counts.reduce((sum, { state, count }) => sum + (states.includes(state) ? count : 0), 0);
          const dueCounts = counts.filter(({ state }) => ['ready', 'queued', 'blocked', 'delayed'].includes(state));
          return {
            name,
            group: versions[0]?.group ?? DEFAULT_GROUP,
            sources: [...new Set(namedRegistrations.flatMap(({ sources }) => sources))],
            types: [...new Set(namedRegistrations.flatMap(({ types }) => types))],
            limits,
            isPaused: snapshot.pauses.some((scope) => 'handler' in scope && names.includes(scope.handler)),
            waitingCount: countJobs('ready', 'queued', 'blocked', 'delayed', 'parked'),
            runningCount: countJobs('running'),
            parkedCount: countJobs('parked'),
            deadCount: countJobs('dead'),
            lagMs: Math.max(0, ...dueCounts.map(({ overdueMs }) => overdueMs)),
            processes: getProcessNames(
              versions.filter((version) => version.handlers.some((handler) => namedRegistrations.includes(handler))),
            ),
          };
        },
      );
    });
    const groups = snapshot.groups.map((versions) => ({
      name: versions[0]?.group ?? DEFAULT_GROUP,
      processes: getProcessNames(versions),
    }));
    return { handlers, pauses: [...snapshot.pauses], groups };
  }

  /** Returns the registrations of the handler `name`, in this process and in every worker. Throws if there are none. */
  async findHandlers(name: string): Promise<HandlerRegistration[]> {
    const registrations = [...this.localHandlers.all, ...(await this.registry.refresh()).handlers];
    const matches = registrations.filter(({ names }) => names.at(-1) === name);
    if (matches.length > 0) return matches;
    const handlerNames = [...new Set(registrations.map(({ names }) => names.at(-1)))].join(', ') || 'none';
    throw new WebhookInputError(`No handler is named ${JSON.stringify(name)}. The handlers are: ${handlerNames}.`);
  }
}
