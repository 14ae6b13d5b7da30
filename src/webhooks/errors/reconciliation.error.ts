/** A source could not be polled at all. The message names the source and the cause. */
export class ReconciliationError extends Error {
  override name = 'ReconciliationError';
}
