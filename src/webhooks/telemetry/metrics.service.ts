import { Inject, Injectable } from '@nestjs/common';
import {
  createNoopMeter,
  metrics,
  type BatchObservableCallback,
  type Counter,
  type Histogram,
  type Meter,
  type MeterProvider,
  type ObservableGauge,
} from '@opentelemetry/api';
import { SECOND } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { WebhooksLogger } from '../config/webhooks-logger.service.js';
import type { HandlerOverview } from '../interfaces/handler-operations.interface.js';
import type { Backlog } from '../interfaces/management.interface.js';
import { EventRepository } from '../repositories/event.repository.js';

export const INSTRUMENTATION_SCOPE = 'nestjs-webhook-inbox';

const RESPONSE_BUCKETS_SECONDS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 3];
const HANDLER_BUCKETS_SECONDS = [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300];

export type Instruments = Record<
  'received' | 'duplicate' | 'conflict' | 'refused' | 'handled' | 'dead' | 'found',
  Counter
> &
  Record<'responseDuration' | 'handlerDuration', Histogram>;

function createInstruments(meter: Meter, sources: readonly string[]): Instruments {
  const createCounter = (name: string, description: string): Counter =>
    meter.createCounter(`webhook_inbox.${name}`, { description });
  const createDurationHistogram = (name: string, description: string, explicitBucketBoundaries: number[]): Histogram =>
    meter.createHistogram(`webhook_inbox.${name}`, { description, unit: 's', advice: { explicitBucketBoundaries } });
  const instruments = {
    received: createCounter('received', 'Events that were delivered and stored.'),
    duplicate: createCounter('duplicates', 'Duplicate deliveries of stored events.'),
    conflict: createCounter('conflicts', 'Deliveries with the id of a stored event and different content.'),
    refused: createCounter('refused', 'Requests that were not accepted.'),
    handled: createCounter('handled', 'Events that workers finished, by status.'),
    dead: createCounter('dead', 'Events that became dead.'),
    found: createCounter('reconciled', 'Events that were never delivered, and that reconciliation found.'),
    responseDuration: createDurationHistogram(
      'answer.duration',
      "From a request's last byte to its response.",
      RESPONSE_BUCKETS_SECONDS,
    ),
    handlerDuration: createDurationHistogram(
      'handler.duration',
      'One attempt of one handler.',
      HANDLER_BUCKETS_SECONDS,
    ),
  };
  // A series that first appears at 1 shows no increase, so an alert would miss the first dead event.
  for (const name of ['received', 'duplicate', 'conflict', 'dead', 'found'] as const) {
    for (const source of sources) instruments[name].add(0, { source });
  }
  for (const source of sources) instruments.refused.add(0, { source, reason: 'unavailable' });
  return instruments;
}

function createGauge(meter: Meter, name: string, description: string, unit?: string): ObservableGauge {
  return meter.createObservableGauge(`webhook_inbox.${name}`, { description, unit });
}

function addObserver(meter: Meter, observe: BatchObservableCallback, gauges: ObservableGauge[]): () => void {
  meter.addBatchObservableCallback(observe, gauges);
  return () => meter.removeBatchObservableCallback(observe, gauges);
}

/** Returns the function that stops observing. */
function observeBacklog(meter: Meter, read: () => Promise<Backlog | undefined>): () => void {
  const waiting = createGauge(meter, 'backlog', 'Events that are pending or processing.');
  const age = createGauge(
    meter,
    'backlog.age',
    'The age of the oldest pending or processing event, including those that wait for a retry.',
    's',
  );
  const lag = createGauge(
    meter,
    'backlog.lag',
    'The longest time that an event has been ready without a worker claiming it.',
    's',
  );
  const dead = createGauge(meter, 'dead_events', 'Events that are dead now.');
  const observe: BatchObservableCallback = async (result) => {
    const backlog = await read();
    if (!backlog) return;
    result.observe(waiting, backlog.waiting);
    result.observe(age, backlog.oldestWaitingMs / SECOND);
    result.observe(lag, backlog.oldestDueMs / SECOND);
    result.observe(dead, backlog.dead);
  };
  return addObserver(meter, observe, [waiting, age, lag, dead]);
}

type ReadHandlers = () => Promise<HandlerOverview>;

/** Returns the function that stops observing. */
function observeHandlers(meter: Meter, read: () => Promise<HandlerOverview | undefined>): () => void {
  const backlog = createGauge(meter, 'handler.backlog', 'Jobs of the handler that are waiting.');
  const lag = createGauge(meter, 'handler.lag', "How long the handler's oldest due job has waited.", 's');
  const running = createGauge(meter, 'handler.running', 'Jobs of the handler that are running.');
  const processes = createGauge(meter, 'handler.processes', 'Live processes that have the handler.');
  const observe: BatchObservableCallback = async (result) => {
    for (const status of (await read())?.handlers ?? []) {
      const labels = { handler: status.name, group: status.group };
      result.observe(backlog, status.waitingCount, labels);
      result.observe(lag, status.lagMs / SECOND, labels);
      result.observe(running, status.runningCount, labels);
      result.observe(processes, status.processes.length, labels);
    }
  };
  return addObserver(meter, observe, [backlog, lag, running, processes]);
}

/**
 * The OpenTelemetry instruments. Their labels come from the app's configuration and fixed lists, never from a sender.
 */
@Injectable()
export class MetricsService {
  private provider?: MeterProvider;
  private instruments?: Instruments;
  private stopObserving?: () => void;
  /** Set while the service is started. */
  private readHandlers?: ReadHandlers;

  constructor(
    @Inject(SETTINGS) private readonly settings: Settings,
    private readonly events: EventRepository,
    private readonly log: WebhooksLogger,
  ) {}

  start(readHandlers: ReadHandlers): void {
    this.readHandlers = readHandlers;
    this.getInstruments();
  }

  stop(): void {
    this.readHandlers = undefined;
    this.stopObserving?.();
  }

  /**
   * Returns `undefined` without an SDK. The API has no proxy for a provider that is registered later, so each call
   * checks.
   */
  getInstruments(): Instruments | undefined {
    const provider = metrics.getMeterProvider();
    const { readHandlers } = this;
    if (provider === this.provider || !readHandlers) return this.instruments;
    this.provider = provider;
    this.stopObserving?.();
    const meter = provider.getMeter(INSTRUMENTATION_SCOPE);
    const logFailure = (error: unknown): undefined => {
      this.log.logFailure('measure the backlog', error);
    };
    const stopBacklog = observeBacklog(meter, () => this.events.readBacklog().catch(logFailure));
    const stopHandlers = observeHandlers(meter, () => readHandlers().catch(logFailure));
    this.stopObserving = () => {
      stopBacklog();
      stopHandlers();
    };
    return (this.instruments =
      meter === createNoopMeter() ? undefined : createInstruments(meter, [...this.settings.sources.keys()]));
  }
}
