import { randomUUID } from 'node:crypto';
import { Injectable, Module, type INestApplicationContext } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { DataSource, type DataSourceOptions } from 'typeorm';
import { sleep } from '../common/time.js';
import { OnWebhook, OnWebhookBatch } from '../decorators/on-webhook.decorator.js';
import type { EventDetail, TrustedEvent } from '../interfaces/management.interface.js';
import type { TransactionOption } from '../interfaces/transaction-adapter.interface.js';
import type { Webhook, WebhookBatchContext, WebhookContext } from '../interfaces/webhook.interface.js';
import { WebhooksService } from '../management/webhooks.service.js';
import { hmac } from '../providers/index.js';
import { WebhooksModule } from '../webhooks.module.js';

export interface ConformanceSubject<Transaction> {
  /** An empty test database, the one that `transaction` reaches. The suite creates its tables there. */
  dataSource: DataSourceOptions;
  transaction: TransactionOption | undefined;
  /** Runs `text`, which has no parameters, as a handler would. */
  query(transaction: Transaction, text: string): PromiseLike<unknown>;
  /** Adds 1 to `amount` in the row `name` of `webhook_conformance`. Default: an UPDATE through `query`. */
  increment?(transaction: Transaction, name: string): PromiseLike<unknown>;
}

/** `eventCount` is 1, or the size of the batch. */
export type Scenario = (
  context: Omit<WebhookContext<unknown>, 'idempotencyKey'>,
  eventCount: number,
) => Promise<unknown>;

interface StatePayload {
  key?: string;
  timeMs?: number;
}

const WAIT_TIMEOUT_MS = 30_000;
const HANDLER_TIMEOUT_MS = 500;

export async function waitUntil(description: string, isMet: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadline = performance.now() + WAIT_TIMEOUT_MS; !(await isMet()); await sleep(10)) {
    if (performance.now() > deadline) throw new Error(`Timed out after ${WAIT_TIMEOUT_MS} ms: ${description}.`);
  }
}

@Injectable()
class ScenarioHandlers {
  /** By event id. */
  readonly scenarios = new Map<string, Scenario>();

  @OnWebhook('plain', { retry: { attempts: 2 } })
  runPlain(event: Webhook, context: WebhookContext<unknown>): unknown {
    return this.scenarios.get(event.id)?.(context, 1);
  }

  @OnWebhook('timeout', { timeoutMs: HANDLER_TIMEOUT_MS, retry: { attempts: 20 } })
  runWithTimeout(event: Webhook, context: WebhookContext<unknown>): unknown {
    return this.runPlain(event, context);
  }

  @OnWebhookBatch('batch', { name: 'batch', maxSize: 5, maxWaitMs: 20 })
  runBatch(events: [Webhook, ...Webhook[]], context: WebhookBatchContext<unknown>): unknown {
    return this.scenarios.get(events[0].id)?.(context, events.length);
  }

  @OnWebhook('state', { skipStale: 'state' })
  runUnlessStale(event: Webhook, context: WebhookContext<unknown>): unknown {
    return this.runPlain(event, context);
  }
}

@Module({ providers: [ScenarioHandlers] })
class ConformanceModule {}

/** The real module with the adapter under test, and a table of counters for its handlers to increment. */
export class ConformanceApp {
  readonly webhooks: WebhooksService;

  private constructor(
    private readonly app: INestApplicationContext,
    readonly subject: ConformanceSubject<unknown>,
    /** Connections that belong neither to the module nor to the adapter. */
    readonly observer: DataSource,
  ) {
    this.webhooks = app.get(WebhooksService);
  }

  static async start(subject: ConformanceSubject<unknown>): Promise<ConformanceApp> {
    const { dataSource, transaction } = subject;
    const conformance = hmac({
      secret: randomUUID(),
      orderingKey: ({ payload }) => (payload as StatePayload).key,
      occurredAt: ({ payload }) => new Date((payload as StatePayload).timeMs ?? 0),
    });
    const sources = { conformance };
    const imports = [WebhooksModule.forRoot({ sources, dataSource, transaction, retry: { backoff: () => 0 } })];
    const observer = await new DataSource(dataSource).initialize();
    try {
      await observer.query(
        'CREATE TABLE IF NOT EXISTS webhook_conformance (name VARCHAR(64) PRIMARY KEY, amount INTEGER NOT NULL)',
      );
      const options = { logger: false as const, abortOnError: false };
      const app = await NestFactory.createApplicationContext({ module: ConformanceModule, imports }, options);
      return new ConformanceApp(app, subject, observer);
    } catch (error) {
      await observer.destroy();
      throw error;
    }
  }

  async close(): Promise<void> {
    await this.app.close();
    await this.observer.destroy();
  }

  /** Returns the name of a new counter. */
  async createCounter(): Promise<string> {
    const name = randomUUID();
    await this.observer.query(`INSERT INTO webhook_conformance VALUES ('${name}', 0)`);
    return name;
  }

  async increment(transaction: unknown, name: string): Promise<void> {
    const { subject } = this;
    await (subject.increment?.(transaction, name) ??
      subject.query(transaction, `UPDATE webhook_conformance SET amount = amount + 1 WHERE name = '${name}'`));
  }

  async readCounter(name: string): Promise<number> {
    const text = `SELECT amount FROM webhook_conformance WHERE name = '${name}'`;
    return Number((await this.observer.query<[{ amount: number }]>(text))[0].amount);
  }

  /** Stores an event whose handler runs `scenario`, and returns its row id. */
  async startEvent(scenario: Scenario, event: Partial<TrustedEvent> = {}): Promise<number> {
    const id = randomUUID();
    this.app.get(ScenarioHandlers).scenarios.set(id, scenario);
    return (await this.webhooks.ingest('conformance', { id, type: 'plain', payload: {}, ...event })).id;
  }

  async waitForEvent(id: number): Promise<EventDetail> {
    let event!: EventDetail;
    await waitUntil(`event ${id} did not finish`, async () => {
      event = (await this.webhooks.get(id)) as EventDetail;
      return !['pending', 'processing'].includes(event.status);
    });
    return event;
  }

  async runEvent(scenario: Scenario, event?: Partial<TrustedEvent>): Promise<EventDetail> {
    return this.waitForEvent(await this.startEvent(scenario, event));
  }
}
