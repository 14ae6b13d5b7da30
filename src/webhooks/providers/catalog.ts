import type { Provider } from './core/provider.js';
import type { ProviderDefinition, WebhookHeaders } from './core/types.js';
import * as presets from './presets/index.js';

/** Every built-in provider, by the name of its factory. Each factory accepts empty options, so its definition can be inspected. */
export const catalog = presets as unknown as Readonly<Record<string, (options: object) => Provider>>;

const definitions = Object.values(catalog).map((create) => create({}).definition);

/** Returns the providers whose signature header is in `headers`, unless that of `expected` is. Ignores `authorization`. */
export function findProvidersBySignatureHeader(headers: WebhookHeaders, expected: ProviderDefinition): string[] {
  const hasSignatureHeader = ({ signatureHeaders }: ProviderDefinition): boolean =>
    signatureHeaders.some((name) => name !== 'authorization' && headers[name]);
  if (hasSignatureHeader(expected)) return [];
  return definitions.filter(hasSignatureHeader).map(({ name }) => name);
}
