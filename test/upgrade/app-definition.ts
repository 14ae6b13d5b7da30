// The app that both the release and the current source run.
import { setTimeout as sleep } from 'node:timers/promises';
import { OnWebhook, PermanentFailure, RetryLater } from '../../src/webhooks/index.js';
import { hmac } from '../../src/webhooks/providers/index.js';

export const HOUR = 3_600_000;

/** With `canParse: false`, the provider throws on a payload that has `isUnparsable`. */
export function createSources({ canParse = true } = {}) {
  const orderingKey = ({ payload }) => {
    if (payload.isUnparsable && !canParse) throw new Error('orderingKey failed');
    return payload.key;
  };
  const occurredAt = ({ payload }) => (payload.time === undefined ? undefined : new Date(payload.time));
  return { payments: hmac({ secret: 'a-secret-for-tests', orderingKey, occurredAt }) };
}

/**
 * Each handler commits the effect "<handler> <event id>". `getFault(payload, handler)` names what it does instead, and
 * `unblocked` ends the faults that block. Times are from the monotonic clock, which all processes share.
 */
export function createHandlers({
  onCall,
  getFault = (_payload, _handler) => undefined,
  unblocked = Promise.resolve(),
}) {
  const handleEvent = async (handler, { id, payload }, ctx) => {
    const fault = getFault(payload, handler);
    const { attempt, idempotencyKey } = ctx;
    const reportPhase = (phase) =>
      onCall({ phase, handler, id, key: payload.key, attempt, idempotencyKey, at: Number(process.hrtime.bigint()) });
    reportPhase('start');
    if (fault === 'block and throw') await unblocked;
    if (fault === 'throw' || fault === 'block and throw') throw new Error(`${handler} failed`);
    if (fault === 'defer') throw new RetryLater(3 * HOUR);
    if (fault === 'fail permanently') throw new PermanentFailure(`${handler} failed permanently`);
    if (fault === 'block before commit') await unblocked;
    try {
      await sleep(payload.durationMs ?? 0);
      await ctx.transaction((manager) => manager.query(`INSERT INTO effects (name) VALUES ('${handler} ${id}')`));
    } finally {
      reportPhase('end');
    }
    if (fault === 'throw after commit') throw new Error(`${handler} failed`);
    if (fault === 'block after commit') await unblocked;
  };

  class Processor {
    @OnWebhook('payment.*', { name: 'credit', retry: { backoff: () => HOUR } })
    creditPayment(event, ctx) {
      return handleEvent('credit', event, ctx);
    }

    @OnWebhook('payment.notified', { name: 'notify', retry: { backoff: () => 2 * HOUR } })
    notifyCustomer(event, ctx) {
      return handleEvent('notify', event, ctx);
    }

    @OnWebhook('product.updated', { name: 'sync', skipStale: 'product' })
    syncProduct(event, ctx) {
      return handleEvent('sync', event, ctx);
    }
  }
  return [Processor];
}
