import { HandlerTimeoutError } from '../errors/handler.errors.js';
import type { Webhook, WebhookBatchContext, WebhookContext } from '../interfaces/webhook.interface.js';
import type { Interruption } from '../transactions/transaction-scope.js';
import { copyThrownValue, rethrowReadable } from './thrown-values.js';

type Work = (transaction: never) => unknown;

/** A promise that records whether the handler has observed its outcome. `await` would bypass the `then` of a native one. */
class WatchedPromise implements Promise<void> {
  readonly [Symbol.toStringTag] = 'Promise';
  isObserved = false;

  constructor(readonly promise: Promise<void>) {
    promise.catch(() => undefined);
  }

  // oxlint-disable-next-line unicorn/no-thenable
  then<Value = void, Fallback = never>(
    onFulfilled?: ((value: void) => Value | PromiseLike<Value>) | null,
    onRejected?: ((reason: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<Value | Fallback> {
    const markObserved = (): boolean => (this.isObserved = true);
    this.promise.then(markObserved, markObserved);
    return this.promise.then(onFulfilled, onRejected);
  }

  catch<Fallback = never>(
    onRejected?: ((reason: unknown) => Fallback | PromiseLike<Fallback>) | null,
  ): Promise<void | Fallback> {
    return this.then(undefined, onRejected);
  }

  finally(onSettled?: (() => void) | null): Promise<void> {
    return this.then().finally(onSettled);
  }
}

export interface AttemptOptions {
  number: number;
  timeoutMs: number;
  getIdempotencyKey: (event?: Webhook) => string;
  commit: (work: Work, interruption: Interruption) => Promise<void>;
}

/** One call of one handler: its context, its timeout and its one transaction. */
export class Attempt implements Interruption {
  reason: Error | undefined;
  /** Defined until the handler returns or throws, which can be after a timeout or an interruption. */
  runningHandler: Promise<void> | undefined;
  private readonly racing: ((reason: Error) => void)[] = [];
  private controller?: AbortController;
  private transaction?: WatchedPromise;
  private hasEnded = false;

  constructor(readonly options: AttemptOptions) {}

  get usedTransaction(): boolean {
    return this.transaction !== undefined;
  }

  /** Created on first use, since most handlers never read it. */
  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.reason) this.controller.abort(this.reason);
    return this.controller.signal;
  }

  interrupt(reason: Error): void {
    if (this.reason) return;
    this.reason = reason;
    for (const reject of this.racing) reject(reason);
    this.controller?.abort(reason);
  }

  race<T>(work: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      work.then(resolve, reject);
      if (this.reason) reject(this.reason);
      else this.racing.push(reject);
    });
  }

  async run(handle: (context: WebhookContext) => Promise<unknown>): Promise<void> {
    const { timeoutMs } = this.options;
    const timer = setTimeout(() => this.interrupt(new HandlerTimeoutError(timeoutMs)), timeoutMs);
    try {
      this.runningHandler = this.handleAndCommit(handle).finally(() => (this.runningHandler = undefined));
      await this.race(this.runningHandler);
    } catch (error) {
      throw copyThrownValue(error);
    } finally {
      this.hasEnded = true;
      clearTimeout(timer);
    }
  }

  startTransaction(work: Work): Promise<void> {
    if (this.transaction)
      throw new Error('ctx.transaction was called twice in one run. Put all the writes in one call.');
    if (this.hasEnded && !this.reason) throw new Error('ctx.transaction was called after the handler had returned.');
    // The transaction service rejects a callback that has no parameter, so the wrapper keeps that `length`.
    const guardedWork: Work = (transaction) => Promise.try(work, transaction).catch(rethrowReadable);
    if (work.length === 0) Object.defineProperty(guardedWork, 'length', { value: 0 });
    return (this.transaction = new WatchedPromise(this.options.commit(guardedWork, this)));
  }

  /** A handler that forgets an `await` must not count as done while its writes may still fail. */
  private async handleAndCommit(handle: (context: WebhookContext) => Promise<unknown>): Promise<void> {
    try {
      await handle(new Context(this));
    } catch (error) {
      await this.transaction?.promise.catch(() => undefined);
      throw error;
    }
    if (this.transaction && !this.transaction.isObserved) await this.transaction.promise;
  }
}

class Context implements WebhookContext, WebhookBatchContext {
  readonly getIdempotencyKey: WebhookBatchContext['getIdempotencyKey'];
  readonly attempt: number;
  readonly transaction: WebhookContext['transaction'];
  readonly #attempt: Attempt;

  constructor(attempt: Attempt) {
    this.#attempt = attempt;
    this.attempt = attempt.options.number;
    this.getIdempotencyKey = attempt.options.getIdempotencyKey;
    // V8 allocates a function literal that is assigned to a property in old space, where it would keep the event alive.
    this.transaction = attempt.startTransaction.bind(attempt);
  }

  get idempotencyKey(): string {
    return this.#attempt.options.getIdempotencyKey();
  }

  get signal(): AbortSignal {
    return this.#attempt.signal;
  }
}
