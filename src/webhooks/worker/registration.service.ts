import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { Inject, Injectable } from '@nestjs/common';
import { computeDigest } from '../common/index-keys.js';
import { PollingLoop } from '../common/polling-loop.js';
import { SECOND } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { HandlerRegistration } from '../events/registration.js';
import { EventSearchRepository } from '../repositories/event-search.repository.js';
import { RegistryRepository, type WorkerIdentity } from '../repositories/registry.repository.js';
import { StateRepository } from '../repositories/state.repository.js';
import type { RegistrySnapshot } from '../routing/registry-snapshot.js';
import { RegistryService } from '../routing/registry.service.js';
import { TransitionService } from '../routing/transition.service.js';
import { HandlerRegistry } from './handler-registry.service.js';
import { RouterService } from './router.service.js';

/** A row of `webhook_state`: the registry signature for which every job has been routed. */
const ROUTED_SIGNATURE = 'routed-signature';
const CHECK_INTERVAL_MS = 250;
/** Longer than any process keeps routing with an older snapshot. */
const SECOND_PASS_DELAY_MS = 2 * SECOND;

/** Keeps this worker in the registry, and routes stored events again when the registry changes (G13). */
@Injectable()
export class RegistrationService {
  private identity?: WorkerIdentity;
  private renewedSince = Infinity;
  private routed = { signature: '', passCount: 0, at: -Infinity };
  /** Handlers that were unregistered, and since when they may have missed events. */
  private returningHandlers: { handler: HandlerRegistration; since: number }[] = [];
  private readonly stopping = new AbortController();
  private readonly loops: PollingLoop[];

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly state: StateRepository,
    private readonly search: EventSearchRepository,
    private readonly repository: RegistryRepository,
    private readonly registry: RegistryService,
    private readonly router: RouterService,
    private readonly transitions: TransitionService,
    private readonly handlers: HandlerRegistry,
    logger: WebhooksLogger,
  ) {
    const createLoop = (action: string, intervalMs: number, step: () => Promise<void>): PollingLoop =>
      new PollingLoop(
        () => step().then(() => intervalMs),
        (error) => {
          logger.logFailure(action, error);
          this.renewedSince = Infinity;
          return intervalMs;
        },
      );
    this.loops = [
      createLoop('renew the registration of this worker', settings.worker.leaseMs / 4, () => this.renew()),
      createLoop('route stored events', CHECK_INTERVAL_MS, () => this.routeAfterRegistryChange()),
    ];
  }

  /** Resolves once every worker routes with this one's handlers. */
  async start(): Promise<void> {
    const { group } = this.settings.worker;
    const handlers = this.handlers.all.map(({ names, sources, types, limits, skipStale }) => ({
      names,
      sources,
      types,
      limits,
      skipStale,
    }));
    const versionId = computeDigest(group, ...handlers.map((handler) => JSON.stringify(handler)).sort());
    const identity = { id: randomUUID(), processName: `${hostname()}:${process.pid}`, versionId, group, handlers };
    const isKnown = (await this.register(identity)).groups.flat().some(({ id }) => id === versionId);
    await (isKnown ? this.registry.refresh() : this.registry.waitUntilApplied(1));
    for (const loop of this.loops) loop.start();
  }

  async stop(): Promise<void> {
    const { identity } = this;
    this.identity = undefined;
    this.stopping.abort();
    await Promise.all(this.loops.map((loop) => loop.stop()));
    if (identity) await this.repository.unregisterWorker(identity);
  }

  /** Returns the snapshot that precedes the registration. */
  private async register(identity: WorkerIdentity): Promise<RegistrySnapshot> {
    const before = await this.registry.refresh();
    const current = before.groups.flat();
    const inactiveVersions = before.versions.filter(({ id }) => !current.some((version) => version.id === id));
    for (const { handlers, createdAt } of inactiveVersions) {
      const own = handlers.filter(({ names }) =>
        identity.handlers.some((handler) => names.some((name) => handler.names.includes(name))),
      );
      const missing = own.filter(
        ({ names }) => !before.handlers.some((handler) => handler.names.includes(names.at(-1) ?? '')),
      );
      this.returningHandlers.push(...missing.map((handler) => ({ handler, since: createdAt })));
    }
    await this.repository.registerWorker(identity, this.settings.worker.leaseMs, this.registry.restartMs);
    this.identity = identity;
    return before;
  }

  private async renew(): Promise<void> {
    const { identity } = this;
    if (!identity) return;
    const { leaseMs } = this.settings.worker;
    const { isRegistered, hasExpiredPeers } = await this.repository.renewWorker(identity, leaseMs);
    this.renewedSince = Math.min(this.renewedSince, performance.now());
    if (!isRegistered) await this.register(identity);
    // After a database outage every registration has expired, and the other workers need time to renew theirs.
    else if (hasExpiredPeers && performance.now() - this.renewedSince > leaseMs / 2)
      await this.repository.deleteExpiredWorkers();
  }

  /** Routes twice for each change, the second time for what other processes wrote before they saw it. */
  private async routeAfterRegistryChange(): Promise<void> {
    // Processes of storage format 1 finish events without deleting their jobs, so a pass follows their period too.
    const { snapshot, hasFormat1Workers } = this.registry;
    const signature = snapshot.signature + (hasFormat1Workers ? ' format 1' : '');
    if (signature !== this.routed.signature) {
      const isRouted =
        !hasFormat1Workers &&
        this.returningHandlers.length === 0 &&
        (await this.state.readState<string>(ROUTED_SIGNATURE)) === signature;
      this.routed = { signature, passCount: isRouted ? 2 : 0, at: -Infinity };
      if (!isRouted) await this.state.writeState(ROUTED_SIGNATURE, '');
    }
    const isDone = this.routed.passCount >= 2 && this.returningHandlers.length === 0;
    if (isDone || performance.now() - this.routed.at < SECOND_PASS_DELAY_MS) return;
    await this.router.rerouteJobs(this.stopping.signal);
    await this.routeMissedEvents();
    this.routed = { signature, passCount: this.routed.passCount + 1, at: performance.now() };
    if (this.routed.passCount < 2 || this.stopping.signal.aborted) return;
    this.returningHandlers = [];
    await this.state.writeState(ROUTED_SIGNATURE, signature);
  }

  /** Routes the events again that became `unhandled` while a returning handler was unregistered. */
  private async routeMissedEvents(): Promise<void> {
    const { returningHandlers } = this;
    if (returningHandlers.length === 0) return;
    const from = new Date(Math.min(...returningHandlers.map(({ since }) => since)));
    for await (const { rows } of this.search.scanEvents({ statuses: ['unhandled'], from, oldestFirst: true })) {
      if (this.stopping.signal.aborted) return;
      const registry = await this.registry.getSnapshot();
      const missed = rows.filter(
        (row) =>
          row.cleared === 0 && returningHandlers.some(({ handler }) => registry.matches(handler, row.source, row.type)),
      );
      await this.transitions.applyTransition(
        missed.map(({ id }) => id),
        ({ event }) => event.status === 'unhandled',
      );
    }
  }
}
