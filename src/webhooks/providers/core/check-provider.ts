import type { Provider } from './provider.js';

export function checkLivemode(livemode: unknown): void {
  if (livemode !== undefined && typeof livemode !== 'boolean') throw new Error('livemode must be true or false.');
}

/** Throws if the options of a source make verification or reconciliation impossible. The message names the option. */
export function checkProvider({ definition, options, credential }: Provider): void {
  if (typeof credential.value !== 'function') {
    const secrets = [credential.value].flat();
    const isUsable = (secret: unknown): secret is string => typeof secret === 'string' && secret.trim() !== '';
    if (secrets.length === 0 || !secrets.every(isUsable)) {
      throw new Error(`${credential.option} is empty or undefined. Is its environment variable set?`);
    }
    for (const secret of secrets) definition.checkCredential?.(secret);
  }
  for (const name of ['toleranceSeconds', 'maxBodyBytes'] as const) {
    const value = options[name];
    if (value !== undefined && !(typeof value === 'number' && value > 0)) {
      throw new Error(`${name} must be a number above 0.`);
    }
  }
  for (const name of [
    'id',
    'tenant',
    'orderingKey',
    'occurredAt',
    'searchKeys',
    'stableContent',
    'beforeAccept',
  ] as const) {
    if (options[name] !== undefined && typeof options[name] !== 'function') {
      throw new Error(`${name} must be a function.`);
    }
  }
  if (options.publicUrl !== undefined && !URL.canParse(options.publicUrl)) {
    throw new Error('publicUrl must be a full URL, such as https://example.com/webhooks/name.');
  }
  definition.checkOptions?.();

  if (!options.reconcile) return;
  if (!options.reconcile.fetch && !definition.poll) {
    throw new Error("reconcile needs a fetch function, or the credentials for the provider's list API if it has one.");
  }
  // Where `dedupeByBody` is the provider's default, distinct events have distinct bodies and so keep their ids.
  const mayMergeEvents = options.dedupeByBody && !definition.dedupeByBody;
  if (mayMergeEvents || (definition.idsFromBodyHash && !options.id)) {
    throw new Error(
      "reconcile cannot be used where events are identified by the body's hash, because a polled event would never " +
        'match a delivered one and would run twice. Set an id function, and leave dedupeByBody off.',
    );
  }
  if (typeof credential.value === 'function' && !options.reconcile.tenants) {
    throw new Error('reconcile needs tenants, because the secret of this source is looked up by tenant.');
  }
}
