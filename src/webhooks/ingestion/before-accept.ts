import { awaitWithTimeout } from '../common/time.js';
import type { Source } from '../interfaces/source.interface.js';
import type { AcceptDecision, HttpResponse, ProviderEvent, WebhookHeaders } from '../providers/core/types.js';

export interface Decision {
  accept?: HttpResponse;
  reject?: HttpResponse;
}

/** `false` is invalid rather than "no decision", because a caller who returns it intends to reject. */
function checkDecision(decision: AcceptDecision | void): Decision {
  if (decision === undefined || decision === null) return {};
  const { accept, reject } = decision as Decision;
  const status = (reject ?? accept)?.status ?? 0;
  if (Number.isInteger(status) && status >= 200 && status <= 599) return { accept, reject };
  throw new Error('beforeAccept must return nothing, { accept: { status } } or { reject: { status } }');
}

/** Calls the source's `beforeAccept` for each event. An undefined event gets an empty decision. */
export function runBeforeAccept(
  { name, provider }: Source,
  events: readonly (ProviderEvent | undefined)[],
  headers: WebhookHeaders,
  timeoutMs: number,
): Promise<Decision[]> {
  const signal = AbortSignal.timeout(timeoutMs);
  const decisions = events.map(async (event) =>
    checkDecision(event && (await provider.options.beforeAccept?.({ ...event, source: name, headers }, { signal }))),
  );
  return awaitWithTimeout(Promise.all(decisions), timeoutMs, 'beforeAccept');
}
