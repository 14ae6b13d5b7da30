import type { Provider } from './provider.js';

/** Returns the source's `publicUrl`, if it has one, for `tenant` and with the query of `url`. */
export function getRegisteredUrl({ options }: Provider, tenant: string | undefined, url: string): string | undefined {
  // A fragment is neither sent nor signed. Twilio uses it for retry settings, as in `#rc=3&rp=all`.
  const registeredUrl = options.publicUrl
    ?.split('#', 1)[0]
    ?.replace('{tenant}', () => encodeURIComponent(tenant ?? ''));
  const queryIndex = url.indexOf('?');
  return queryIndex < 0 || registeredUrl === undefined
    ? registeredUrl
    : registeredUrl.split('?')[0] + url.slice(queryIndex);
}
