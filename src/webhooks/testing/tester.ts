import { once } from 'node:events';
import { createServer, type Server } from 'node:http';
import type { AddressInfo } from 'node:net';
import type { INestApplication, Type } from '@nestjs/common';
import { createIntegerSchema, createKeysSchema, createOptionsSchema, parseValue } from '../common/schema.js';
import { sleep } from '../common/time.js';
import type { Settings } from '../config/settings.js';
import { SETTINGS } from '../config/tokens.js';
import { PollerService } from '../dispatch/poller.service.js';
import { requireSource } from '../management/event-filter.js';
import type { OutgoingRequest } from '../providers/core/types.js';
import { RoutesService } from '../receiver/routes.service.js';
import { TestingRepository, type EventState } from '../repositories/testing.repository.js';
import {
  composeRequest,
  openRequest,
  readResponse,
  signRequest,
  type ReceivedResponse,
} from '../signing/signed-request.js';
import { HeartbeatService } from '../worker/heartbeat.service.js';
import { drainEvents } from './drain-events.js';
import { describeFailures, toOutcome, type EventOutcome } from './outcome.js';
import { getTestSigner } from './test-signer.js';

export interface TesterOptions {
  /** How long `drain` and `reset` wait. Default: 4 seconds, below the 5-second timeout of most test runners. */
  timeoutMs?: number;
}

export interface SendOptions {
  /** Written to the provider's id field or header. Default: the payload's id, or a generated one. */
  id?: string;
  /** Written to the provider's type field or header. Default: the payload's type, or that of the provider's sample. */
  type?: string;
  /** For a source whose secret is looked up by tenant. */
  tenant?: string;
  headers?: Record<string, string>;
  /** Signs with a key that the source does not have. */
  wrongSignature?: boolean;
  /** The signed sending time. Default: now. */
  sentAt?: Date;
}

export interface Sent extends ReceivedResponse {
  /** Sends the same request once more, as a provider's duplicate. */
  again(): Promise<Sent>;
}

export interface DrainOptions {
  /** Returns dead and deferring events among the outcomes, in place of throwing. */
  allowFailures?: boolean;
}

const testerOptionsSchema = createOptionsSchema({ timeoutMs: createIntegerSchema() });
const sendOptionsSchema = createKeysSchema(['id', 'type', 'tenant', 'headers', 'wrongSignature', 'sentAt']);
const drainOptionsSchema = createKeysSchema(['allowFailures']);

export class WebhookTester {
  private readonly timeoutMs: number;
  /** The state in which `drain` last returned each event, by row id. */
  private readonly reportedStates = new Map<number, string>();

  constructor(
    private readonly app: INestApplication,
    options: TesterOptions = {},
  ) {
    this.timeoutMs = parseValue(testerOptionsSchema, options, 'webhookTester').timeoutMs ?? 4000;
  }

  /**
   * Sends an event through the real route, signed as the source's provider would sign it, and returns the response.
   * A string or buffer is sent unchanged. Without a payload, the provider's sample is sent.
   */
  async send(sourceName: string, payload?: unknown, options: SendOptions = {}): Promise<Sent> {
    parseValue(sendOptionsSchema, options, 'send');
    const { tenant, wrongSignature, sentAt = new Date(), ...draft } = options;
    const settings = await this.resolveProvider<Settings>(SETTINGS);
    const routes = await this.resolveProvider(RoutesService);
    const source = requireSource(settings, sourceName);
    const { provider } = source;
    if (provider.hasTenantInUrl !== (tenant !== undefined)) {
      throw new Error(
        provider.hasTenantInUrl
          ? `The source "${sourceName}" looks its secret up by tenant, so send needs { tenant }.`
          : `The source "${sourceName}" has no tenant in its URL. Put the tenant in the payload or the headers.`,
      );
    }

    const method = provider.definition.methods?.includes('POST') === false ? 'GET' : 'POST';
    const path = routes
      .getServedPath(routes.getPattern(source), method)
      .replace(/:tenant$/, encodeURIComponent(tenant ?? ''));
    const isRaw = typeof payload === 'string' || ArrayBuffer.isView(payload);
    const content = isRaw ? { raw: Buffer.from(payload as string) } : { payload };
    const request = composeRequest(provider, `http://localhost${path}`, { ...draft, ...content });
    const { signer, key } = await getTestSigner(source, tenant, wrongSignature);
    return this.sendRequest(signRequest(signer, request, { key, sentAt, tenant }));
  }

  /**
   * Runs every waiting event to completion, skipping backoff. Returns the events that arrived or ran since the last
   * call. Throws, with the handlers' errors, if one of them is dead or keeps deferring.
   */
  async drain(options: DrainOptions = {}): Promise<EventOutcome[]> {
    parseValue(drainOptionsSchema, options, 'drain');
    const settings = await this.resolveProvider<Settings>(SETTINGS);
    const repository = await this.resolveProvider(TestingRepository);
    if (!settings.runsHandlers) throw new Error('drain cannot run events in an app with worker: false.');
    await drainEvents(
      repository,
      await this.resolveProvider(PollerService),
      [...settings.sources.keys()],
      this.timeoutMs,
    );

    const getState = ({ status, runs }: EventState): string => `${status} ${runs}`;
    const rows = await repository.readEventStates([...settings.sources.keys()], 'all');
    const changedRows = rows.filter((row) => this.reportedStates.get(row.id) !== getState(row));
    for (const row of changedRows) this.reportedStates.set(row.id, getState(row));
    const failedRows = changedRows.filter(({ status }) => ['dead', 'pending', 'processing'].includes(status));
    if (failedRows.length > 0 && !options.allowFailures) throw new Error(describeFailures(failedRows));
    return changedRows.map(toOutcome);
  }

  /** Deletes every stored event, so that its id can be sent again. The app's own tables are not changed. */
  async reset(): Promise<void> {
    if (process.env.NODE_ENV === 'production')
      throw new Error('reset deletes every event, and NODE_ENV is production.');
    const [repository, heartbeat] = [
      await this.resolveProvider(TestingRepository),
      await this.resolveProvider(HeartbeatService),
    ];
    await repository.deleteAllEvents();
    this.reportedStates.clear();
    // A handler that is still running would act during the next test.
    for (const deadline = performance.now() + this.timeoutMs; heartbeat.tasks.size > 0; await sleep(2)) {
      if (performance.now() > deadline) throw new Error(`A handler was still running after ${this.timeoutMs} ms.`);
    }
  }

  private async resolveProvider<Instance>(token: Type<Instance> | string): Promise<Instance> {
    await this.app.init();
    return this.app.get(token, { strict: false });
  }

  /** Uses a separate loopback port, so that it works whether or not the app is listening. */
  private async sendRequest(request: OutgoingRequest): Promise<Sent> {
    await (this.app.getHttpAdapter().getInstance() as { ready?: () => Promise<unknown> }).ready?.();
    const appServer = this.app.getHttpServer() as Server;
    const proxyServer = createServer((...exchange) => appServer.emit('request', ...exchange)).listen(0, '127.0.0.1');
    try {
      await once(proxyServer, 'listening');
      const { port } = proxyServer.address() as AddressInfo;
      const reply = await readResponse(await openRequest(request, { hostname: '127.0.0.1', port, agent: false }));
      return { ...reply, again: () => this.sendRequest(request) };
    } finally {
      proxyServer.close().closeAllConnections();
    }
  }
}

/** Sends signed events to a Nest app under test, and waits for their handlers. */
export function webhookTester(app: INestApplication, options?: TesterOptions): WebhookTester {
  return new WebhookTester(app, options);
}
