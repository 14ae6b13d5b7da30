import type { Source } from '../interfaces/source.interface.js';
import { catalog } from '../providers/catalog.js';
import type { Provider } from '../providers/core/provider.js';
import { TEST_CERTIFICATE_URL } from '../providers/presets/paypal.provider.js';
import { getWrongKey } from '../signing/signed-request.js';

/** The presets whose credential names an account, such as a topic, and whose keys are the provider's own. */
const ACCOUNT_PRESETS = new Set(['appStore', 'awsSns', 'googlePubSub', 'paypal', 'plaid']);

const privateKeys = new WeakMap<Provider, string>();

/** Returns a copy of one of the `ACCOUNT_PRESETS` with further options, and `undefined` for any other provider. */
function copyAccountPreset({ definition: { name }, options }: Provider, moreOptions: object): Provider | undefined {
  return ACCOUNT_PRESETS.has(name) ? catalog[name]?.({ ...options, ...moreOptions }) : undefined;
}

/** Wraps `provider.authenticate`, so that a request which it rejects is verified again with `publicKey`. */
function acceptTestKey(provider: Provider, publicKey: string): void {
  const authenticate = provider.authenticate.bind(provider);
  const copy = copyAccountPreset(provider, {
    testPublicKey: publicKey,
    certificates: { [TEST_CERTIFICATE_URL]: publicKey },
  });
  provider.authenticate = async (request, secrets) => {
    const result = await authenticate(request, secrets);
    if (result.valid || secrets.length === 0) return result;
    return copy ? copy.authenticate(request, secrets) : authenticate(request, [...secrets, publicKey]);
  };
}

/** Where only the real sender has the private key, returns a generated one that `provider` accepts in this process. */
function getPrivateKey(provider: Provider): string | undefined {
  const pair = privateKeys.has(provider) ? undefined : provider.definition.generateKeys?.();
  if (pair) {
    acceptTestKey(provider, pair.publicKey);
    privateKeys.set(provider, pair.privateKey);
  }
  return privateKeys.get(provider);
}

/** Returns the provider and the key with which to sign a request to `source`. */
export async function getTestSigner(
  { name, provider }: Source,
  tenant: string | undefined,
  wrongSignature: boolean | undefined,
): Promise<{ signer: Provider; key: string }> {
  const [secret] = await provider.getSecrets(tenant);
  // `sign` reads the account from its options, where a lookup function does not name one.
  const signer = copyAccountPreset(provider, { [provider.credential.option]: secret }) ?? provider;
  if (wrongSignature) return { signer, key: getWrongKey(provider) };
  if (secret === undefined) throw new Error(`The source "${name}" has no secret for the tenant "${tenant}".`);
  return { signer, key: getPrivateKey(provider) ?? secret };
}
