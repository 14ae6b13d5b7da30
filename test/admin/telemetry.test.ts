import { Test } from '@nestjs/testing';
import { context, SpanStatusCode, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { InMemorySpanExporter, SimpleSpanProcessor, TracerProvider } from '@opentelemetry/sdk-trace';
import { AppModule } from '../../src/app.module.js';
import { readConfig } from '../../src/config.js';
import { PermanentFailure, WebhooksHealthIndicator, WebhooksService } from '../../src/webhooks/index.js';
import { TOKEN } from '../support/admin.js';
import {
  registerCleanup,
  waitUntil,
  createTestDatabase,
  createHandler,
  listen,
  logger,
  logs,
  SECRET,
  startApp,
} from '../support/app.js';

async function startReferenceApp() {
  const config = readConfig({ WEBHOOK_SECRET: SECRET, ADMIN_TOKEN: TOKEN, DATABASE_URL: await createTestDatabase() });
  const module = await Test.createTestingModule({ imports: [AppModule.with(config)] }).compile();
  return listen(module.createNestApplication({ logger }));
}

test('the reference app exports its metrics to Prometheus, with no label value that a sender controls', async () => {
  const app = await startReferenceApp();
  const scrapeMetrics = async () => {
    const text = await (await fetch(`${app.url}/metrics`)).text();
    return text.replace(/,?otel_scope_\w+="[^"]*"/g, '').replaceAll('{}', '');
  };
  expect(await scrapeMetrics()).toContain('webhook_inbox_dead_total{source="payments"} 0');

  for (const id of ['chosen-1', 'chosen-1', 'chosen-2']) await app.send({ id, type: 'chosen-type' });
  await app.send({ id: 'chosen-2', type: 'chosen-type', amount: 2 });
  await app.send({ id: 'chosen-3', data: 'no order' });
  await app.post('/webhooks/payments', '{}');
  await app.post('/webhooks/chosen-source', '{}');
  await app.waitUntilProcessed();

  const expected = [
    'received_total{source="payments"} 3',
    'duplicates_total{source="payments"} 1',
    'conflicts_total{source="payments"} 1',
    'refused_total{source="payments",reason="missing"} 1',
    'handled_total{source="payments",status="unhandled"} 2',
    'dead_total{source="payments"} 1',
    'reconciled_total{source="payments"} 0',
    'answer_duration_count{source="payments",outcome="accepted"} 3',
    'backlog 0',
    'backlog_age 0',
    'backlog_lag 0',
    'dead_events 1',
    'handler_processes{handler="PaymentSucceededProcessor.credit",group="default"} 1',
  ].map((line) => `webhook_inbox_${line}`);
  await waitUntil(async () => expect((await scrapeMetrics()).split('\n')).toEqual(expect.arrayContaining(expected)));
  expect(await scrapeMetrics()).toMatch(
    /handler_duration_count\{source="payments",handler="[\w.-]+",outcome="failed"\} 1/,
  );
  expect(await scrapeMetrics()).not.toContain('chosen');
});

test('health is down, through Terminus, only without the database or past a limit that was set', async () => {
  const app = await startReferenceApp();
  const readHealth = async () => {
    const response = await fetch(`${app.url}/health`);
    return [response.status, (await response.json()).details.webhooks];
  };
  await app.send('not JSON');
  expect(await readHealth()).toMatchObject([200, { status: 'up', dead: 1, waiting: 0 }]);
  const indicator = app.app.get(WebhooksHealthIndicator);
  expect(await indicator.check('inbox', { dead: 1 })).toMatchObject({ inbox: { status: 'up' } });
  expect(await indicator.check('inbox', { dead: 0 })).toMatchObject({
    inbox: { status: 'down', message: 'dead is above 0' },
  });

  await app.query('ALTER TABLE webhook_events RENAME TO gone');
  expect(await readHealth()).toEqual([503, { status: 'down', message: 'The database does not respond.' }]);
});

test('onDead is called for each dead event, and an error that it throws is only logged', async () => {
  const deadEvents = [];
  const onDead = async (event) => {
    deadEvents.push(event);
    throw new Error('the pager is down');
  };
  const failingHandler = createHandler('credit', '*', () => Promise.reject(new PermanentFailure('no order')));
  const app = await startApp({ options: { onDead }, providers: [failingHandler] });
  await app.send({ id: 'a' });
  await waitUntil(() => expect(logs).toContain('Could not run onDead: the pager is down'));
  expect(deadEvents).toEqual([
    { id: 1, eventId: 'a', source: 'payments', type: 'payment.succeeded', error: 'credit: no order' },
  ]);
});

test.each([
  ['the HTTP server', 'POST'],
  ['the inbox, if the server has none', 'receive webhook'],
])("a handler's span links to the request's span, created by %s", async (_creator, requestSpan) => {
  const exporter = new InMemorySpanExporter();
  trace.setGlobalTracerProvider(new TracerProvider({ spanProcessors: [new SimpleSpanProcessor({ exporter })] }));
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  registerCleanup(() => [trace.disable(), context.disable()]);
  const tracer = trace.getTracer('app');
  const instrumentation = (_request, response, next) =>
    tracer.startActiveSpan('POST', (span) => {
      response.on('finish', () => span.end());
      next();
    });
  const failingHandler = createHandler('credit', '*', () => {
    tracer.startSpan('inside').end();
    throw new PermanentFailure('no order');
  });
  const app = await startApp({
    providers: [failingHandler],
    configure: (nest) => requestSpan === 'POST' && nest.use(instrumentation),
  });
  await app.send({ id: 'a' });
  await app.waitUntilProcessed();

  const findSpan = (name: string) => exporter.getFinishedSpans().find((span) => span.name === name);
  const [request, handlerSpan] = [findSpan(requestSpan).spanContext(), findSpan('process credit')];
  expect(handlerSpan.links).toMatchObject([{ context: { traceId: request.traceId, spanId: request.spanId } }]);
  expect(handlerSpan.spanContext().traceId).not.toBe(request.traceId);
  expect(handlerSpan).toMatchObject({
    status: { code: SpanStatusCode.ERROR },
    attributes: { 'webhook.event_id': 'a' },
  });
  expect(findSpan('inside').parentSpanContext.spanId).toBe(handlerSpan.spanContext().spanId);
  expect((await app.app.get(WebhooksService).get(1)).traceId).toBe(request.traceId);
});
