import { ConformanceApp, type ConformanceSubject } from './conformance-app.js';
import { CONFORMANCE_CHECKS } from './conformance-checks.js';

export interface ConformanceSuite {
  /** Run them one at a time. `run` rejects if the adapter breaks the guarantee. */
  readonly checks: readonly { readonly name: string; readonly run: () => Promise<void> }[];
  /** Stops the module that the checks share. The adapter's client stays open. */
  readonly close: () => Promise<void>;
}

/** The guarantees of `ctx.transaction`, as checks for any test runner. The first check calls `createSubject`. */
export function createConformanceSuite<Transaction>(
  createSubject: () => ConformanceSubject<Transaction> | Promise<ConformanceSubject<Transaction>>,
): ConformanceSuite {
  let starting: Promise<ConformanceApp> | undefined;
  const getApp = (): Promise<ConformanceApp> =>
    (starting ??= Promise.try(createSubject).then((subject) => ConformanceApp.start(subject)));
  return {
    checks: Object.entries(CONFORMANCE_CHECKS).map(([name, check]) => ({ name, run: () => getApp().then(check) })),
    async close() {
      const app = await starting?.catch(() => undefined);
      starting = undefined;
      await app?.close();
    },
  };
}
