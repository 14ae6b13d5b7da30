import { context, isSpanContextValid, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { getErrorMessage } from '../common/text.js';
import { RetryLater } from '../errors/handler.errors.js';
import type { Envelope } from '../events/content.js';
import { INSTRUMENTATION_SCOPE } from './metrics.service.js';

/** Without an SDK, a span has an invalid id and records nothing. */
export class Tracing {
  private readonly tracer = trace.getTracer(INSTRUMENTATION_SCOPE);

  /** Returns the ids of the request's span. If the app's HTTP server is not instrumented, it creates an empty span. */
  getRequestTrace(): Envelope['trace'] {
    let span = trace.getActiveSpan();
    if (!span) (span = this.tracer.startSpan('receive webhook')).end();
    const spanContext = span.spanContext();
    return isSpanContextValid(spanContext)
      ? [spanContext.traceId, spanContext.spanId, spanContext.traceFlags]
      : undefined;
  }

  /** Runs `run` in a new trace that links to `link`, since an attempt can start days after the request. */
  traceHandler(event: EventLabels, handler: string, link: Envelope['trace'], run: () => Promise<void>): Promise<void> {
    const span = this.tracer.startSpan(`process ${handler}`, {
      root: true,
      kind: SpanKind.CONSUMER,
      links: link && [{ context: { traceId: link[0], spanId: link[1], traceFlags: link[2], isRemote: true } }],
      attributes: {
        'webhook.source': event.source,
        'webhook.type': event.type,
        'webhook.event_id': event.event_id,
        'webhook.number': event.id,
      },
    });
    if (!span.isRecording() && !isSpanContextValid(span.spanContext())) return run();
    return context
      .with(trace.setSpan(context.active(), span), run)
      .catch((error: unknown) => {
        if (!(error instanceof RetryLater))
          span.setStatus({ code: SpanStatusCode.ERROR, message: getErrorMessage(error) });
        throw error;
      })
      .finally(() => span.end());
  }
}

/** The columns that identify an event in logs and traces. */
export interface EventLabels {
  id: number;
  source: string;
  tenant: string;
  event_id: string;
  type: string;
}
